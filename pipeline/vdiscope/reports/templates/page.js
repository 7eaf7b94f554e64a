// Users' text enters the page only through textContent, so it stays text.
const FIRST_ROWS = 30;

function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

function sortKey(cell) {
  const text = cell.textContent.trim();
  if (text === "-") return null;
  if (cell.dataset.time) return Number(cell.dataset.time);
  return cell.className === "n" ? Number(text.replaceAll(",", "")) : text;
}

function makeSortable(table, sorted) {
  const collator = new Intl.Collator("en", { numeric: true });
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const falling = heading.ariaSort ? heading.ariaSort === "ascending" : heading.className === "n";
    headings.forEach((each) => { each.ariaSort = null; });
    heading.ariaSort = falling ? "descending" : "ascending";
    const keyed = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[column]), row]);
    keyed.sort(([a], [b]) => {
      // What is unknown goes last either way.
      if (a === null || b === null) return (a === null) - (b === null);
      return (typeof a === "number" ? a - b : collator.compare(a, b)) * (falling ? -1 : 1);
    });
    table.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
    sorted();
  }));
}

function makeSearchable(box, rows) {
  const search = Object.assign(element("input", ""), { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const none = element("p", "note");
  const more = element("button", "more");
  let most = FIRST_ROWS;
  const show = () => {
    const wanted = search.value.trim().toLowerCase();
    let matches = 0;
    for (const row of [...rows]) {
      const found = !wanted || [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
      row.hidden = !found || ++matches > most;
    }
    more.textContent = matches > most ? `${most} of ${matches.toLocaleString("en")} rows are shown. Show all` : "";
    more.hidden = matches <= most;
    none.textContent = matches ? "" : "No row matches.";
  };
  search.addEventListener("input", show);
  more.addEventListener("click", () => { most = Infinity; show(); });
  box.prepend(search);
  box.querySelector(".scroll").after(more, none);
  show();
  return show;
}

for (const box of document.querySelectorAll(".table")) {
  const table = box.querySelector("table"), rows = table.tBodies[0].rows;
  makeSortable(table, rows.length > FIRST_ROWS || box.id === "machines" ? makeSearchable(box, rows) : () => {});
}

function tipOf(target) {
  if (!target.matches(".cells > *")) return target.matches("figure svg [aria-label]") && target.getAttribute("aria-label");
  const step = target.closest(".heat").dataset.steps.split("|")[[...target.parentNode.children].indexOf(target)];
  const cpu = target.dataset.cpu ? `CPU ${target.dataset.cpu}%` : "No CPU data";
  const finding = target.matches(".critical, .warning") ? ` · A ${target.className} finding` : "";
  return `${target.parentNode.previousElementSibling.textContent} · ${step} · ${cpu}${finding}`;
}

document.addEventListener("pointerover", ({ target, clientX, clientY }) => {
  const tip = document.getElementById("tip"), text = tipOf(target);
  tip.togglePopover(false);
  if (!text) return;
  tip.textContent = text.replaceAll(" · ", "\n");
  tip.togglePopover(true);
  tip.style.left = `${Math.max(4, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(4, clientY - tip.offsetHeight - 12)}px`;
});
