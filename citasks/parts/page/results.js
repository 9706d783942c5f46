// Every test with its result in each cell and suite. A result and its finding match the same searches.

const { statuses } = data.listing;
const testKey = (source, suite, { classname, name }) => [source, suite, classname, name].join(" ");
const findingsByKey = groupBy(data.findings, (finding) => testKey(finding.source, finding.suite, finding));

// One suite may report a test twice, so the later ones are numbered.
for (const [key, same] of findingsByKey) {
  same.forEach((finding, index) => {
    finding.ordinal = index ? ` (${index + 1})` : "";
    finding.id = key + finding.ordinal;
  });
}

const tests = readListing(data.listing);

function readListing(listing) {
  const tests = listing.tests.map(([group, name]) => ({
    classname: listing.classes[group],
    name,
    results: [],
  }));
  for (const suite of listing.suites) {
    for (const row of suite.results.split(";")) {
      const [index, code, milliseconds, reason, gpuMib = 0] = row.split(",").map(Number);
      const [test, status] = [tests[index], statuses[code]];
      const finding = status === "passed" ? null : claimFinding(test, suite, status);
      test.results.push({ suite, status, milliseconds, reason: listing.reasons[reason], gpuMib, finding });
      suite.gpuMib = Math.max(suite.gpuMib ?? 0, gpuMib);
    }
  }
  return tests;
}

// An advisory failure is listed as skipped.
function claimFinding(test, { source, suite }, status) {
  const kind = status === "skipped" ? "advisory" : status;
  const same = findingsByKey.get(testKey(source, suite, test));
  const finding = same?.find((candidate) => candidate.kind === kind && !candidate.isListed);
  if (finding) finding.isListed = true;
  return finding;
}

// All that the page shows of a finding, with the head of its cause's card.
function describeFinding(finding) {
  const cause = data.causes[finding.cause];
  const notes = () => cause && additions.causeNotes.map((make) => make(finding.cause, [finding]));
  return searchable(
    finding.kind,
    finding.source,
    finding.test_id,
    `${finding.classname}.${finding.name}`,
    finding.message,
    finding.detail,
    finding.output,
    replayCommand(finding),
    finding.rerun,
    ...listFacts(finding),
    cause?.message,
    cause?.inCommon,
    wholeText(() => [notes(), chipsOfParts([finding]), chipsOfRun(finding)]),
  );
}

const findingMatches = (finding) =>
  inScope(finding.source, finding.suite) &&
  (!view.words.length || matches((finding.text ??= describeFinding(finding))));

function resultMatches(test, { suite, status, reason, gpuMib, finding }) {
  if (finding) return findingMatches(finding);
  if (!inScope(suite.source, suite.suite)) return false;
  if (!view.words.length) return true;
  test.text ??= searchable(`${test.classname}.${test.name}`);
  suite.text ??= searchable(suite.source, suite.suite);
  return matches(
    test.text,
    suite.text,
    status,
    reason || gpuMib ? searchable(reason, gpuMib && mib(gpuMib)) : "",
  );
}

// A row for each test that matches, with those of its results that match and are wanted.
function matchingTests(isWanted = () => true) {
  const rows = [];
  for (const test of tests) {
    const results = test.results.filter((result) => isWanted(result) && resultMatches(test, result));
    if (results.length) {
      const worst = most(results, (result) => statuses.indexOf(result.status));
      const urgency = Math.max(worst, statuses.indexOf("skipped"));
      rows.push({ test, results, urgency, milliseconds: most(results, (result) => result.milliseconds) });
    }
  }
  return rows;
}
