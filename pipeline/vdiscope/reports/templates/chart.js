// A chart over time that can be read and zoomed, by pointer or keyboard.
// It has a title, a unit, guides, and series whose points are {x, y}, with `other` for the far edge of a band.
let drawn = [];

function clearCharts() {
  drawn.forEach((view) => view.finalize());
  drawn = [];
}

// The points in range, and one beyond each end, so that lines run to the edge.
function inRange(points, { from, to }) {
  const first = points.findIndex(({ x }) => x >= from), after = points.findIndex(({ x }) => x > to);
  return first < 0 ? points.slice(-1) : points.slice(Math.max(0, first - 1), after < 0 ? undefined : after + 1);
}

// Breaks the line where points are further apart than `gap` says.
function withGaps(points, gap) {
  return points.flatMap((point, index) => (
    index && point.x - points[index - 1].x > gap(point, points[index - 1]) ? [{ x: point.x, y: null }, point] : [point]));
}

function usualGap(points) {
  const gaps = points.slice(1).map(({ x }, index) => x - points[index].x).filter(Boolean).sort((a, b) => a - b);
  return 3 * (gaps[gaps.length >> 1] ?? Infinity);
}

function worstText({ unit, low, series }, range) {
  const pick = low ? Math.min : Math.max, reading = (point) => pick(point.y, point.other ?? point.y);
  const seen = series.flatMap(({ points }) => points).filter(({ x, y, step }) => y !== null && x + (step || 0.001) > range.from && x <= range.to);
  if (!seen.length) return "No data in this time.";
  const worst = seen.reduce((a, b) => (pick(reading(a), reading(b)) === reading(a) ? a : b));
  const when = worst.other !== undefined ? `in the ${stepText(worst.step)} from` : "on";
  return `${low ? "Lowest" : "Highest"} ${quantity(reading(worst), unit)}, ${when} ${timeText(worst.x)}`;
}

function specification(chart, range, width) {
  const points = chart.series.flatMap(({ points: all, style = "line" }, series) => (
    inRange(all, range).map((point) => ({ ...point, style, series, line: series }))));
  const values = [0, ...chart.guides.map(({ value }) => value), ...points.flatMap(({ y, other }) => [y ?? 0, other ?? 0])];
  const top = values.reduce((a, b) => Math.max(a, b)), bottom = values.reduce((a, b) => Math.min(a, b));
  const rows = {
    frame: [{ width, x: [range.from, range.to], y: [bottom, top * 1.06 || 1], unit: chart.unit, ticked: true }],
    points,
    guides: chart.guides.map((guide) => ({ ...guide })),
    names: chart.series.flatMap(({ name }, series) => (name ? [{ label: name, series }] : [])),
    spans: (chart.spans ?? []).filter(({ start, end }) => end >= range.from && start <= range.to).map((span) => ({ ...span })),
    markers: (chart.markers ?? []).filter(({ value }) => value >= range.from && value <= range.to).map((marker, row) => ({ ...marker, row })),
    ticks: ticks(range.from, range.to, width / 80),
  };
  const filled = JSON.parse(document.getElementById("chart").textContent);
  for (const table of filled.data) if (table.name in rows) table.values = rows[table.name];
  return { ...filled, width };
}

function chartFigure(chart, range) {
  const box = Object.assign(element("div", "chart"), { tabIndex: 0, role: "group", ariaLabel: `${chart.title}. The arrow keys read it, and + and - zoom.` });
  const readout = Object.assign(element("p", "note readout", chart.summary ?? worstText(chart, range)), { role: "status" });
  const figure = element("figure", "", element("h3", "", chart.title), readout, box, element("figcaption", "", chart.caption ?? ""));
  // Its width is known only once it is on the page.
  figure.draw = async () => {
    // `ast` makes Vega interpret its expressions, since the page forbids making code from text.
    const { view } = await window.vegaEmbed(box, specification(chart, range, box.clientWidth), { mode: "vega", renderer: "svg", ast: true, actions: false, tooltip: false, defaultStyle: false });
    drawn.push(view);
    interact(chart, range, view, box, readout);
  };
  return figure;
}

