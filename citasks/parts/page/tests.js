// Every test, with its result in each cell; why some were skipped; and the slowest.

const { statuses, classes, reasons } = data.listing;
const tests = data.listing.tests.map(([group, name]) => ({ classname: classes[group], name, results: [] }));
for (const suite of data.listing.suites) {
  for (const row of suite.results.split(";")) {
    const [test, status, milliseconds, reason, gpuMib = 0] = row.split(",").map(Number);
    tests[test].results.push({ suite, status, milliseconds, reason: reasons[reason], gpuMib });
    suite.gpuMib = Math.max(suite.gpuMib ?? 0, gpuMib);
  }
}

const listedSuites = groupBy(data.listing.suites, (suite) => `${suite.source} ${suite.suite}`);
const failureIds = new Set(data.findings.map((finding) => failureId(finding.source, finding.suite, finding)));
const most = (items, valueOf) => items.reduce((found, item) => Math.max(found, valueOf(item)), 0);

// Each word must be in the test's name, or in the name of the cell or the suite.
function matchingTests(status) {
  const words = view.words.map(spelledAlike);
  const rows = [];
  for (const test of tests) {
    if (words.length) test.text ??= spelledAlike(`${test.classname}.${test.name}`);
    const others = words.filter((word) => !test.text.includes(word));
    const results = test.results.filter(
      (result) =>
        inScope(result.suite.source, result.suite.suite) &&
        (!status || status === statuses[result.status]) &&
        others.every((word) =>
          (result.suite.text ??= spelledAlike(`${result.suite.source} ${result.suite.suite}`)).includes(word),
        ),
    );
    if (results.length) {
      const urgency = Math.max(
        most(results, (result) => result.status),
        statuses.indexOf("skipped"),
      );
      rows.push({ test, results, urgency, milliseconds: most(results, (result) => result.milliseconds) });
    }
  }
  return rows;
}

function testRow({ test, results, milliseconds }) {
  const chips = [...groupBy(results, (result) => result.status)]
    .sort((a, b) => b[0] - a[0])
    .map(([status, same]) => {
      const title = unique(same.map((result) => result.suite.source)).join("\n");
      const failure = same
        .map(({ suite }) => failureId(suite.source, suite.suite, test))
        .find((id) => failureIds.has(id));
      const text = `${same.length > 1 ? `${same.length} ` : ""}${statuses[status]}`;
      return failure
        ? h(`a.chip.${statuses[status]}`, { title, href: address({ failure }) }, text)
        : h(`span.chip.${statuses[status]}`, { title }, text);
    });
  const gpuMib = most(results, (result) => result.gpuMib);
  const remarks = [...unique(results.map((result) => result.reason)), gpuMib && mib(gpuMib)].filter(Boolean);
  return h(
    "tr",
    h(
      "td",
      testName(test.classname, test.name),
      remarks.map((remark) => h("div", h("small", remark))),
    ),
    h("td", h("div.chips", chips)),
    h("td.number.faint", duration(milliseconds / 1000)),
  );
}

function testsSection() {
  if (!tests.length) return null;
  const order = view.sort === "time" ? "milliseconds" : "urgency";
  const rows = matchingTests(view.status).sort((a, b) => b[order] - a[order]);
  const button = (status) =>
    choice("button", { status }, { "aria-pressed": view.status === status }, status || "all");
  const sorting = { "aria-pressed": view.sort === "time", "data-key": "sort" };
  const table = h("table.rows");
  const leftOut = data.listing.leftOut
    ? `; ${number(data.listing.leftOut)} more results are only in junit.xml`
    : "";
  return [
    `${number(rows.length)} of ${number(tests.length)}${leftOut}`,
    h(
      "div.chips.filters",
      ["", ...[...statuses].reverse()].map(button),
      choice("button.last", { sort: view.sort ? "" : "time" }, sorting, "slowest first"),
    ),
    rows.length
      ? paged("tests", h("div.card", table), rows, 15, testRow, table)
      : h("p.card.note", "No test matches."),
  ];
}

function skipsSection() {
  const reasons = data.skipReasons.filter(({ reason }) => hasWords(reason));
  const row = ({ reason, count }) => h("tr", h("td", reason), h("td.number", number(count)));
  const table = h("table.rows");
  return reasons.length
    ? ["by reason, in the whole report", paged("skips", h("div.card", table), reasons, 5, row, table)]
    : null;
}

function slowestSection() {
  const rows = matchingTests("")
    .filter((row) => row.milliseconds)
    .sort((a, b) => b.milliseconds - a.milliseconds)
    .slice(0, 8);
  const row = ({ test, results, milliseconds }) => {
    const { suite } = results.find((result) => result.milliseconds === milliseconds);
    const bar = h("i", { style: `width: ${(100 * milliseconds) / rows[0].milliseconds}%` });
    return h(
      "tr",
      h("td", testName(test.classname, test.name)),
      h("td", h("small", `${suite.source}: ${suite.suite}`)),
      h("td.share", h("div.bar.info", bar)),
      h("td.number", duration(milliseconds / 1000)),
    );
  };
  return rows.length ? ["", h("div.card", h("table.rows", rows.map(row)))] : null;
}
