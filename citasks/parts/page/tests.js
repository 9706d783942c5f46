// The list of all tests, why some were skipped, and the slowest.

function testRow({ test, results, milliseconds }) {
  const chips = [...groupBy(results, (result) => result.status)]
    .sort(([a], [b]) => statuses.indexOf(b) - statuses.indexOf(a))
    .map(([status, same]) => {
      const title = unique(same.map((result) => result.suite.source)).join("\n");
      const finding = same.find((result) => result.finding)?.finding;
      const text = same.length > 1 ? `${same.length} ${status}` : status;
      return finding
        ? viewLink(`a.chip.${status}`, { failure: finding.id }, { title }, text)
        : h(`span.chip.${status}`, { title }, text);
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
  const rows = matchingTests((result) => !view.status || result.status === view.status);
  rows.sort((a, b) => b[order] - a[order]);
  const button = (status) =>
    choice("button", { status }, { "aria-pressed": view.status === status }, status || "all");
  const sorting = { "aria-pressed": view.sort === "time", "data-key": "sort" };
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
      ? pagedTable("tests", rows, 15, testRow)
      : h(
          "p.card.note",
          `No test${leftOut && " in this list"} matches${view.status && ` as ${view.status}`}.`,
        ),
  ];
}

function skipsSection() {
  // The totals also count as skipped what has neither passed nor failed for another reason.
  const rest = data.counts.skipped - sum(data.skipReasons.map(({ count }) => count));
  const others = { reason: "an expected or advisory failure, or not run", count: rest };
  const reasons = data.skipReasons.filter(({ reason }) => hasWords(reason));
  if (rest && reasons.length && !view.words.length) reasons.push(others);
  const row = ({ reason, count }) => h("tr", h("td", reason), h("td.number", number(count)));
  return reasons.length ? ["by reason, in the whole report", pagedTable("skips", reasons, 5, row)] : null;
}

function slowestSection() {
  const rows = matchingTests()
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
