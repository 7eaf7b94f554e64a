// The address's fragment says what is shown, so each view has a link, and Back and Forward work.
const dialog = document.getElementById("view"), body = document.getElementById("view-body");
const searches = { machines: document.querySelector("#machines input"), counters: document.querySelector("#counters input") };
const reportTitle = document.title;
let showing = 0, listed = null;

function search(name, text) {
  searches[name].value = text;
  if (name === "machines") searches.machines.dispatchEvent(new Event("input"));
  else if (text !== listed) listCounters(listed = text);
}

async function show() {
  const parameters = new URLSearchParams(location.hash.slice(1)), turn = ++showing;
  const view = parameters.has("machine") ? await machineView(parameters) : await counterView(parameters);
  if (turn !== showing) return;
  clearCharts();
  document.title = view ? view[0] : reportTitle;
  if (!view) {
    const returning = dialog.open;
    dialog.close();
    for (const [name, input] of Object.entries(searches).filter(([, each]) => each)) {
      const text = parameters.get(name), changed = text !== input.value;
      if (text !== null || !returning) search(name, text ?? "");
      if (text !== null && changed) input.closest("section").scrollIntoView();
    }
    return;
  }
  // A zoom draws everything anew, and the keyboard and the scroll keep their place.
  const heading = document.getElementById("view-name"), same = dialog.open && heading.textContent === view[0];
  const stops = () => [...body.querySelectorAll(".zoom button, .chart")];
  const focused = stops().indexOf(document.activeElement), scrolled = dialog.scrollTop;
  body.style.minHeight = same ? `${body.offsetHeight}px` : "";
  heading.textContent = view[0];
  body.replaceChildren(...view[1]);
  if (!dialog.open) dialog.showModal();
  dialog.ariaBusy = true;
  await Promise.all([...body.querySelectorAll("figure")].map((figure) => figure.draw()));
  dialog.ariaBusy = null;
  dialog.scrollTop = same ? scrolled : 0;
  body.style.minHeight = "";
  ((same && stops()[focused]) || dialog.querySelector("button")).focus({ preventScroll: true });
}

// Closing a view is a step in the history too.
dialog.addEventListener("close", () => {
  if (dialog.open || !/^#(machine|counter)=/.test(location.hash)) return;
  const kept = Object.entries(searches).filter(([, input]) => input?.value).map(([name, input]) => [name, input.value]);
  history.pushState(null, "", `#${new URLSearchParams(kept)}`);
  document.title = reportTitle;
});
for (const [name, input] of Object.entries(searches)) {
  input?.addEventListener("input", ({ isTrusted }) => {
    if (!isTrusted) return;
    history.replaceState(null, "", `#${new URLSearchParams({ [name]: input.value })}`);
    if (name === "counters") search(name, input.value);
  });
}
let width = innerWidth;
addEventListener("resize", () => {
  if (dialog.open && innerWidth !== width) show();
  width = innerWidth;
});
addEventListener("hashchange", show);
if (searches.counters) search("counters", "");
show();
