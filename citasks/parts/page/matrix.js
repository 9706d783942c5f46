// The totals, and the grid: a row for each cell, a column for each suite.

const KINDS = [
  ["failed", "failed"],
  ["errors", "error"],
  ["flaky", "flaky"],
  ["passed", "passed"],
  ["skipped", "skipped"],
  ["known", "known"],
];
const records = data.sources.flatMap((source) => source.records);

function drawTotals() {
  const kinds = KINDS.filter(([key]) => data.counts[key]);
  const word = (key) => (key === "errors" && data.counts.errors === 1 ? "error" : key);
  document.getElementById("totals").append(
    h(
      "div.figures",
      kinds.map(([key, tone]) => h(`div.${tone}`, h("b", number(data.counts[key])), h("span", word(key)))),
    ),
    h(
      "div.bar",
      kinds.map(([key, tone]) => h(`i.${tone}`, { style: `flex: ${data.counts[key]}` })),
    ),
  );
  const cells = data.sources.filter((source) => source.records.length);
  const stale = cells.filter((source) => earlierRun(source)).length;
  const latest = records
    .filter((record) => record.run === data.run)
    .map((record) => record.started)
    .sort()[0];
  const facts = [
    cells.length && `Run ${data.run}`,
    latest && moment(latest),
    cells.length ? plural(cells.length, "cell") : plural(data.sources.length, "file"),
    stale && `${stale} from an earlier run`,
  ];
  document.getElementById("run").textContent = facts.filter(Boolean).join("  ·  ");
}

const earlierRun = (source) => source.records.find((record) => record.run !== data.run);

const isBad = ({ counts }) => Number(counts.failed + counts.errors > 0);
const listedSuites = groupBy(data.listing.suites, (suite) => `${suite.source} ${suite.suite}`);
const findingsBySuite = groupBy(data.findings, (finding) => `${finding.source} ${finding.suite}`);

// A tile's tone, its text, and the section that it leads to.
function verdict({ counts, pending }, findings) {
  const ofKind = (kind) => findings.filter((finding) => finding.kind === kind);
  const bad = [
    counts.failed && `${number(counts.failed)} failed`,
    counts.errors && plural(counts.errors, "error"),
  ];
  const [passed, [excused]] = [`✓ ${number(counts.passed)} passed`, ofKind("excused")];
  if (isBad({ counts }))
    return ["failed", `✕ ${bad.filter(Boolean).join(", ")} of ${number(counts.total)}`, "failures"];
  if (pending) return ["pending", "… pending", "tests"];
  if (excused) return ["skipped", excused.message.split(":")[0], "tests"];
  if (ofKind("advisory").length) return ["advisory", "! advisory", "advisory"];
  if (counts.known) return ["advisory", `${passed}, ${number(counts.known)} known`, "known"];
  if (counts.flaky) return ["flaky", `${passed}, ${number(counts.flaky)} flaky`, "flaky"];
  if (counts.passed) return ["passed", passed, "tests"];
  return ["skipped", counts.skipped ? `${number(counts.skipped)} skipped` : "no tests", "tests"];
}

function tile(source, suite, named) {
  const key = `${source.name} ${suite.name}`;
  const [tone, text, at] = verdict(suite, findingsBySuite.get(key) ?? []);
  const title = KINDS.filter(([kind]) => suite.counts[kind])
    .map(([kind]) => `${suite.counts[kind]} ${kind}`)
    .join(", ");
  const ranks = most(source.records, (record) =>
    Object.hasOwn(record.ranks, suite.name) ? record.ranks[suite.name] : 0,
  );
  const gpuMib = most(listedSuites.get(key) ?? [], (listed) => listed.gpuMib);
  const facts = [
    suite.earlier && `${number(suite.earlier)} kept from an earlier run`,
    ranks && plural(ranks, "rank"),
    gpuMib && `${number(gpuMib)} MiB`,
    suite.seconds && duration(suite.seconds),
  ];
  return choice(
    `button.tile.${tone}`,
    { source: source.name, suite: suite.name, status: "", at },
    { title },
    h(named ? "span" : "span.narrow", suite.name),
    h("b", text),
    h("small", facts.filter(Boolean).join(" · ")),
  );
}

