// Links to the files beside the page: each suite's logs and artifacts.

// A page on disk may not fetch its neighbours, but hears whether one could be prefetched. A missing file
// fails at once, so silence means a large one, or a browser that does not prefetch.
function isMissingOnDisk(href) {
  return new Promise((resolve) => {
    const [onload, onerror] = [() => resolve(false), () => resolve(true)];
    document.head.append(h("link", { rel: "prefetch", href, onload, onerror }));
    setTimeout(onload, 2000);
  });
}

const isMissingOnServer = (href) =>
  fetch(href, { method: "HEAD" }).then(
    (response) => response.status === 404,
    () => false,
  );

// A browser answers a missing file with a bare error, so the page first looks for it.
function fileLink(href, content, selector = "a") {
  async function follow(event) {
    if (event.button === 2) return;
    event.preventDefault();
    const isMissing = await (location.protocol === "file:" ? isMissingOnDisk : isMissingOnServer)(href);
    if (isMissing) sayMissing(href);
    else open(href, wantsNewTab(event) ? "_blank" : "_self");
  }
  return h(selector, { href, "data-key": href, onclick: follow, onauxclick: follow }, content);
}

function sayMissing(href) {
  const name = new URLSearchParams(`name=${href.slice(2)}`).get("name");
  const advice = "Download and unpack the whole folder of the report, and open its index.html.";
  const notice = document.getElementById("missing");
  notice.replaceChildren(`${name} is not beside this page. ${advice} `, h("a", { href }, "Try it anyway."));
  notice.hidden = false;
}

function filesSection() {
  const suites = data.files
    .filter((files) => inScope(files.source, files.suite))
    .map((files) => ({
      ...files,
      links: files.links.filter(([name]) => hasWords(files.source, files.suite, name)),
    }))
    .filter((files) => files.links.length);
  const row = ({ label, suite, links }) => {
    const key = `files ${links[0][1]}`;
    const list = () =>
      paged(key, h("div.body"), links, 50, ([name, href]) => fileLink(href, h("code", wrapping(name))));
    return fold(key, [h("code", `${label}: ${suite}`), h("small", plural(links.length, "file"))], list);
  };
  return suites.length ? ["", paged("files", h("div.card"), suites, 8, row)] : null;
}
