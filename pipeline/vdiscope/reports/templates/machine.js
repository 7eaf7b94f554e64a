// One machine's view: its findings, its figures over time, and its processes and people.
const readMachine = packed(data.views), readEvidence = packed(data.evidence);
// A log taken this seldom still has a line.
const LONGEST_GAP = 900;
// A capture up to this long is also drawn sample by sample.
const SHORT_CAPTURE = 7200;

function overlap(a, from, to) {
  return Math.min(a.end, to) - Math.max(a.start, from);
}

// The window that fits the range best: one around a finding, if it covers a fair part, or else the whole period.
function windowFor([whole, ...closer], { from, to }) {
  const fit = (each) => overlap(each, from, to) / (Math.max(each.end, to) - Math.min(each.start, from));
  const near = closer.filter((each) => overlap(each, from, to) >= (to - from) / 3);
  return near.toSorted((a, b) => fit(b) - fit(a))[0] ?? whole;
}

function figurePoints(window, name) {
  const { steps = [], means, worst } = window.traces[name] ?? {};
  return steps.map((number, index) => ({ x: window.start + number * window.step, y: means[index], other: worst?.[index], step: window.step }));
}

function figureChart(machine, figure, window) {
  const coarse = window === machine.windows[0] ? [] : figurePoints(machine.windows[0], figure.name);
  const points = [
    ...coarse.filter(({ x, step }) => x + step <= window.start), ...figurePoints(window, figure.name), ...coarse.filter(({ x }) => x >= window.end),
  ];
  const worst = figure.low_is_bad ? "lowest" : "highest";
  return {
    title: figure.title, unit: figure.unit, low: figure.low_is_bad, other: `${worst} minute`,
    series: [{ points: withGaps(points, (a, b) => Math.max(LONGEST_GAP, a.step === b.step ? a.step : 2 * Math.max(a.step, b.step))) }],
    guides: [...figure.guides, ...(machine.guides[figure.name] ?? [])],
    caption: window.step > 60 ? `The mean of each ${stepText(window.step)}, shaded to its ${worst} minute.` : "",
  };
}

function saysLittle({ windows: [{ traces }] }, name) {
  return (name === "mem_available_gb" && "mem_used_gb" in traces) || (name === "mem_balloon_gb" && !traces[name].means.some(Boolean));
}

async function machineCharts(machine, range, window) {
  const findings = machine.findings.filter((each) => overlap(each, range.from, range.to) >= 0);
  // Findings come with the causes first, and so do their charts.
  const troubled = findings.map(({ figure }) => figure), rank = ({ name }) => [...troubled, name].indexOf(name);
  const figures = data.figures
    .filter(({ name, main }) => name in window.traces && (troubled.includes(name) || (main && !saysLittle(machine, name))))
    .toSorted((a, b) => rank(a) - rank(b))
    .map((figure) => figureChart(machine, figure, window));
  // What no figure of the machine shows, such as a logon or one slow disk, is in the chart of the incident's card.
  const evidence = await readEvidence(0), zoomed = range.to - range.from < range.last - range.first;
  const shown = findings.filter(({ figure, part, card, title }) => (!figure || part) && evidence[card]?.title === title);
  const others = [...new Set(zoomed || window.step <= 60 ? shown.map(({ card }) => evidence[card]) : [])].map((plot) => ({
    ...plot, series: plot.series.map((each) => ({ ...each, points: each.points.map(([x, y]) => ({ x, y })) })),
  }));
  const leading = range.last - range.first > SHORT_CAPTURE ? [] : (data.counters?.leading ?? []).map((place) => counters[place]);
  const sampled = await Promise.all(leading.filter(({ host }) => host === machine.name).slice(0, 6).map(counterChart));
  // Findings of one level that overlap would shade the chart darker and darker.
  const spans = ["warning", "critical"].flatMap((level) => findings.filter((each) => each.level === level).toSorted((a, b) => a.start - b.start)
    .reduce((joined, { start, end }) => {
      if (joined.at(-1)?.end >= start) joined.at(-1).end = Math.max(joined.at(-1).end, end);
      else joined.push({ start, end, level });
      return joined;
    }, []));
  return [...others, ...sampled, ...figures].map((chart) => chartFigure({ ...chart, spans, markers: machine.changes }, range));
}

async function machineView(parameters) {
  const place = data.machines.indexOf(parameters.get("machine"));
  if (place < 0) return null;
  const machine = await readMachine(place), [whole] = machine.windows;
  const range = rangeOf(parameters, whole.start, whole.end, whole.end - whole.start > SHORT_CAPTURE ? 300 : 5);
  const window = windowFor(machine.windows, range);
  const line = (label, parts) => (parts.length ? [element("p", "", label, ...parts)] : []);
  const sameTime = parameters.has("from") ? { from: range.from, to: range.to } : {};
  const links = (names) => names.filter((name) => data.machines.includes(name)).flatMap((name) => [link("host", name, { machine: name, ...sameTime }), " "]);
  const findings = machine.findings.filter((each) => overlap(each, range.from, range.to) >= 0).map((each) => element(
    "p", "", Object.assign(element("a", `finding ${each.level}`, `${each.title}${each.part ? ` (${each.part})` : ""}: ${spanText(each.start, each.end)}`), { href: each.link })));
  const listings = window.listings.flatMap(({ title, headings, rows }) => [
    element("h3", "", `${title} `, element("span", "note", spanText(window.start, window.end))),
    simpleTable(title, headings, rows, (column) => !["VM", "Process", "User", "Peak at"].includes(headings[column])),
  ]);
  const charts = await machineCharts(machine, range, window);
  const own = counters.some(({ words }) => words.includes(machine.name.toLowerCase()));
  return [machine.name, [
    element("p", "period", machine.about),
    ...line("Runs on", links([machine.parent])),
    ...line("Its VMs:", links(machine.guests)),
    ...line("Cost: ", machine.cost.length ? [machine.cost.join(", ")] : []),
    ...line("", own ? [link("", "Its counters", { counters: machine.name })] : []),
    zoomBar(range),
    ...findings.slice(0, 6),
    ...(findings.length > 6 ? [element("details", "", element("summary", "", `${findings.length - 6} more findings`), ...findings.slice(6))] : []),
    element("div", "plots", ...charts.slice(0, 2)),
    element("p", "note", "Drag across a chart to zoom. Findings are shaded."),
    ...listings,
    element("div", "plots", ...charts.slice(2)),
  ]];
}
