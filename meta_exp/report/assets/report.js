// The page's controls. The form holds the state, and every change renders from it anew.
"use strict";

const PALETTE = ["#2f6fe4", "#ec7a1c", "#14a07a", "#d6407f", "#8559d9", "#1ba5c9", "#b99512", "#d9433b",
  "#6c9a2a", "#9a6a4c", "#c062cf", "#6f7d93"];

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const { problems, exports: exported } = JSON.parse(one("#data").textContent);
const form = one("#controls");
const current = () => problems[new FormData(form).get("problem")];

// Strings among the children become text nodes, so nothing is ever parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function prepare() {
  const methods = [...new Set(problems.flatMap((problem) => problem.entries))];
  for (const problem of problems) {
    // A method keeps its colour from problem to problem, while the palette lasts.
    const order = methods.length <= PALETTE.length ? methods : problem.entries;
    problem.colours = problem.entries.map((name) => PALETTE[order.indexOf(name) % PALETTE.length]);
    const unused = PALETTE.filter((colour) => !problem.colours.includes(colour));
    const spare = unused.length ? unused : PALETTE;
    let taken = 0;
    for (const series of problem.series) {
      series.name = `${problem.entries[series.entry]} ${series.label}`.trim();
      series.colour = series.chosen ? problem.colours[series.entry] : spare[taken++ % spare.length];
      const undecided = !problem.series.some((other) => other.entry === series.entry && other.chosen);
      series.ticked = series.chosen || undecided || (problem.entries.length === 1 && problem.series.length <= 8);
      const config = Object.entries(series.config).map(([key, value]) => `${key}=${value}`);
      series.words = `${problem.title} ${series.name} ${series.status}`.toLowerCase();
      series.pairs = [...config, ...series.name.split(" ")].map((pair) => pair.toLowerCase());
    }
  }
  for (const row of all("[data-series]")) row.style.setProperty("--colour", lookUp(row.dataset.series, "series").colour);
  for (const row of all("[data-entry]")) row.style.setProperty("--colour", lookUp(row.dataset.entry, "colours"));
}

function lookUp(address, list) {
  const [problem, index] = address.split("/");
  return problems[problem][list][index];
}

// A word must begin one of the row's own, so that "maml" leaves out fomaml. key=value may name any config key.
function matches(series, word) {
  const inName = new RegExp(`(^|[^a-z0-9])${word.replace(/[^a-z0-9]/g, "\\$&")}`).test(series.words);
  const inConfig = series.pairs.some((pair) => pair === word || pair.endsWith(`.${word}`));
  return /=./.test(word) ? inConfig : inName;
}

function applyFilter() {
  const words = one("#filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const radios = all("[name=problem]");
  problems.forEach((problem, index) => {
    for (const series of problem.series) series.matches = words.every((word) => matches(series, word));
    problem.entryMatches = problem.entries.map((_, entry) => problem.series.some((s) => s.entry === entry && s.matches));
    problem.matches = problem.entryMatches.includes(true);
    one(`[data-group="${index}"]`).hidden = radios[index].parentElement.hidden = !problem.matches;
  });
  for (const row of all("[data-series]")) row.hidden = !lookUp(row.dataset.series, "series").matches;
  for (const row of all("[data-entry]")) row.hidden = !lookUp(row.dataset.entry, "entryMatches");
  const first = problems.findIndex((problem) => problem.matches);
  one("#no-match").hidden = first >= 0;
  if (first >= 0 && !current().matches) radios[first].checked = true;
  showProblem();
}

function showProblem() {
  const problem = current();
  for (const part of all("[data-problem]")) part.hidden = problems[part.dataset.problem] !== problem;
  for (const subject of all(".subject")) subject.textContent = problem.title;
  showSection("figures", one("#figures [data-problem]:not([hidden]) figure:not([hidden])"));
  const select = one("[name=baseline]");
  if (select.problem !== problem) {
    select.problem = problem;
    select.replaceChildren(...Object.keys(problem.pairs).map((value) => element("option", { value }, problem.entries[value])));
    one(`[name=split][value=${select.length ? "test" : "val"}]`).checked = true;
  }
  // Before any chart is drawn, as it takes its width from what stands beside it.
  showSection("paired", Object.keys(problem.pairs).length > 1);
  renderLegend();
  renderCurves();
  renderSwept();
  renderPairs();
}

function showSection(id, shown) {
  one(`#${id}`).hidden = one(`nav [href="#${id}"]`).hidden = !shown;
}

function renderLegend() {
  const problem = current();
  one("#legend").replaceChildren(...problem.entries.flatMap((name, entry) => {
    const own = problem.series.filter((series) => series.entry === entry && series.matches);
    const rows = own.map((series) => {
      const box = element("input", { type: "checkbox", checked: series.ticked, ariaLabel: series.name });
      box.addEventListener("change", () => { series.ticked = box.checked; renderCurves(); });
      const mark = series.status === "failed" ? "×" : series.chosen && series.label ? "★" : "";
      const text = series.label ? element("code", {}, series.label) : element("span", {}, name);
      return element("label", { style: `--colour: ${series.colour}` }, box, text, element("span", { className: "mark" }, mark));
    });
    return own.some((series) => series.label) ? [element("b", {}, name), ...rows] : rows;
  }));
}

function renderCurves() {
  const problem = current();
  const { x, log, train, split } = Object.fromEntries(new FormData(form));
  const shown = problem.series.filter((series) => series.ticked && series.matches);
  const options = { x, log, yTitle: problem.metricName };
  drawCurves(one("#val-chart"), shown, "val_score", options);
  drawCurves(one("#train-chart"), shown, train, train === "train_loss" ? { ...options, yTitle: "loss" } : options);
  drawAdaptation(one("#adaptation-chart"), shown, split, options);
  renderConfigs(shown);
}

function renderConfigs(shown) {
  const keys = [...new Set(shown.flatMap((series) => Object.keys(series.config)))].sort();
  const differs = (key) => new Set(shown.map((series) => series.config[key])).size > 1;
  const repeatsChoice = (key) => key.endsWith("._target_") && differs(key.split(".")[0]);
  const differing = keys.filter((key) => differs(key) && !repeatsChoice(key));
  const heading = (series) => element("th", { style: `--colour: ${series.colour}` },
    element("i", { className: "swatch" }), current().entries[series.entry], element("small", {}, series.label));
  const row = (key) => element("tr", {}, element("td", {}, element("code", {}, key)),
    ...shown.map((series) => element("td", {}, series.config[key] ?? "–")));
  one("#config-table").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", {}, "Key"), ...shown.map(heading))),
    element("tbody", {}, ...differing.map(row)));
  showSection("configs", differing.length);
}

