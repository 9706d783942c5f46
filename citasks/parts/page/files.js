// Links to the files beside the page: each suite's logs and artifacts.

// A browser answers a missing file with its own error page, so the page first tries a file of its own.
function fileLink(href, content) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const [probe, notice] = [new Image(), document.getElementById("missing")];
    probe.onload = () => location.assign(href);
    probe.onerror = () => {
      notice.textContent = `${new URLSearchParams(`name=${href.slice(2)}`).get("name")} is not beside this page. Download and unpack the whole folder of the report, and open its index.html.`;
      notice.hidden = false;
    };
    probe.src = `./${data.probe}`;
  }
  return h("a", { href, onclick }, content);
}

function filesSection() {
  const suites = data.files
    .filter((files) => inScope(files.source, files.suite))
    .map((files) => ({
      ...files,
      links: files.links.filter(([name]) => hasWords(files.source, files.suite, name)),
    }))
    .filter((files) => files.links.length);
  const row = ({ source, suite, links }) => {
    const key = `files ${links[0][1]}`;
    const list = () =>
      paged(key, h("div.body"), links, 50, ([name, href]) => fileLink(href, h("code", wrapping(name))));
    return fold(key, [h("code", `${source}: ${suite}`), h("small", plural(links.length, "file"))], list);
  };
  return suites.length ? ["", paged("files", h("div.card"), suites, 8, row)] : null;
}
