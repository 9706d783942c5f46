// What the history knows: since when a test fails, changed packages, flake rates, and new skips.

const flakeRate = ({ flaky, runs, rate }) =>
  `flaky in ${flaky} of ${plural(runs, "run")} (${Math.round(100 * rate)}%)`;

// What the history says of a test's findings. A flake rate belongs to one cell.
function age(findings) {
  const dates = unique(
    findings.filter((finding) => finding.history).map((finding) => finding.history.since?.date ?? ""),
  );
  const since = dates.filter(Boolean).sort()[0];
  return [
    dates.includes("") && chip("failed", since ? "new in some cells" : "new"),
    since && chip("advisory", `failing since ${since}`),
    findings.length === 1 && findings[0].flake && chip("flaky", flakeRate(findings[0].flake)),
  ];
}

// A row for each set of cells whose packages differ from their last green run's in the same way.
function changedPackages(key, findings) {
  const failing = groupBy(findings, (finding) => finding.source);
  const rows = data.sources.flatMap((source) => {
    const own = failing.get(source.name) ?? [];
    const positions = unique(own.map((finding) => finding.change)).filter(Number.isInteger);
    // Without the history, a record still tells of its own run.
    const isOfLastRun = own.some((finding) => !finding.earlier);
    const recorded = source.records.filter((record) => isOfLastRun && Object.keys(record.changed).length);
    const changes = source.changes.length
      ? positions.map((position) => source.changes[position])
      : recorded.map((record) => ({ green: {}, packages: record.changed }));
    return changes.map((change) => ({ ...change, cell: source.name }));
  });
  const groups = [
    ...groupBy(rows, (row) => JSON.stringify([row.green?.run, !row.green, row.packages])).values(),
  ];
  return paged(`changes ${key}`, h("div"), groups, 4, ([{ green, packages }], index) => {
    const cells = h("small", h("b", unique(groups[index].map((row) => row.cell)).join(", ")));
    const changes = Object.entries(packages).map(
      ([name, [old, now]]) => `${name} ${old || "absent"} → ${now || "removed"}`,
    );
    const since = `since the last green run${green?.date ? `, on ${green.date}` : ""}`;
    const said = !green
      ? "No green run is known."
      : changes.length
        ? `Changed ${since}:`
        : `No package has changed ${since}.`;
    return paged(
      `changes ${key} ${index}`,
      h("div.changed.chips", cells, h("small", said)),
      changes,
      12,
      (change) => chip("advisory", change),
    );
  });
}

function flakeRatesSection() {
  const rates = data.flakeRates.filter(
    (flake) => inScope(flake.source, flake.suite) && hasWords(flake.source, flake.suite, flake.test),
  );
  const row = (flake) =>
    h(
      "tr",
      h("td", h("code", wrapping(flake.test))),
      h("td", h("small", flake.source)),
      h("td", chip("flaky", flakeRate(flake))),
    );
  const table = h("table.rows");
  return rates.length
    ? ["in the runs that the history has", paged("rates", h("div.card", table), rates, 10, row, table)]
    : null;
}

function newSkipsSection() {
  const skips = data.newSkips
    .flatMap(({ source, suite, green, tests }) => tests.map((skip) => ({ ...skip, source, suite, green })))
    .filter(({ source, suite, test, reason }) => inScope(source, suite) && hasWords(source, suite, test, reason));
  const row = (skip) =>
    h(
      "tr",
      h("td", h("code", wrapping(skip.test)), h("div", h("small", skip.reason))),
      h("td", h("small", skip.source)),
      h("td", chip("advisory", `passed on ${skip.green.date}`)),
    );
  const table = h("table.rows");
  return skips.length
    ? ["passed in the last green run", paged("new skips", h("div.card", table), skips, 10, row, table)]
    : null;
}

function formerVersion({ changed }, name) {
  return Object.hasOwn(changed, name) && h("span.toned.advisory", ` was ${changed[name][0] || "absent"}`);
}

additions.sections.push(["rates", "Flake rates", flakeRatesSection]);
additions.sections.push(["new-skips", "New skips", newSkipsSection]);
additions.causeNotes.push(changedPackages);
additions.chips.push(age);
additions.packageNotes.push(formerVersion);