function renderSwept() {
  const candidates = current().series.filter((series) => series.matches);
  const keys = [...new Set(candidates.flatMap((series) => series.swept))];
  all("#swept .chart").forEach((chart) => Plotly.purge(chart));
  one("#swept-charts").replaceChildren(...keys.map((key) =>
    element("div", { className: "card" }, element("h3", {}, key), element("div", { className: "chart" }))));
  one("#swept").style.setProperty("--keys", keys.length);
  showSection("swept", keys.length);
  const log = one("[name=log]").checked;
  all("#swept .chart").forEach((chart, index) => drawSwept(chart, current(), candidates, keys[index], log));
}

function renderPairs() {
  const problem = current();
  const baseline = one("[name=baseline]").value;
  const pairs = (problem.pairs[baseline] ?? []).filter((pair) => problem.entryMatches[pair.entry]);
  if (one("#paired").hidden) return;
  const tone = (verdict) => (verdict.startsWith("better") ? "good" : verdict.startsWith("worse") ? "bad" : "");
  one("#paired-rows").replaceChildren(...pairs.map(({ entry, texts, verdict }) => element("tr", {},
    element("td", {}, problem.entries[entry]),
    ...texts.map((text) => element("td", { className: "number" }, text)),
    element("td", {}, element("span", { className: `tag ${tone(verdict)}` }, verdict)))));
  drawPairs(one("#paired-chart"), problem, pairs, baseline);
}

// Rows stay within their problem, and those without a value go last either way.
function sortBy(heading) {
  const direction = heading.ariaSort === "descending" ? 1 : heading.ariaSort || heading.matches(".number") ? -1 : 1;
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  const order = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    if (a.dataset.sort === undefined) return direction * a.textContent.trim().localeCompare(b.textContent.trim());
    if (!a.dataset.sort || !b.dataset.sort) return !a.dataset.sort - !b.dataset.sort;
    return direction * (a.dataset.sort - b.dataset.sort);
  };
  for (const body of heading.closest("table").tBodies) {
    body.append(...[...body.rows].filter((row) => !row.matches(".group")).sort(order));
  }
}

function openExport(format) {
  one("#export textarea").value = exported[format];
  one("#copy").textContent = "Copy";
  URL.revokeObjectURL(one("#save").href);
  one("#save").href = URL.createObjectURL(new Blob([exported[format]]));
  one("#save").download = format === "csv" ? "summary.csv" : `leaderboard.${format}`;
  one("#export").showModal();
}

function on(event, selector, action) {
  for (const target of all(selector)) target.addEventListener(event, (details) => action(target, details));
}

on("submit", "#controls", (_, event) => event.preventDefault());
on("input", "#filter", applyFilter);
on("change", "[name=problem]", showProblem);
on("change", "[name=x], [name=train], [name=split], [name=log]", renderCurves);
on("change", "[name=log]", renderSwept);
on("change", "[name=baseline]", renderPairs);
on("click", "[data-pick]", (link) => all("[name=problem]")[link.dataset.pick].click());
on("click", "[data-show]", ({ dataset: { show } }) => {
  for (const series of current().series) series.ticked = show === "all" || (show === "chosen" && series.chosen);
  renderLegend();
  renderCurves();
});
on("click", ".sortable thead th", sortBy);
on("keydown", ".sortable thead th", (heading, { key }) => key === "Enter" && sortBy(heading));
for (const heading of all(".sortable thead th")) heading.tabIndex = 0;
on("click", "figure", (figure) => figure.classList.toggle("enlarged"));
on("click", "[data-export]", (button) => openExport(button.dataset.export));
on("click", "#copy", (button) => {
  one("#export textarea").select();
  // The clipboard API is missing on pages served over plain HTTP, as from a cluster.
  if (document.execCommand("copy")) button.textContent = "Copied";
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showProblem);

prepare();
applyFilter();
