// The page's controls. Each changes the view in the address, and then renders the page again.
"use strict";

const EXPORTS = {
  md: { title: "Markdown tables", file: "results.md",
    about: "Methods × shots for each data set, and then each problem in detail. The filter doesn't apply." },
  tex: { title: "LaTeX tables", file: "results.tex",
    about: "Methods × shots for each data set, and then each problem in detail. The filter doesn't apply. They need the booktabs package." },
  csv: { title: "summary.csv", file: "summary.csv",
    about: "One row for each setting of every problem, whatever the filter: its config keys, its status, its validation and test scores as means over seeds, and its run folders. Accuracy is from 0 to 1." },
};

// The problem goes into the address with every change, so that it stays when another problem becomes the first.
function change(changes, options) {
  writeView({ problem: readView().problem ?? current?.id, ...currentPlace(), ...changes }, options);
  render();
}

function openText({ title, about, text, file }) {
  one("#text-title").textContent = title;
  one("#text-about").textContent = about;
  Object.assign(one("#text-dialog textarea"), { value: text, wrap: file ? "off" : "soft" });
  one("#copy").textContent = "Copy";
  URL.revokeObjectURL(one("#save").href);
  Object.assign(one("#save"), { hidden: !file, download: file, href: URL.createObjectURL(new Blob([text])) });
  one("#text-dialog").showModal();
}

// A whole filter is one step for Back, however many keys it took to type.
let isTyping = false;
on("input", "#filter", ({ value }) => {
  // Whoever filters to some settings wants to see them, so ticks that would hide them all are forgotten.
  findCurrent({ ...readView(), filter: value });
  const hidden = current && !current.series.some((series) => series.shown) ? [current, ...current.series].filter((each) => each.matches) : [];
  change({ filter: value, ...withTicks(hidden.map(({ id }) => id)) }, { replace: isTyping });
  isTyping = true;
});
for (const end of ["change", "popstate"]) addEventListener(end, () => { isTyping = false; });
on("submit", "#controls", (_, event) => event.preventDefault());
on("change", "[type=radio], select", ({ name, value }) => change({ [name]: value }));
on("change", "[name=log]", ({ checked }) => change({ log: checked ? "on" : "" }));
on("change", "#legend input", ({ value, checked }) => change(withTicks([value], { [checked ? "on" : "off"]: [value] })));
on("click", "[data-show]", ({ dataset }) => current && change(withOnlyTicks(current, { [dataset.show]: [current.id] })));
on("click", ".more button", ({ name, value }) => change({ [name]: value }));
on("click", "th[tabindex]", (heading) => change(nextSort(heading)));
on("keydown", "th[tabindex]", (heading, { key }) => key === "Enter" && change(nextSort(heading)));

function goTo(changes) {
  change(changes);
  scrollToPlace(changes);
  one(`#${changes.section} h2`).focus({ preventScroll: true });
}

on("click", "[data-section]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return; // the browser opens the link's address elsewhere
  event.preventDefault();
  goTo(changesOfLink(link));
});

on("pointerdown", "#parallel .track", (track, event) => event.button === 0 && startBrush(track, event, searched, byId, change));
on("click", "#clear-brushes", () => change(Object.fromEntries(searched.search.axes.map(({ key }) => [`brush.${key}`, ""]))));
on("click", "#tick-brushed", () => {
  const ticks = { off: [current.id], on: brushedLines(searched, byId).map((line) => line.series) };
  goTo({ ...withOnlyTicks(current, ticks), section: "curves", past: "" });
});

on("click", ".enlarge", (button) => change({ figure: button.closest("figure").dataset.key }));
one("#figure-dialog").addEventListener("close", ({ target }) => target.open || writeView({ figure: "" }));
on("click", "[data-export]", async ({ dataset: { export: kind } }) => {
  // A live page asks its server, which so needn't write the exports for every update.
  const ask = () => fetch(kind + location.search).then((answer) => (answer.ok ? answer.text() : undefined), () => undefined);
  const text = parts[`export ${kind}`] ?? await ask();
  openText(text === undefined ? { title: "Not connected", about: "The tables come from meta-report --serve, which doesn't answer.", text: "" } : { ...EXPORTS[kind], text });
});
on("click", "[data-command]", ({ dataset: { title, command } }) => openText({
  title: `Run again: ${title}`, text: command,
  about: "There is one line for each seed, and each writes a new run folder. Start it where the original command was started.",
}));
on("click", "#copy", (button) => {
  one("#text-dialog textarea").select();
  // The clipboard API is missing on pages served over plain HTTP, as from a cluster.
  if (document.execCommand("copy")) button.textContent = "Copied";
});

let placeTimer;
addEventListener("scroll", () => {
  clearTimeout(placeTimer);
  placeTimer = setTimeout(() => writeView(currentPlace(), { replace: true }), 200);
}, { passive: true });

function arrive() {
  render();
  scrollToPlace(readView());
}

history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
linkParts();
arrive();

let drawnWidth = one("main").clientWidth;
new ResizeObserver(() => {
  if (one("main").clientWidth !== drawnWidth) requestAnimationFrame(render);
  drawnWidth = one("main").clientWidth;
}).observe(one("main"));
