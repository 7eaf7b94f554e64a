// Every counter: the list by object, its search, and one counter's view.
const FIRST_COUNTERS = 50, MOST_OPENED = 200;
const readTrace = data.counters && packed(data.counters.traces);
const counters = (data.counters?.rows ?? []).map((row, place) => {
  const [host, object, instance, name] = row.slice(0, 4).map((index) => data.counters.names[index]);
  const [samples, min, mean, p95, max, trend] = row.slice(4), [minAt, maxAt] = row.slice(10, 12).map((each) => data.counters.first + each);
  const path = `${object}${instance ? `(${instance})` : ""}\\${name}`;
  return { place, host, object, instance, name, path, samples, min, mean, p95, max, trend, minAt, maxAt, step: row[12], words: `${host} ${path}`.toLowerCase() };
});
const severalHosts = counters.some(({ host }) => host !== counters[0].host);
const STATISTICS = { min: "Min", mean: "Mean", p95: "95th pct", max: "Max", trend: "Trend an hour" };

async function counterPoints({ place, step }) {
  const { ms, high, low } = await readTrace(place);
  let since = 0;
  return ms.map((gap, index) => ({ x: data.counters.first + (since += gap) / 1000, y: high[index], other: low?.[index], step }));
}

async function counterChart(counter) {
  const points = await counterPoints(counter), gap = usualGap(points), guides = data.counters.guides[counter.place] ?? [];
  return {
    title: counter.path, unit: "", guides, other: "lowest", series: [{ points: withGaps(points, () => gap) }],
    summary: `Highest ${numberText(counter.max)} on ${timeText(counter.maxAt)}. Lowest ${numberText(counter.min)} on ${timeText(counter.minAt)}.`,
    caption: counter.step ? `The highest in each ${stepText(counter.step)}, shaded down to the lowest.` : "Every sample.",
  };
}

function sparkline(counter) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const box = make("svg"), line = box.appendChild(make("polyline"));
  box.setAttribute("viewBox", "0 0 90 18");
  box.ariaHidden = true;
  counterPoints(counter).then((points) => {
    const first = points[0].x, length = points.at(-1).x - first || 1;
    const bottom = Math.min(0, counter.min), height = Math.max(0, counter.max) - bottom || 1;
    const place = (x, y) => `${((90 * (x - first)) / length).toFixed(1)},${(17 - (16 * (y - bottom)) / height).toFixed(1)}`;
    // A band goes out along its top and back along its bottom. The first point stands twice, so that a lone one shows.
    const back = counter.step ? points.toReversed().map(({ x, other }) => place(x, other)) : [];
    line.setAttribute("points", [...[points[0], ...points].map(({ x, y }) => place(x, y)), ...back].join(" "));
    box.classList.toggle("band", counter.step > 0);
  });
  return box;
}

function counterTable(object, members) {
  const holder = element("div", "table");
  let most = FIRST_COUNTERS, order = null;
  const show = () => {
    const sorted = order ? members.toSorted((a, b) => (b[order] ?? -Infinity) - (a[order] ?? -Infinity) || 0) : members;
    const rows = sorted.slice(0, most).map((each) => [
      link("", [severalHosts && each.host, each.instance, each.name].filter(Boolean).join(" · "), { counter: each.path, on: each.host }),
      sparkline(each), ...Object.keys(STATISTICS).map((name) => numberText(each[name])), each.min < each.max ? timeText(each.maxAt) : "-",
    ]);
    const sorters = Object.entries(STATISTICS).map(([name, heading]) => Object.assign(element("button", name, heading), {
      onclick: () => { order = order === name ? null : name; show(); holder.querySelector(`button.${name}`).focus(); },
    }));
    const more = Object.assign(element("button", "more", `${most} of ${numberText(members.length)} are shown. Show more`), {
      hidden: members.length <= most,
      onclick: () => { const seen = most; most *= 4; show(); holder.querySelectorAll("td a")[seen].focus(); },
    });
    holder.replaceChildren(simpleTable(object, ["Counter", "Chart", ...sorters, "Highest on"], rows, (column) => column > 1 && column < 7), more);
    if (order) holder.querySelector(`button.${order}`).parentNode.ariaSort = "descending";
  };
  show();
  return holder;
}

function listCounters(search) {
  const wanted = search.toLowerCase().split(/\s+/), section = document.getElementById("counters");
  const found = counters.filter(({ words }) => wanted.every((word) => words.includes(word)));
  const objects = [...Map.groupBy(found, ({ object }) => object)];
  const noun = (count, name) => `${numberText(count)} ${name}${count === 1 ? "" : "s"}`;
  section.querySelector("[role=status]").textContent = `${noun(found.length, "counter")} in ${noun(objects.length, "object")}`;
  section.querySelector(".objects").replaceChildren(...objects.map(([object, members]) => {
    const details = element("details", "", element("summary", "", `${object} (${numberText(members.length)})`));
    const fill = () => details.open && details.childElementCount === 1 && details.append(counterTable(object, members));
    details.ontoggle = fill;
    details.open = found.length <= MOST_OPENED || (search !== "" && objects.length <= 3);
    fill();
    return details;
  }));
}

async function counterView(parameters) {
  const counter = counters.find(({ path, host }) => path === parameters.get("counter") && host === parameters.get("on"));
  if (!counter) return null;
  const chart = await counterChart(counter), { points } = chart.series[0];
  const range = rangeOf(parameters, Math.floor(points[0].x), Math.max(Math.ceil(points.at(-1).x + counter.step), Math.floor(points[0].x) + 1), 2);
  const figures = [numberText(counter.samples), ...Object.keys(STATISTICS).map((name) => numberText(counter[name]))];
  const zoomed = range.from > range.first || range.to < range.last;
  return [counter.path, [
    element("p", "period", counter.host),
    simpleTable("Statistics", ["Samples", ...Object.values(STATISTICS)], [figures], (column) => column > 0),
    zoomBar(range),
    chartFigure({ ...chart, title: counter.name, summary: zoomed ? undefined : chart.summary }, range),
  ]];
}
