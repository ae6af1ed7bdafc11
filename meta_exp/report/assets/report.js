// The page's controls. Each changes the view in the address, and render() makes the page agree with the view.
"use strict";

const EXPORTS = {
  md: { title: "Markdown tables", file: "results.md",
    about: "Methods × shots for each data set, and then each problem in detail. The filter doesn't apply." },
  tex: { title: "LaTeX tables", file: "results.tex",
    about: "Methods × shots for each data set, and then each problem in detail. The filter doesn't apply. They need the booktabs package." },
  csv: { title: "summary.csv", file: "summary.csv",
    about: "One row for each setting of every problem, whatever the filter: its config keys, its status, its validation and test scores as means over seeds, and its run folders. Accuracy is from 0 to 1." },
};

let data; // from chart_data.py
let byId; // every problem, entry and series
let current; // the problem that is shown, which is undefined while nothing matches

function readData() {
  data = JSON.parse(one("#data").textContent);
  byId = new Map(data.problems.flatMap((problem) => [problem, ...problem.entries, ...problem.series]).map((each) => [each.id, each]));
}

function render() {
  const view = readView();
  for (const problem of data.problems) applyFilter(problem, view);
  const matching = data.problems.filter((problem) => problem.matches);
  current = matching.find((problem) => problem.id === view.problem) ?? matching[0];

  one("#no-runs").hidden = data.problems.length > 0;
  one("#no-match").hidden = Boolean(current) || !data.problems.length;
  for (const section of all("section:not(#failures)")) showSection(section.id, current);
  showControls(view);
  showRows(byId, current);
  renderLegend();
  if (current) {
    showSection("figures", one("#gallery > :not([hidden])"));
    showSection("transfer", one("#transfer-tables > *"));
    showSection("classes", one("#class-tables > :not([hidden])"));
    showSection("configs", renderConfigs(current.series.filter((series) => series.shown), byId));
    renderCurves(view);
    renderCards(one("#swept-charts"), current.swept, { log: view.log });
    renderShots(view);
    renderPairs(view);
  }
  for (const table of all("[data-sortable]")) sortRows(table, view);
  for (const table of all(".stacked")) nameFields(table);
}

function showSection(id, shown) {
  one(`#${id}`).hidden = one(`nav [data-section="${id}"]`).hidden = !shown;
  return Boolean(shown);
}

// Checks the radio button with this value, or else the first. Returns the value of the one that is checked.
function choose(name, value) {
  const radios = all(`[name=${name}]`);
  const chosen = radios.find((radio) => radio.value === value) ?? radios[0];
  chosen.checked = true;
  return chosen.value;
}

function showControls(view) {
  if (one("#filter").value !== (view.filter ?? "")) one("#filter").value = view.filter ?? "";
  one("[name=log]").checked = Boolean(view.log);
  for (const radio of all("[name=problem]")) {
    radio.checked = radio.value === current?.id;
    radio.parentElement.hidden = !byId.get(radio.value).matches;
  }
  for (const subject of all(".subject")) subject.textContent = current?.title ?? "";
  for (const unit of all(".unit")) unit.textContent = current?.unit ?? "tasks";
  for (const link of all("[data-section]")) link.href = addressWith(changesOfLink(link));
}

const withProblem = (id) => (id === current?.id ? { problem: id } : { problem: id, ...withoutZoom() });
const changesOfLink = ({ dataset: { section, pick } }) => ({ ...(pick && withProblem(pick)), section });

// Controls are replaced only when they have changed, so that a live update takes away neither focus nor an open menu.
function rebuild(parent, description, makeChildren) {
  const text = JSON.stringify(description);
  if (parent.description !== text) parent.replaceChildren(...makeChildren());
  parent.description = text;
}

function lineSample({ colour, dash }) {
  const sample = element("span", {});
  sample.innerHTML = '<svg width="22" height="8"><path d="M0 4H22" stroke-width="2"/></svg>';
  Object.assign(sample.firstChild.style, { stroke: colour, strokeDasharray: dash.join(" ") });
  return sample.firstChild;
}

