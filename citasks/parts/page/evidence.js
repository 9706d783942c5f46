// What one finding shows when it is unfolded: its texts, its links and its commands.

// The clipboard API is missing where a CI server serves the page over plain HTTP.
async function copy(code, button) {
  getSelection().selectAllChildren(code);
  const done = await navigator.clipboard?.writeText(code.textContent).then(
    () => true,
    () => false,
  );
  button.textContent = done || document.execCommand("copy") ? "Copied" : "Selected";
}

// A long text opens at its end, where the error is.
function longText(text) {
  const pieces = text.split(/^(E {2,}.*)$/m).map((piece, index) => (index % 2 ? h("b", piece) : piece));
  return h("pre.tail", { tabindex: 0 }, h("span", pieces));
}

function copyable(text) {
  const command = h("code", text);
  return h("div.rerun", command, h("button", { onclick: (event) => copy(command, event.target) }, "Copy"));
}

const chipsOfParts = (findings) => additions.chips.flatMap((make) => make(findings));

const chipsOfRun = ({ attempts, earlier }) => [
  attempts && chip("flaky", plural(attempts + 1, "attempt")),
  earlier && chip("stale", `from the earlier run ${earlier}`),
];

const listFacts = ({ suite, file, line, gpuMib }) => [
  suite,
  file && line ? `${file}:${line}` : file,
  gpuMib && mib(gpuMib),
];

function evidence(finding, tabs) {
  const facts = [!tabs && finding.source, ...listFacts(finding)];
  const alone = { failure: finding.id, q: "", source: "", suite: "", status: "" };
  const replay = replayCommand(finding);
  const isExitCode = finding.output && (!finding.detail || finding.detail === finding.message);
  return [
    h(
      "div.chips",
      tabs,
      h("small", facts.filter(Boolean).join("  ·  ")),
      tabs && chipsOfParts([finding]),
      chipsOfRun(finding),
      finding.log && fileLink(finding.log, "full log", "a.chip.info"),
      viewLink("a.chip.info", alone, {}, "link"),
    ),
    longText(finding.detail || finding.message || "The report gives no details."),
    finding.output && [!isExitCode && h("small", "Output"), longText(finding.output)],
    finding.rerun && copyable(finding.rerun),
    replay && [
      h("small", "To run it on the same packages, download this report's folder as DIR:"),
      copyable(replay),
    ],
  ]
    .flat()
    .filter(Boolean);
}

// Only a cell that ran in an environment of citasks' own, outside a container, is replayed in this way.
function replayCommand({ rerun, source, earlier }) {
  if (earlier) return ""; // a later run has replaced its lock
  const cell = `python3 -m citasks nox -s ${source}`;
  const hasLock = data.files.some((files) => files.source === source && files.hasLock);
  if (!hasLock || !`${rerun} `.startsWith(`${cell} `) || rerun.includes("--replay-report")) return "";
  return `${cell} -- --replay-report DIR${rerun.slice(cell.length + 3)}`;
}

// A tab for each of a test's findings. It names the suite too, where the cell does not tell them apart.
function evidenceByCell(key, findings) {
  const node = h("div.body");
  const bySource = groupBy(findings, (finding) => finding.source);
  const label = ({ source, suite, ordinal }) =>
    bySource.get(source).length > 1 ? `${source}: ${suite}${ordinal}` : source;
  function choose(finding) {
    unfolded.set(`tab ${key}`, finding.id);
    if (findings.some(isChosen)) history.replaceState(history.state, "", address({ failure: finding.id }));
    readView();
    show(finding);
    node.querySelector("[aria-pressed=true]").focus();
  }
  function show(chosen) {
    const tab = (finding) =>
      h("button.tab", { "aria-pressed": finding === chosen, onclick: () => choose(finding) }, label(finding));
    const tabs = findings.length > 1 && unique([...findings.slice(0, 100), chosen]).map(tab);
    node.replaceChildren(...evidence(chosen, tabs));
  }
  show(findings.find((finding) => finding.id === unfolded.get(`tab ${key}`)) ?? findings[0]);
  return node;
}
