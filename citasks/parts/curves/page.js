// Curves against their baselines, and the trend of their final values over runs.
// A point is a step and a value, or a step and a word such as "NaN" where the run has no finite value.

const LARGEST = 1e307; // the range of larger values would overflow
const ROW = 16; // pixels for each label above a chart
const DIGIT = 7.5; // pixels for each character of a label
const isNumber = (value) => typeof value === "number";
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const valuesOf = (points) => points.map(([, value]) => value).filter(isNumber);
const figure = (value) => (isNumber(value) ? String(Number(value.toPrecision(6))) : value);
const stepLabel = (step) =>
  step < 1e5
    ? String(Number(step.toPrecision(12)))
    : step.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 12 });

// Runs may differ only in their seventh digit, so an axis keeps all that it has.
function valueLabel(value, digits = 12) {
  const rounded = Number(value.toPrecision(digits));
  const [plain, exponential] = [String(rounded), rounded.toExponential()];
  return plain.length > Math.max(7, exponential.length) ? exponential : plain;
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function extent(values, padding) {
  const [low, high] = [Math.min(...values), Math.max(...values)].map((end) => clamp(end, -LARGEST, LARGEST));
  const room = (high - low) * padding || (low === high ? Math.abs(low) * 0.05 || 1 : 0);
  return [low - room, high + room];
}

function ticks([low, high], count) {
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

// An empty chart that fits `steps` and `values`, and the means to draw in it. Places are percentages, so that
// the chart takes any width while its text keeps its size.
function chart(steps, values, height, title, xLabels) {
  const [xs, ys] = [extent(steps, 0), extent(values, 0.08)];
  const x = (step) => 100 * ((step - xs[0]) / (xs[1] - xs[0]));
  const y = (value) => clamp(100 * ((ys[1] - value) / (ys[1] - ys[0])), -1e4, 1e4);
  const labels = xLabels ?? ticks(xs, 5).map((step) => [step, stepLabel(step), "middle"]);
  const levels = ticks(ys, height > 150 ? 6 : 3);
  // This inner picture stretches, and cuts off what leaves it.
  const area = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  const node = svg(
    "svg",
    { class: "chart", height, role: "img", "aria-label": title },
    levels.map((value) => [
      svg("line", { class: "rule", x2: "100%", y1: `${y(value)}%`, y2: `${y(value)}%` }),
      svg("text", { x: -8, y: `${y(value)}%`, dy: 4, "text-anchor": "end" }, valueLabel(value)),
    ]),
    labels.map(([step, text, anchor]) =>
      svg("text", { x: `${x(step)}%`, y: height + 17, "text-anchor": anchor }, text),
    ),
    area,
  );
  node.style.setProperty("--labels", `${DIGIT * most(levels, (value) => valueLabel(value).length)}px`);
  function shape(tag, kind, along) {
    const points = along.map(([step, value]) => `${x(step)},${y(value)}`).join(" ");
    area.append(svg(tag, { class: kind, points }));
  }
  function dot(kind, [step, value], radius, hint) {
    const place = { cx: `${x(step)}%`, cy: `${clamp(y(value), 0, 100)}%` };
    node.append(svg("circle", { class: kind, r: radius, ...place }, svg("title", {}, hint)));
  }
  function upright(kind, step, top = 0) {
    const place = { x1: `${x(step)}%`, x2: `${x(step)}%`, y1: top, y2: "100%" };
    return node.appendChild(svg("line", { class: kind, ...place }));
  }
  return { node, range: ys, height, x, shape, dot, upright };
}

// With `isNear`, the chart fits the baseline, and the run may leave it.
function curveChart(plot, isNear, readout) {
  const compared = plot.baseline.filter(
    ([step, value]) => isNumber(value) && step >= (plot.first_step ?? -Infinity),
  );
  const room = (value) => plot.tolerance * (plot.relative ? Math.abs(value) : 1);
  let upper = compared.map(([step, value]) => [step, value + room(value)]);
  let lower = compared.map(([step, value]) => [step, value - room(value)]);
  const limits = isNear ? nearBaseline(plot) : [-Infinity, Infinity];
  const fitted = valuesOf(plot.actual).map((value) => clamp(value, ...limits));
  const drawing = chart(
    [...plot.actual, ...plot.baseline].map(([step]) => step),
    [...fitted, ...valuesOf([...plot.baseline, ...upper, ...lower])],
    180,
    `${plot.name} by step`,
  );
  const { range, shape, dot } = drawing;
  if (plot.better === "lower") lower = lower.map(([step]) => [step, range[0]]);
  if (plot.better === "higher") upper = upper.map(([step]) => [step, range[1]]);
  shape("polygon", "band", [...upper, ...lower.reverse()]);
  for (const piece of splitAtHoles(plot.baseline)) shape("polyline", "line baseline", piece);
  for (const piece of splitAtHoles(plot.actual)) {
    shape("polyline", "line run", piece);
    if (piece.length > 1 && plot.actual.length > 60) continue;
    for (const point of piece.filter(([, value]) => value >= range[0] && value <= range[1]))
      dot("dot", point, 2.5, figure(point[1]));
  }
  drawMarks(plot, drawing, drawEdges(plot, drawing));
  const worst = plot.actual.find(([step]) => step === plot.worst_step);
  if (worst) dot("worst", worst, 5, `the worst point, ${figure(worst[1])}`);
  return followPointer(plot, drawing, readout);
}

function splitAtHoles(points) {
  const pieces = [[]];
  for (const point of points) {
    if (isNumber(point[1])) pieces.at(-1).push(point);
    else pieces.push([]);
  }
  return pieces.filter((piece) => piece.length);
}

// Puts a sign on the edge wherever the run cannot be drawn. Returns a note on the farthest value on each side.
function drawEdges(plot, { node, range, height, x }) {
  const above = plot.actual.filter(([, value]) => isNumber(value) && value > range[1]);
  const below = plot.actual.filter(([, value]) => isNumber(value) && value < range[0]);
  const holes = plot.actual.filter(([, value]) => !isNumber(value));
  for (const [sign, y, points] of [
    ["▲", 8, above],
    ["▼", height, below],
    ["×", height, holes],
  ]) {
    let free = 0;
    for (const [step] of points) {
      if (x(step) < free) continue;
      node.append(svg("text", { class: "beyond", x: `${x(step)}%`, y, "text-anchor": "middle" }, sign));
      free = x(step) + 4;
    }
  }
  const farthest = [above.sort((a, b) => b[1] - a[1])[0], below.sort((a, b) => a[1] - b[1])[0]];
  return farthest
    .filter(Boolean)
    .map(([step, value]) => `off the chart: ${valueLabel(value, 3)} at step ${step}`);
}

// Each mark and note has a row of its own above the chart, so that none hides another.
function drawMarks(plot, { node, x, upright }, notes) {
  const marks = (plot.faults ?? []).map(([step, word]) => ["fault", step, word]);
  if (isNumber(plot.first_outside)) marks.unshift(["first", plot.first_outside, "outside"]);
  const rowTop = (index) => (index - marks.length) * ROW - 2;
  marks.forEach(([kind, step], index) => upright(kind, step, rowTop(index)));
  marks.forEach(([, step, word], index) => {
    const side = x(step) < 45 ? { dx: 5 } : { dx: -5, "text-anchor": "end" };
    const place = { x: `${x(step)}%`, y: rowTop(index) + 11, ...side };
    node.append(svg("text", { class: "mark", ...place }, `${word} at step ${step}`));
  });
  notes.forEach((note, index) => {
    const place = { x: "100%", y: rowTop(index - notes.length) + 11, "text-anchor": "end" };
    node.append(svg("text", { class: "beyond", ...place }, note));
  });
  node.style.marginTop = `${8 + (marks.length + notes.length) * ROW}px`;
}

// Lets the pointer and the arrow keys choose the step whose values `readout` shows.
function followPointer(plot, { node, x, upright }, readout) {
  const expected = new Map(plot.baseline);
  const start = plot.first_outside ?? plot.faults?.[0]?.[0] ?? plot.worst_step;
  let at = plot.actual.findIndex(([step]) => step === start);
  let cursor = null;
  function read(index) {
    if (!plot.actual[index]) return;
    const [step, value] = plot.actual[(at = index)];
    const baseline = expected.has(step) ? `, baseline ${figure(expected.get(step))}` : "";
    readout.textContent = `step ${step}: ${figure(value)}${baseline}`;
    cursor?.remove();
    cursor = upright("cursor", step);
  }
  function onpointermove(event) {
    const box = node.getBoundingClientRect();
    const pointer = (100 * (event.clientX - box.left)) / box.width;
    const distances = plot.actual.map(([step]) => Math.abs(x(step) - pointer));
    read(distances.indexOf(Math.min(...distances)));
  }
  const onkeydown = (event) => read(at + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0));
  read(at);
  return fill(node, { tabindex: 0, onpointermove, onkeydown }, []);
}

// The baseline's range, with as much again on each side.
function nearBaseline(plot) {
  const values = valuesOf(plot.baseline);
  if (!values.length) return [-Infinity, Infinity];
  const margin = plot.tolerance * (plot.relative ? Math.max(...values.map(Math.abs)) : 1);
  return extent([Math.min(...values) - margin, Math.max(...values) + margin], 1);
}

function legend(plot) {
  const hasTail = plot.first_step > plot.baseline[0]?.[0];
  let first = hasTail ? "the first of the tail outside it" : "the first outside it";
  if (plot.first_outside < plot.first_step) first = "before the tail, where the run left it";
  return [
    `Solid: this run. Dashed: the baseline. Shaded: the tolerance${hasTail ? ", in the tail" : ""}.`,
    isNumber(plot.first_outside) && ` Solid red: step ${plot.first_outside}, ${first}.`,
    isNumber(plot.worst_step) && ` Ring: the worst point${hasTail ? " of the tail" : ""}.`,
    plot.actual.some(([, value]) => !isNumber(value)) && " Crosses: no finite value.",
  ];
}

function curveViews(plot) {
  const [low, high] = nearBaseline(plot);
  const explodes = valuesOf(plot.actual).some((value) => value < low || value > high);
  const key = `near ${plot.source} ${plot.suite} ${plot.name}`;
  const [holder, readout] = [h("div"), h("output.faint")];
  const button = h("button.tab", { onclick: () => show(!unfolded.get(key)) }, "near the baseline");
  function show(isNear) {
    unfolded.set(key, isNear);
    button.setAttribute("aria-pressed", isNear);
    holder.replaceChildren(curveChart(plot, isNear, readout));
  }
  show(unfolded.get(key) ?? explodes);
  return [h("div.chips.readout", readout, explodes && button), holder, h("small", legend(plot))];
}

function trendChart(plot) {
  const points = plot.trend.map(([, , value], index) => [index, value]);
  const last = points.length - 1;
  const floor = plot.floor
    ? [
        [0, plot.floor],
        [last, plot.floor],
      ]
    : [];
  const labels = [
    [0, moment(plot.trend[0][1]), "start"],
    [last, moment(plot.trend[last][1]), "end"],
  ];
  const title = `${plot.actual ? "Final " : "The "}${plot.name} of the last ${plural(points.length, "run")}`;
  const { node, shape, dot } = chart([0, last], valuesOf([...points, ...floor]), plot.actual ? 70 : 180, title, labels);
  shape("polyline", "line baseline", floor);
  shape("polyline", "line", points);
  plot.trend.forEach(([run, time, value], index) =>
    dot("dot", points[index], 2.5, `run ${run}, ${moment(time)}: ${figure(value)}`),
  );
  return [h("p.faint", title, floor.length && ". Dashed: the minimum."), node];
}

function plotCard(plot) {
  const tone = plot.ok ? "passed" : "failed";
  return h(
    `div.card.plot.${tone}`,
    h(
      "div.chips",
      h("h3", wrapping(`${plot.suite}: ${plot.name}`)),
      chip("skipped", plot.source),
      plot.message && chip(tone, tone),
    ),
    h("p", plot.message),
    plot.actual && valuesOf([...plot.actual, ...plot.baseline]).length && curveViews(plot),
    plot.trend.length > 1 && trendChart(plot),
  );
}

function curvesSection() {
  const plots = data.plots
    .filter((plot) => (plot.message || plot.trend.length > 1) && inScope(plot.source, plot.suite))
    .filter((plot) => hasWords("curve", plot.source, plot.suite, plot.name, plot.message))
    .sort((a, b) => a.ok - b.ok);
  const cards = h("div.pair");
  return plots.length ? ["", paged("plots", h("div", cards), plots, 6, plotCard, cards)] : null;
}

additions.sections.push(["curves", "Curves", curvesSection]);