const whole = (changes, ...children) =>
  choice("button.plain", { source: "", suite: "", ...changes }, {}, children);

function provenance(source) {
  const earlier = earlierRun(source);
  const shards = source.records.filter((record) => record.shard);
  const title = source.records.map((record) => `${record.id}: run ${record.run}, ${moment(record.started)}`);
  return h(
    "td.when",
    { title: unique(title).join("\n") },
    shards.length && h("small", `${shards.length} of ${plural(shards[0].shard[1], "shard")} `),
    data.partial.some((remark) => remark.source === source.name) && chip("stale", "partial"),
    earlier && chip("stale", `earlier run, ${moment(earlier.started)}`),
  );
}

// Suites that the configuration does not name come last.
function bySuiteOrder(a, b) {
  const position = (name) => [...data.suiteOrder, name].indexOf(name);
  return position(a) - position(b) || naturally(a, b);
}

function grid(cells) {
  const value = (cell, axis) => cell.records[0].axes[axis] ?? "";
  const used = unique(cells.flatMap((cell) => Object.keys(cell.records[0].axes)));
  const axes = used.filter((axis) => cells.some((cell) => value(cell, axis)));
  const shortName = (axis) => axis.split(".").pop();
  const point = (cell) => axes.map((axis) => value(cell, axis)).join(" ");
  const suites = unique(cells.flatMap((cell) => cell.suites.map((suite) => suite.name))).sort(bySuiteOrder);
  const row = (cell) =>
    h(
      isBad(cell) ? "tr.bad" : "tr",
      axes.map((axis) => {
        const content = [h("small.narrow", `${shortName(axis)} `), value(cell, axis) || h("span.faint", "–")];
        return h(
          "td.axis",
          { title: `Show only ${cell.name}` },
          choice(
            "button.plain",
            { source: cell.name, suite: "" },
            { "data-key": `${cell.name} ${axis}` },
            content,
          ),
        );
      }),
      suites.map((name) => {
        const suite = cell.suites.find((candidate) => candidate.name === name);
        return h(suite && isBad(suite) ? "td.suite.bad" : "td.suite", suite && tile(cell, suite, false));
      }),
      provenance(cell),
    );
  return h(
    "div.card",
    h(
      "table.grid",
      h(
        "tr",
        axes.map((axis) => h("th", shortName(axis))),
        suites.map((name) => h("th.suite", { title: `Show only ${name}` }, whole({ suite: name }, name))),
        h("th"),
      ),
      cells.sort((a, b) => naturally(point(a), point(b))).map(row),
    ),
  );
}

// The checks, single suites, and other tools' files: each has suites of its own.
function others(sources) {
  const badFirst = (items) => [...items].sort((a, b) => isBad(b) - isBad(a));
  const inOrder = (suites) => [...suites].sort((a, b) => bySuiteOrder(a.name, b.name));
  const row = (source) =>
    h(
      "tr",
      h("td", whole({ source: source.name }, h("code", wrapping(source.name)))),
      h(
        "td.suite",
        paged(source.name, h("div.chips"), badFirst(inOrder(source.suites)), 8, (suite) =>
          tile(source, suite, suite.name !== source.name),
        ),
      ),
      provenance(source),
    );
  const table = h("table.grid");
  return paged("sources", h("div.card", table), badFirst(sources), 12, row, table);
}

function matrixSection() {
  const isCell = (source) => source.records[0]?.python;
  const [cells, rest] = [data.sources.filter(isCell), data.sources.filter((source) => !isCell(source))];
  const notes = [...data.findings.filter((finding) => finding.kind === "pending"), ...data.partial];
  notes.push(...data.notes.map((message) => ({ message })));
  if (!data.sources.length) return ["", h("p.card.note", "Nothing was found to merge.")];
  return [
    "",
    cells.length && grid(cells),
    rest.length && others(rest),
    ...additions.matrixNotes.map((make) => make()),
    notes.length &&
      h(
        "div.card.note",
        notes.map((note) => h("p", note.message)),
      ),
  ];
}
