// Curves against their baselines, and the trend of their final values over runs.

const WIDTH = 560;
const MARGIN = { left: 60, right: 14, top: 8, bottom: 22 };
const figure = (value) => String(Number(value.toPrecision(6)));
const label = (value) =>
  figure(value).length > 7 ? Number(value.toPrecision(3)).toExponential() : figure(value);

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function extent(values, padding) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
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

// An empty chart that fits `points`, and the means to draw in it.
function chart(points, height, title, xLabels) {
  const [xs, ys] = [
    extent(
      points.map((point) => point[0]),
      0,
    ),
    extent(
      points.map((point) => point[1]),
      0.08,
    ),
  ];
  const x = (value) =>
    MARGIN.left + ((value - xs[0]) / (xs[1] - xs[0])) * (WIDTH - MARGIN.left - MARGIN.right);
  const y = (value) =>
    MARGIN.top + ((ys[1] - value) / (ys[1] - ys[0])) * (height - MARGIN.top - MARGIN.bottom);
  const labels =
    xLabels ?? ticks(xs, 7).map((value) => [value, String(Number(value.toPrecision(12))), "middle"]);
  const node = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": title },
    ticks(ys, height > 150 ? 6 : 4).map((value) => [
      svg("line", { class: "rule", x1: MARGIN.left, x2: WIDTH - MARGIN.right, y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
    ]),
    labels.map(([value, text, anchor]) =>
      svg("text", { x: x(value), y: height - 5, "text-anchor": anchor }, text),
    ),
  );
  return {
    node,
    range: ys,
    x,
    shape: (tag, kind, along) =>
      node.appendChild(
        svg(tag, { class: kind, points: along.map((point) => `${x(point[0])},${y(point[1])}`).join(" ") }),
      ),
    dot: (kind, point, radius, hint) =>
      node.append(
        svg("circle", { class: kind, cx: x(point[0]), cy: y(point[1]), r: radius }, svg("title", {}, hint)),
      ),
  };
}

// With `isNear`, the chart fits the baseline, and points beyond it lie on its edge.
function curveChart(plot, isNear, readout) {
  const compared = plot.baseline.filter(([step]) => step >= (plot.first_step ?? -Infinity));
  const room = (value) => plot.tolerance * (plot.relative ? Math.abs(value) : 1);
  let upper = compared.map(([step, value]) => [step, value + room(value)]);
  let lower = compared.map(([step, value]) => [step, value - room(value)]);
  const [low, high] = isNear ? nearBaseline(plot) : [-Infinity, Infinity];
  const clipped = ([step, value]) => [step, Math.min(Math.max(value, low), high)];
  const actual = plot.actual.map(clipped);
  const { node, range, x, shape, dot } = chart(
    [...actual, ...plot.baseline, ...upper, ...lower],
    210,
    `${plot.name} by step`,
  );
  if (plot.better === "lower") lower = lower.map(([step]) => [step, range[0]]);
  if (plot.better === "higher") upper = upper.map(([step]) => [step, range[1]]);
  shape("polygon", "band", [...upper, ...lower.reverse()]);
  shape("polyline", "line baseline", plot.baseline);
  shape("polyline", "line", actual);
  const upright = (kind, step) =>
    shape(
      "polyline",
      kind,
      range.map((value) => [step, value]),
    );
  if (typeof plot.first_outside === "number") upright("first", plot.first_outside);
  for (const point of plot.actual) {
    if (point[0] === plot.worst_step) dot("worst", clipped(point), 5, `the worst point, ${figure(point[1])}`);
    else if (plot.actual.length <= 60) dot("dot", clipped(point), 2.5, figure(point[1]));
  }

  const beyond = plot.actual.find(
    ([step, value]) => step === plot.worst_step && (value < low || value > high),
  );
  if (beyond) {
    const place = { x: WIDTH - MARGIN.right - 12, y: beyond[1] > high ? 16 : 180, "text-anchor": "end" };
    node.append(svg("text", place, `off the chart: ${label(beyond[1])} at step ${beyond[0]}`));
  }

  const expected = new Map(plot.baseline);
  let [at, cursor] = [
    plot.actual.findIndex(([step]) => step === (plot.first_outside ?? plot.worst_step)),
    null,
  ];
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
    const distances = plot.actual.map(([step]) =>
      Math.abs(x(step) - ((event.clientX - box.left) * WIDTH) / box.width),
    );
    read(distances.indexOf(Math.min(...distances)));
  }
  const onkeydown = (event) => read(at + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0));
  read(at);
  return fill(node, { tabindex: 0, onpointermove, onkeydown }, []);
}

// The baseline's range, with as much again on each side.
function nearBaseline(plot) {
  const values = plot.baseline.map(([, value]) => value);
  const margin = plot.tolerance * (plot.relative ? Math.max(...values.map(Math.abs)) : 1);
  return extent([Math.min(...values) - margin, Math.max(...values) + margin], 1);
}

function curveViews(plot) {
  const [low, high] = plot.baseline.length ? nearBaseline(plot) : [-Infinity, Infinity];
  const explodes = plot.actual.some(([, value]) => value < low || value > high);
  const [key, holder, readout] = [
    `near ${plot.source} ${plot.suite} ${plot.name}`,
    h("div"),
    h("output.faint"),
  ];
  const button = h("button.tab", { onclick: () => show(!unfolded.get(key)) }, "near the baseline");
  function show(isNear) {
    unfolded.set(key, isNear);
    button.setAttribute("aria-pressed", isNear);
    holder.replaceChildren(curveChart(plot, isNear, readout));
  }
  show(unfolded.get(key) ?? explodes);
  const first =
    typeof plot.first_outside === "number"
      ? ` Red line: step ${plot.first_outside}, the first outside it.`
      : "";
  return [
    h("div.chips.readout", readout, explodes && button),
    holder,
    h(
      "small",
      `Solid: this run. Dashed: the baseline. Shaded: the tolerance.${first} Ring: the worst point.`,
    ),
  ];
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
  const { node, shape, dot } = chart([...points, ...floor], plot.actual ? 100 : 210, title, labels);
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
      h("h3", `${plot.suite}: ${plot.name}`),
      chip("skipped", plot.source),
      plot.message && chip(tone, tone),
    ),
    h("p", plot.message),
    (plot.actual?.length || plot.baseline?.length) && curveViews(plot),
    plot.trend.length > 1 && trendChart(plot),
  );
}

function curvesSection() {
  const plots = data.plots
    .filter((plot) => (plot.message || plot.trend.length > 1) && inScope(plot.source, plot.suite))
    .filter((plot) => hasWords("curve", plot.source, plot.suite, plot.name))
    .sort((a, b) => a.ok - b.ok);
  const cards = h("div.pair");
  return plots.length ? ["", paged("plots", h("div", cards), plots, 6, plotCard, cards)] : null;
}

additions.sections.push(["curves", "Curves", curvesSection]);