function interact(chart, range, view, box, readout) {
  const summary = readout.textContent;
  const known = chart.series.map(({ points }) => points.filter(({ x, y }) => y !== null && x >= range.from && x <= range.to));
  const times = [...new Set(known.flat().map(({ x }) => x))].sort((a, b) => a - b);
  let cursor = -1, pressed = null;
  const timeAt = ({ clientX }) => {
    const left = box.querySelector("svg").getBoundingClientRect().left + view.origin()[0] + view.padding().left;
    return Math.max(range.from, Math.min(range.to, view.scale("x").invert(clientX - left)));
  };
  const read = (index) => {
    cursor = index;
    const readings = known.flatMap((points, series) => points.filter(({ x }) => x === times[index]).slice(0, 1).map(({ y, other }) => {
      const name = chart.series[series].name, more = other === undefined || other === y ? "" : ` (${chart.other} ${quantity(other, chart.unit)})`;
      return `${name ? `${name} ` : ""}${quantity(y, chart.unit)}${more}`;
    }));
    readout.textContent = readings.length ? `${timeText(times[index])}: ${readings.join(", ")}` : summary;
    view.signal("reading", times[index] ?? null).runAsync();
  };
  const point = (event) => {
    const time = timeAt(event);
    if (pressed) view.signal("brush", [pressed.time, time]);
    read(times.reduce((best, each, index) => (Math.abs(each - time) < Math.abs(times[best] - time) ? index : best), 0));
  };
  const release = () => {
    pressed = null;
    view.signal("brush", null).runAsync();
  };
  box.onpointermove = point;
  box.onpointerleave = ({ pointerType }) => pointerType === "touch" || read(-1);
  box.onblur = () => read(-1);
  box.onpointercancel = release;
  box.onpointerdown = (event) => {
    pressed = { time: timeAt(event), x: event.clientX };
    box.setPointerCapture(event.pointerId);
    point(event);
  };
  box.onpointerup = (event) => {
    const ends = pressed && Math.abs(event.clientX - pressed.x) > 8 && [pressed.time, timeAt(event)].sort((a, b) => a - b);
    release();
    if (ends) zoomTo(range, ...ends);
  };
  box.onkeydown = (event) => {
    const moves = { ArrowLeft: Math.max(0, cursor - 1), ArrowRight: Math.min(times.length - 1, cursor + 1), Home: 0, End: times.length - 1 };
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey || !(factor || event.key in moves)) return;
    event.preventDefault();
    if (factor) zoomBy(range, factor, times[cursor]);
    else read(moves[event.key]);
  };
}

// A range is {from, to} within its limits {first, last}, and no shorter than `least`.
function rangeOf(parameters, first, last, least) {
  const [from, to] = ["from", "to"].map((name) => Number(parameters.get(name) ?? NaN));
  const asked = Math.max(first, from) < Math.min(last, to) && { from: Math.max(first, from), to: Math.min(last, to) };
  return { first, last, least, ...(asked || { from: first, to: last }) };
}

function zoomTo(range, from, to) {
  const length = Math.min(range.last - range.first, Math.max(range.least, to - from));
  const start = Math.max(range.first, Math.min(range.last - length, (from + to - length) / 2));
  const unit = range.least >= 60 ? 60 : 1, parameters = new URLSearchParams(location.hash.slice(1));
  parameters.set("from", Math.floor(start / unit) * unit);
  parameters.set("to", Math.ceil((start + length) / unit) * unit);
  location.hash = parameters;
}

function zoomBy(range, factor, middle = (range.from + range.to) / 2) {
  const half = ((range.to - range.from) * factor) / 2;
  zoomTo(range, middle - half, middle + half);
}

function zoomBar(range) {
  const { from, to, first, last, least } = range, half = (to - from) / 2, part = from > first || to < last;
  const button = (text, possible, action) => Object.assign(element("button", "", text), { ariaDisabled: !possible, onclick: possible ? action : null });
  return element(
    "div", "zoom", element("b", "", spanText(from, to)),
    button("Earlier", from > first, () => zoomTo(range, from - half, to - half)),
    button("Later", to < last, () => zoomTo(range, from + half, to + half)),
    button("Zoom in", to - from > least, () => zoomBy(range, 0.5)),
    button("Zoom out", part, () => zoomBy(range, 2)),
    button("All", part, () => zoomTo(range, first, last)),
  );
}