function renderLegend() {
  const listed = (current?.series ?? []).filter((series) => series.matches);
  const markOf = ({ status, chosen, label }) =>
    ({ failed: ["×", "bad", status], running: ["●", "live", status], pruned: ["✂", "muted", status] })[status] ?? (chosen && label ? ["★", "muted", "chosen"] : ["", "", ""]);
  const row = (series) => {
    const [mark, tone, title] = markOf(series);
    return element("label", { style: `--colour: ${series.colour}` },
      element("input", { type: "checkbox", id: `tick-${series.id}`, value: series.id, ariaLabel: series.name }),
      lineSample(series),
      series.label ? element("code", {}, series.label) : element("span", {}, series.name),
      element("span", { className: `mark ${tone}`, title }, mark));
  };
  // If one method has a heading, all have, or a method would seem to belong to the heading above it.
  const hasHeadings = listed.some((series) => series.label);
  const group = (entry) => {
    const own = listed.filter((series) => series.entry === entry.id);
    return own.length ? [element("div", {}, ...(hasHeadings ? [element("b", {}, entry.name)] : []), ...own.map(row))] : [];
  };
  const description = listed.map((series) => [series.id, series.name, series.colour, series.dash, markOf(series)]);
  rebuild(one("#legend"), description, () => (current?.entries ?? []).flatMap(group));
  for (const box of all("#legend input")) box.checked = byId.get(box.value).shown;
}

// Gives `parent` a card for each title, and returns their charts. A chart's id is its name in the address.
function chartCards(parent, titles) {
  rebuild(parent, titles, () => {
    for (const chart of parent.querySelectorAll(".chart")) Plotly.purge(chart);
    return titles.map((title) => element("div", { className: "card" }, element("h3", {}, title),
      element("div", { className: "chart", id: `${parent.id.split("-")[0]}-${title.replace(/[\s,]+/g, "-")}` })));
  });
  return [...parent.querySelectorAll(".chart")];
}

const NO_CHART = { x: { title: "" }, y: {}, traces: [] };
const inView = (chart = NO_CHART) => ({ ...chart, traces: shownTraces(chart.traces, byId) });
const hasData = (chart) => inView(chart).traces.length > 0;

// Gives `parent` a card for each of the charts that has something to show.
function renderCards(parent, charts, options) {
  const titles = Object.keys(charts).filter((title) => hasData(charts[title]));
  if (parent.matches(".charts")) showSection(parent.closest("section").id, titles.length); // a hidden chart has no width
  chartCards(parent, titles).forEach((element, index) => drawChart(element, inView(charts[titles[index]]), options));
}

function renderCurves(view) {
  const { curves } = current;
  const options = { byTime: choose("x", view.x) === "seconds", log: view.log };
  const split = choose("split", view.split ?? (hasData(curves["inner steps test"]) ? "test" : "val"));
  // An algorithm's own metrics are named train/NAME and val/NAME. Their cards come first, as they set the others' width.
  renderCards(one("#metric-charts"), Object.fromEntries(Object.entries(curves).filter(([name]) => name.includes("/"))), options);
  drawChart(one("#val-chart"), inView(curves.validation), options);
  drawChart(one("#train-chart"), inView(curves[`training ${choose("train", view.train)}`]), options);
  drawChart(one("#adaptation-chart"), inView(curves[`inner steps ${split}`]), options);
}

function renderShots(view) {
  const { chart } = data.shots.find((each) => each.problems.includes(current.id)) ?? {};
  const hasLine = inView(chart).traces.some((trace) => trace.name && trace.x.length > 1);
  renderCards(one("#shots-charts"), hasLine ? { [chart.title]: chart } : {}, { log: view.log });
}

function renderPairs(view) {
  const reference = current.references.find(({ entry }) => entry === view.baseline) ?? current.references[0];
  const pairs = (reference?.pairs ?? []).filter((pair) => byId.get(pair.entry).matches);
  if (!showSection("paired", pairs.length || (reference?.pairs.length && byId.get(reference.entry).matches))) return;
  const select = one("[name=baseline]");
  const options = current.references.map(({ entry }) => [entry, byId.get(entry).name]);
  rebuild(select, options, () => options.map(([value, name]) => element("option", { value }, name)));
  select.value = reference.entry;
  renderPairRows(pairs);
  drawChart(one("#paired-chart"), inView(reference.chart), {});
}

