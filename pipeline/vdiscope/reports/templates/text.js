// The page's data, and its numbers and times as people read them. Times are Unix times in seconds.
const data = JSON.parse(document.getElementById("data").textContent);
const ROUND_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
  .concat([1, 2, 7, 14, 28, 91, 364].map((days) => days * 86400));

// Gives a function that reads one line of the packed text, which is unpacked when it is first needed.
function packed(text) {
  let lines;
  const unpack = async () => {
    const binary = atob(text), bytes = new Uint8Array(binary.length);
    for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
    return (await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text()).split("\n");
  };
  return async (line) => JSON.parse((await (lines ??= unpack()))[line]);
}

function numberText(value) {
  if (value === null) return "-";
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-5)) return value.toExponential(2);
  for (const [letter, scale] of [["T", 1e12], ["G", 1e9], ["M", 1e6]]) {
    if (size >= scale) return `${Number((value / scale).toPrecision(4))} ${letter}`;
  }
  return value.toLocaleString("en", size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

function quantity(value, unit) {
  return numberText(value) + (!unit || unit.startsWith("%") ? "" : " ") + unit;
}

const clock = new Intl.DateTimeFormat("en-US", {
  timeZone: data.zone, hourCycle: "h23", weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit",
});

function wallClock(time) {
  const parts = Object.fromEntries(clock.formatToParts(time * 1000).map(({ type, value }) => [type, value]));
  return { ...parts, date: `${parts.day} ${parts.month}`, sinceMidnight: parts.hour * 3600 + parts.minute * 60 + Number(parts.second) };
}

function hourText({ hour, minute, second }, seconds = second !== "00") {
  return `${hour}:${minute}${seconds ? `:${second}` : ""}`;
}

function timeText(time) {
  const wall = wallClock(time);
  return `${wall.weekday} ${wall.date}, ${hourText(wall)}`;
}

function spanText(from, to) {
  const sameDay = to - from < 86400 && wallClock(from).date === wallClock(to).date;
  return `${timeText(from)} to ${sameDay ? hourText(wallClock(to)) : timeText(to)}`;
}

function stepText(seconds) {
  const [length, one, unit] = [[86400, "day", "days"], [3600, "hour", "h"], [60, "minute", "min"], [1, "second", "s"]].find(([each]) => seconds >= each);
  return seconds === length ? one : `${seconds / length} ${unit}`;
}

// Round times on the site's clock. Each is rounded afresh, so midnight stays midnight when the clocks change.
function ticks(from, to, most) {
  const step = ROUND_STEPS.find((each) => (to - from) / each <= most) ?? Math.ceil((to - from) / most / 86400) * 86400;
  const within = Math.min(step, 86400), found = [];
  const rounded = (time) => {
    const past = wallClock(time).sinceMidnight % within;
    return time - past + (past > within / 2 ? within : 0);
  };
  for (let time = rounded(Math.floor(from)); time <= to; time = Math.max(time + 1, rounded(time + step))) {
    const wall = wallClock(time);
    if (time >= from) found.push({ x: time, label: wall.sinceMidnight ? hourText(wall, step < 60) : wall.date });
  }
  return found;
}

function link(className, text, parameters) {
  return Object.assign(element("a", className, text), { href: `#${new URLSearchParams(parameters)}` });
}

function simpleTable(label, headings, rows, isNumber) {
  const cells = (tag, row) => element("tr", "", ...row.map((cell, column) => element(tag, isNumber(column) ? "n" : "", cell)));
  const table = element("table", "", element("thead", "", cells("th", headings)), element("tbody", "", ...rows.map((row) => cells("td", row))));
  return Object.assign(element("div", "scroll", table), { tabIndex: 0, role: "group", ariaLabel: label });
}
