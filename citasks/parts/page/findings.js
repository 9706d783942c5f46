// Failures by cause, flaky tests and advisory checks.

const isChosen = (finding) => view.failure === failureId(finding.source, finding.suite, finding);
const chosenFirst = (groups, findingsOf) =>
  groups.sort((a, b) => findingsOf(b).some(isChosen) - findingsOf(a).some(isChosen));

function found(...kinds) {
  return data.findings.filter(
    (finding) =>
      kinds.includes(finding.kind) &&
      (isChosen(finding) ||
        (inScope(finding.source, finding.suite) &&
          hasWords(
            finding.source,
            finding.suite,
            finding.file,
            finding.test_id,
            `${finding.classname}.${finding.name}`,
            finding.message,
            finding.detail,
          ))),
  );
}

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

function evidence(finding, tabs) {
  const place = finding.file && (finding.line ? `${finding.file}:${finding.line}` : finding.file);
  const facts = [!tabs && finding.source, finding.suite, place, finding.gpuMib && mib(finding.gpuMib)];
  const own = {
    failure: failureId(finding.source, finding.suite, finding),
    q: "",
    source: "",
    suite: "",
    status: "",
  };
  const replay = replayCommand(finding);
  const isExitCode = finding.output && (!finding.detail || finding.detail === finding.message);
  return [
    h(
      "div.chips",
      tabs,
      h("small", facts.filter(Boolean).join("  ·  ")),
      tabs && chipsOfParts([finding]),
      finding.attempts && chip("flaky", plural(finding.attempts + 1, "attempt")),
      finding.earlier && chip("stale", `from the earlier run ${finding.earlier}`),
      finding.log && fileLink(finding.log, h("span.chip.info", "full log")),
      h("a.chip.info", { href: address(own) }, "link"),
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
function replayCommand({ rerun, source }) {
  const cell = `python3 -m citasks nox -s ${source}`;
  const hasLock = data.files.some((files) => files.source === source && files.hasLock);
  if (!hasLock || !`${rerun} `.startsWith(`${cell} `) || rerun.includes("--replay-report")) return "";
  return `${cell} -- --replay-report DIR${rerun.slice(cell.length + 3)}`;
}

// One line for a test, however many cells it went wrong in.
function testFold(findings, open) {
  const first = findings.find(isChosen) ?? findings[0];
  const sources = unique(findings.map((finding) => finding.source));
  const chips = sources
    .slice(0, 3)
    .map((source) => chip(first.kind === "flaky" ? "flaky" : "skipped", source));
  const summary = [
    first.test_id ? h("code", wrapping(first.test_id)) : testName(first.classname, first.name),
    h(
      "span.chips",
      chipsOfParts(findings),
      chips,
      sources.length > 3 && h("small", `+${sources.length - 3}`),
    ),
  ];
  const key = [first.kind, first.cause, first.classname, first.name].join(" ");
  if (isChosen(first)) unfolded.set(key, true).set(`tab ${key}`, first);
  const node = fold(key, summary, () => evidenceByCell(key, findings), open);
  node.classList.toggle("chosen", isChosen(first));
  return node;
}

function evidenceByCell(key, findings) {
  const node = h("div.body");
  function show(chosen) {
    const tab = (finding) => {
      const onclick = () => {
        unfolded.set(`tab ${key}`, finding);
        if (isChosen(chosen))
          history.replaceState(
            null,
            "",
            address({ failure: failureId(finding.source, finding.suite, finding) }),
          );
        readView();
        show(finding);
        node.querySelector("[aria-pressed=true]").focus();
      };
      return h("button.tab", { "aria-pressed": finding === chosen, onclick }, finding.source);
    };
    node.replaceChildren(...evidence(chosen, findings.length > 1 && findings.slice(0, 100).map(tab)));
  }
  show(findings.find((finding) => finding === unfolded.get(`tab ${key}`)) ?? findings[0]);
  return node;
}

const byTest = (findings) =>
  chosenFirst(
    [...groupBy(findings, (finding) => `${finding.classname}\n${finding.name}`).values()],
    (tests) => tests,
  );

function causeCard([index, findings], position) {
  const cause = data.causes[index];
  const own = findings.filter((finding) => !finding.is_consequence || isChosen(finding));
  const consequences = findings.filter((finding) => finding.is_consequence && !isChosen(finding));
  const failures = cause.count - cause.consequences;
  const count = own.length && own.length < failures ? `${number(own.length)} of ` : "";
  const card = h(
    "div.card.cause",
    h(
      "div.head",
      h("h3", cause.message),
      cause.inCommon && chip("info", cause.inCommon),
      h("small", count + plural(failures, "failure")),
    ),
    additions.causeNotes.map((make) => make(index, own)),
    paged(`cause ${index}`, h("div"), byTest(own), 4, (tests, row) =>
      testFold(tests, position === 0 && row === 0),
    ),
  );
  const following = () =>
    paged(`after ${index}`, h("div.body"), byTest(consequences), 10, (tests) => testFold(tests, false));
  if (consequences.length)
    card.append(
      fold(
        `after ${index}`,
        h("span.faint", `It kept ${number(cause.consequences)} more from running.`),
        following,
      ),
    );
  return card;
}

function failuresSection() {
  if (!data.causes.length) return null;
  const groups = [...groupBy(found("failed", "error"), (finding) => finding.cause)].sort(
    (a, b) => a[0] - b[0],
  );
  const total = data.counts.failed + data.counts.errors;
  const shown = sum(groups.map(([, findings]) => findings.length));
  const isLost = view.failure && !data.findings.some(isChosen);
  return [
    `${view.q || view.source || view.suite ? `${number(shown)} of ` : ""}${number(total)}, from ${plural(data.causes.length, "cause")}`,
    isLost && h("p.card.note", `This report does not have the failure ${view.failure}.`),
    groups.length
      ? paged(
          "causes",
          h("div"),
          chosenFirst(groups, (group) => group[1]),
          20,
          causeCard,
        )
      : h("p.card.note", "No failure matches."),
  ];
}

function listSection(kind, remark) {
  const tests = byTest(found(kind));
  return tests.length
    ? [remark, paged(kind, h("div.card"), tests, 10, (findings) => testFold(findings, false))]
    : null;
}
