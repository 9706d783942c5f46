// Every test, with its result in each cell; and the slowest.

const { statuses } = data.listing;
const testsByName = new Map();
const tables = data.listing.names.map(JSON.parse).map((table) =>
  table.tests.map(([group, name]) => {
    const [classname, key] = [table.classes[group], `${table.classes[group]}\n${name}`];
    if (!testsByName.has(key)) testsByName.set(key, { classname, name, results: [] });
    return testsByName.get(key);
  }),
);
for (const { names, reasons, suites } of data.listing.parts) {
  for (const suite of suites) {
    for (const row of suite.results.split(";")) {
      const [test, status, milliseconds, reason] = row.split(",").map(Number);
      tables[names][test].results.push({ suite, status, milliseconds, reason: reasons[reason] });
    }
  }
}
const tests = [...testsByName.values()];

// pytest's id, tests/test_a.py::test_b, should find what JUnit calls tests.test_a test_b.
const spelledAlike = (text) => text.toLowerCase().replaceAll(".py::", ".").replace(/::|\//g, ".");

function matchingTests() {
  const words = filter.words.map(spelledAlike);
  const rows = [];
  for (const test of tests) {
    if (words.length) {
      test.text ??= spelledAlike(`${test.classname}.${test.name}`);
      if (!words.every((word) => test.text.includes(word))) continue;
    }
    const results = test.results.filter(
      ({ suite, status }) =>
        inScope(suite.source, suite.suite) && (filter.status === "all" || filter.status === statuses[status]),
    );
    if (results.length)
      rows.push({ test, results, worst: results.reduce((worst, each) => Math.max(worst, each.status), 0) });
  }
  const urgency = (row) => Math.max(row.worst, statuses.indexOf("skipped"));
  return rows.sort((a, b) => urgency(b) - urgency(a));
}

function testRow({ test, results }) {
  const chips = [...groupBy(results, (each) => each.status)]
    .sort((a, b) => b[0] - a[0])
    .map(([status, same]) => {
      const title = unique(same.map((each) => each.suite.source)).join("\n");
      return h(
        `span.chip.${statuses[status]}`,
        { title },
        `${same.length > 1 ? `${same.length} ` : ""}${statuses[status]}`,
      );
    });
  const why = unique(results.map((each) => each.reason)).filter(Boolean);
  const longest = results.reduce((most, each) => Math.max(most, each.milliseconds), 0);
  return h(
    "tr",
    h(
      "td",
      testName(test.classname, test.name),
      why.map((reason) => h("div", h("small", reason))),
    ),
    h("td", h("div.chips", chips)),
    h("td.number.faint", duration(longest / 1000)),
  );
}

function testsSection() {
  if (!tests.length) return null;
  const rows = matchingTests();
  const button = (status) =>
    h(
      "button",
      {
        "aria-pressed": filter.status === status,
        onclick: () => {
          filter.status = status;
          draw();
        },
      },
      status,
    );
  const table = h("table");
  const leftOut = data.listing.leftOut
    ? `; ${number(data.listing.leftOut)} more results are only in junit.xml`
    : "";
  return [
    `${number(rows.length)} of ${number(tests.length)}${leftOut}`,
    h("div.chips.filters", ["all", "failed", "error", "flaky", "skipped", "passed"].map(button)),
    rows.length
      ? paged(h("div.card", table), rows, 15, testRow, table)
      : h("p.card.note", "No test matches."),
  ];
}

function slowestSection() {
  const rows = data.slowest.filter(([, ...texts]) => inScope(texts[0], filter.suite) && hasWords(...texts));
  const row = ([seconds, source, classname, name]) =>
    h(
      "tr",
      h("td", testName(classname, name)),
      h("td", h("small", source)),
      h(
        "td",
        { style: "width: 18%" },
        h(
          "div.bar.info",
          { style: "margin: 0" },
          h("i", { style: `width: ${(100 * seconds) / rows[0][0]}%` }),
        ),
      ),
      h("td.number", duration(seconds)),
    );
  const table = h("table");
  return rows.length ? ["", paged(h("div.card", table), rows, 8, row, table)] : null;
}
