// Failures by cause, flaky tests and advisory checks.

const isChosen = (finding) => view.failure === finding.id;
const chosenFirst = (groups, findingsOf) =>
  groups.sort((a, b) => findingsOf(b).some(isChosen) - findingsOf(a).some(isChosen));

const found = (...kinds) =>
  data.findings.filter(
    (finding) => kinds.includes(finding.kind) && (isChosen(finding) || findingMatches(finding)),
  );

const partOf = (shown, total) => (shown < total ? `${number(shown)} of ` : "");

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
  if (isChosen(first)) unfolded.set(key, true).set(`tab ${key}`, first.id);
  const node = fold(key, summary, () => evidenceByCell(key, findings), open);
  node.classList.toggle("chosen", isChosen(first));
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
  const card = h(
    "div.card.cause",
    h(
      "div.head",
      h("h3", cause.message),
      cause.inCommon && chip("info", cause.inCommon),
      h("small", partOf(own.length, failures) + plural(failures, "failure")),
    ),
    additions.causeNotes.map((make) => make(index, own)),
    paged(`cause ${index}`, h("div"), byTest(own), 4, (tests, row) =>
      testFold(tests, position === 0 && row === 0),
    ),
  );
  const following = () =>
    paged(`after ${index}`, h("div.body"), byTest(consequences), 10, (tests) => testFold(tests, false));
  const shown = consequences.length < cause.consequences ? ` This lists ${number(consequences.length)}.` : "";
  const summary = h("span.faint", `It kept ${number(cause.consequences)} more from running.${shown}`);
  if (consequences.length) card.append(fold(`after ${index}`, summary, following, !own.length));
  return card;
}

// A report keeps the details of only so many findings of a kind. The others are known from the list of tests.
function withoutDetails(kinds, total) {
  const count = total - data.findings.filter((finding) => kinds.includes(finding.kind)).length;
  if (count <= 0) return { shown: 0 };
  const rows = matchingTests((result) => kinds.includes(result.status) && !result.finding);
  const note = `The details of ${number(count)} more are only in junit.xml, so a search finds those only by name.`;
  return {
    shown: sum(rows.map((row) => row.results.length)),
    cards: [h("p.card.note", note), rows.length && pagedTable(`bare ${kinds}`, rows, 10, testRow)],
  };
}

function failuresSection() {
  if (!data.causes.length) return null;
  const kinds = ["failed", "error"];
  const total = data.counts.failed + data.counts.errors;
  const findings = found(...kinds);
  const groups = [...groupBy(findings, (finding) => finding.cause)].sort(([a], [b]) => a - b);
  chosenFirst(groups, (group) => group[1]);
  const rest = withoutDetails(kinds, total);
  const failures = partOf(findings.length + rest.shown, total) + number(total);
  const causes = partOf(groups.length, data.causes.length) + plural(data.causes.length, "cause");
  // The causes of the failures without details are not known one by one.
  const knowsCauses = groups.length === data.causes.length || (groups.length && !rest.shown);
  const isLost = view.failure && !data.findings.some(isChosen);
  return [
    knowsCauses ? `${failures}, from ${causes}` : failures,
    isLost && h("p.card.note", `This report does not have the failure ${view.failure}.`),
    paged("causes", h("div"), groups, 20, causeCard),
    rest.cards ?? (!groups.length && h("p.card.note", "No failure matches.")),
  ];
}

function listSection(kind, remark) {
  const groups = byTest(found(kind));
  const rest = withoutDetails([kind], data.counts[kind] ?? 0);
  if (!groups.length && !rest.shown) return null;
  const row = (findings) => testFold(findings, false);
  return [remark, groups.length && paged(kind, h("div.card"), groups, 10, row), rest.cards];
}
