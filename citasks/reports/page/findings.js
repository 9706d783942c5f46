// Failures by cause, flaky tests and advisory checks.

function found(...kinds) {
  return data.findings.filter(
    (each) =>
      kinds.includes(each.kind) &&
      inScope(each.source, each.suite) &&
      hasWords(each.source, each.test_id, each.classname, each.name, each.message, each.detail),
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

function traceback(text) {
  return h(
    "pre",
    text.split(/^(E {2,}.*)$/m).map((piece, index) => (index % 2 ? h("b", piece) : piece)),
  );
}

function evidence(finding, tabs) {
  const command = h("code", finding.rerun);
  const place = finding.file && (finding.line ? `${finding.file}:${finding.line}` : finding.file);
  return [
    h(
      "div.chips",
      tabs,
      h("small", [!tabs && finding.source, finding.suite, place].filter(Boolean).join("  ·  ")),
      finding.attempts && chip("flaky", plural(finding.attempts + 1, "attempt")),
      finding.earlier && chip("stale", `from the earlier run ${finding.earlier}`),
      finding.log && h("a", { href: finding.log }, h("span.chip.info", "full log")),
    ),
    traceback(finding.detail || finding.message || "The report gives no details."),
    finding.output && [h("small", "Output"), h("pre", finding.output)],
    finding.rerun &&
      h("div.rerun", command, h("button", { onclick: (event) => copy(command, event.target) }, "Copy")),
  ]
    .flat()
    .filter(Boolean);
}

// One line for a test, however many cells it went wrong in.
function testFold(findings, open) {
  const [first] = findings;
  const sources = unique(findings.map((each) => each.source));
  const chips = sources
    .slice(0, 3)
    .map((source) => chip(first.kind === "flaky" ? "flaky" : "skipped", source));
  const summary = [
    first.test_id ? h("code", first.test_id) : testName(first.classname, first.name),
    h("span.chips", chips, sources.length > 3 && h("small", `+${sources.length - 3}`)),
  ];
  return fold(summary, () => evidenceByCell(findings), open);
}

function evidenceByCell(findings) {
  const node = h("div.body");
  const show = (chosen) =>
    node.replaceChildren(
      ...evidence(
        chosen,
        findings.length > 1 &&
          findings
            .slice(0, 100)
            .map((each) =>
              h("button.tab", { "aria-pressed": each === chosen, onclick: () => show(each) }, each.source),
            ),
      ),
    );
  show(findings[0]);
  return node;
}

const byTest = (findings) => [...groupBy(findings, (each) => `${each.classname}\n${each.name}`).values()];

function changedPackages(findings) {
  const sources = new Set(findings.map((each) => each.source));
  const changes = unique(
    data.sources
      .filter((source) => sources.has(source.name))
      .flatMap((source) => source.records.flatMap((record) => Object.entries(record.changed)))
      .map(([name, [before, now]]) => `${name} ${before || "absent"} → ${now || "removed"}`),
  );
  return (
    changes.length &&
    paged(h("div.changed.chips", h("small", "Changed since the last green run")), changes, 12, (change) =>
      chip("advisory", change),
    )
  );
}

function causeCard([index, findings], position) {
  const cause = data.causes[index];
  const count = findings.length < cause.count ? `${number(findings.length)} of ` : "";
  const card = h(
    "div.card.cause",
    h(
      "div.head",
      h("h3", cause.message),
      cause.inCommon && chip("info", cause.inCommon),
      h("small", count + plural(cause.count, "failure")),
    ),
    changedPackages(findings),
  );
  return paged(card, byTest(findings), 4, (tests, row) => testFold(tests, position === 0 && row === 0));
}

function failuresSection() {
  if (!data.causes.length) return null;
  const groups = [...groupBy(found("failed", "error"), (each) => each.cause)].sort((a, b) => a[0] - b[0]);
  const total = data.counts.failed + data.counts.errors;
  return [
    `${number(total)}, from ${plural(data.causes.length, "cause")}`,
    groups.length ? paged(h("div"), groups, 20, causeCard) : h("p.card.note", "No failure matches."),
  ];
}

function listSection(kind, remark) {
  const tests = byTest(found(kind));
  return tests.length
    ? [remark, paged(h("div.card"), tests, 10, (findings) => testFold(findings, false))]
    : null;
}