// The problem goes into the address with every change, so that it stays when another problem becomes the first.
function change(changes, options) {
  writeView({ problem: readView().problem ?? current?.id, ...changes }, options);
  render();
}

function scrollToSection() {
  all("section").find((section) => section.id === readView().section)?.scrollIntoView();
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

function enlarge(button) {
  const picture = button.querySelector("img").cloneNode();
  picture.style.setProperty("--aspect", picture.getAttribute("width") / picture.getAttribute("height"));
  one("#figure-title").textContent = button.parentElement.querySelector("figcaption").textContent;
  one("#figure-dialog .scroll").replaceChildren(picture);
  one("#figure-dialog").showModal();
}

// The document listens, so that elements which a live update brings need no listeners of their own.
function on(event, selector, action) {
  document.addEventListener(event, (details) => {
    const target = details.target.closest?.(selector);
    if (target) action(target, details);
  });
}

// A whole filter is one step for Back, however many keys it took to type.
let addressWhileTyping;
on("input", "#filter", ({ value }) => {
  change({ filter: value }, { replace: location.hash === addressWhileTyping });
  addressWhileTyping = location.hash;
});
on("change", "#filter", () => { addressWhileTyping = undefined; });
on("submit", "#controls", (_, event) => event.preventDefault());
on("change", "[name=problem]", ({ value }) => change(withProblem(value)));
on("change", "[name=x]", ({ value }) => change({ x: value, ...withoutZoom((id) => /^(val|train|metric)-/.test(id)) }));
on("change", "[name=train]", ({ value }) => change({ train: value, "zoom.train-chart": "" }));
on("change", "[name=split]", ({ value }) => change({ split: value }));
on("change", "[name=log]", ({ checked }) => change({ log: checked ? "on" : "", ...withoutZoom() }));
on("change", "[name=baseline]", ({ value }) => change({ baseline: value, "zoom.paired-chart": "" }));
on("change", "#legend input", ({ value, checked }) => change(withTicks([value], { [checked ? "on" : "off"]: [value] })));
on("click", "[data-show]", ({ dataset: { show } }) => {
  if (!current) return;
  const chosen = current.series.filter((series) => series.chosen).map((series) => series.id);
  const ticks = { all: { on: [current.id] }, none: { off: [current.id] }, chosen: { off: [current.id], on: chosen } }[show];
  change(withTicks([current.id, ...current.series.map((series) => series.id)], ticks));
});
on("click", "[data-section]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return; // the browser opens the link's address elsewhere
  event.preventDefault();
  change(changesOfLink(link));
  scrollToSection();
});
on("click", "[data-sortable] thead th", (heading) => change(nextSort(heading)));
on("keydown", "[data-sortable] thead th", (heading, { key }) => key === "Enter" && change(nextSort(heading)));
on("click", ".enlarge", enlarge);
on("click", "[data-export]", ({ dataset }) => openText({ ...EXPORTS[dataset.export], text: data.exports[dataset.export] }));
on("click", "[data-command]", ({ dataset: { title, command } }) => openText({
  title: `Run again: ${title}`, text: command,
  about: "There is one line for each seed, and each writes a new run folder. Start it where the original command was started.",
}));
on("click", "#copy", (button) => {
  one("#text-dialog textarea").select();
  // The clipboard API is missing on pages served over plain HTTP, as from a cluster.
  if (document.execCommand("copy")) button.textContent = "Copied";
});

// The browser restores the scroll position of an address that it has shown before. A new one goes to its section.
function arrive() {
  render();
  if (!history.state) scrollToSection();
  history.replaceState("visited", "");
}

addEventListener("popstate", arrive);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
readData();
arrive();

let drawnWidth = one("main").clientWidth;
new ResizeObserver(() => {
  if (one("main").clientWidth !== drawnWidth) requestAnimationFrame(render);
  drawnWidth = one("main").clientWidth;
}).observe(one("main"));
