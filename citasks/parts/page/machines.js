// Where each cell's time went, and what it ran on.

const STEP_COLOURS = ["#5b8def", "#3fb6a8", "#a78bda", "#e0a94a", "#7c8aa3", "#6fbf73", "#4fb0d9", "#c9a27e"];

function recordsInScope() {
  return data.sources
    .filter((source) => inScope(source.name, view.suite))
    .flatMap((source) =>
      source.records.map((record) => ({
        ...record,
        label: source.name + (record.shard ? ` shard ${record.shard.join("/")}` : ""),
      })),
    );
}

function stepsSection() {
  const timed = recordsInScope().filter((record) => record.steps.length);
  if (!timed.length) return null;
  const names = unique(timed.flatMap((record) => record.steps.map((step) => step.name)));
  const tone = (name) => `--tone: ${STEP_COLOURS[names.indexOf(name) % STEP_COLOURS.length]}`;
  const total = (record) => sum(record.steps.map((step) => step.seconds));
  const longest = Math.max(...timed.map(total)) || 1;
  const row = (record) =>
    fold(
      `steps ${record.label}`,
      [
        h("code", record.label),
        h(
          "div.meter",
          h(
            "div.bar",
            record.steps.map((step) =>
              h("i", {
                style: `${tone(step.name)}; width: ${(100 * step.seconds) / longest}%`,
                title: `${step.name}: ${duration(step.seconds)}`,
              }),
            ),
          ),
        ),
        h("span", { style: "width: 5em; text-align: right" }, duration(total(record))),
      ],
      () =>
        h(
          "div.body",
          h(
            "div.chips",
            record.steps.map((step) =>
              chip(step.ok ? "skipped" : "failed", `${step.name} ${duration(step.seconds)}`),
            ),
          ),
        ),
    );
  const legend = h(
    "div.note.chips",
    names.map((name) => h("small.key", { style: tone(name) }, name)),
  );
  return ["", paged("steps", h("div.card", legend), timed, 20, row)];
}

function environmentFold(record) {
  const { id, label, run, started, environment } = record;
  const { python, torch, build, devices, driver, nvcc, packages, commits } = environment;
  const gpus = [...groupBy(devices, (name) => name)].map(([name, same]) => `${same.length} × ${name}`);
  const facts = [python && `python ${python}`, torch && `torch ${torch}`, ...gpus];
  const more = [
    id,
    `run ${run}`,
    moment(started),
    build,
    driver && `driver ${driver}`,
    nvcc && `nvcc ${nvcc}`,
  ];
  const line = ([name, version]) =>
    h(
      "code",
      `${name} `,
      h("span.faint", version),
      Object.hasOwn(commits, name) && h("span.faint", ` @${commits[name].slice(0, 12)}`),
      additions.packageNotes.map((make) => make(record, name)),
    );
  return fold(
    `environment ${label}`,
    [
      h("code", label),
      h(
        "span.chips",
        facts.filter(Boolean).map((fact) => chip("skipped", fact)),
      ),
    ],
    () =>
      h(
        "div.body",
        h("small", more.filter(Boolean).join("  ·  ")),
        h("div.packages", Object.entries(packages).map(line)),
      ),
  );
}

function environmentsSection() {
  const known = recordsInScope().filter((record) => record.environment);
  return known.length ? ["", paged("environments", h("div.card"), known, 20, environmentFold)] : null;
}
