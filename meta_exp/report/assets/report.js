// render() makes the page agree with the data and the view.
"use strict";

const MOST_TICKS = 100;
const parts = JSON.parse(one("#data").textContent); // from page.py, by name
let frame = all("[data-live]").map((part) => part.cloneNode(true)); // as Python rendered them, without their rows
let problems;
let byId; // every series
let current; // the problem that is shown, which is undefined while nothing matches
let searched; // its method whose swept keys are shown

// Turns the ids by which the parts name each other into the parts themselves.
function linkParts() {
  problems = parts.problems.map((id) => {
    const problem = parts[`problem ${id}`];
    const { methods: searches, charts: swept } = parts[`search ${id}`];
    for (const method of problem.methods) {
      method.series = method.settings.map((each) => Object.assign(parts[`setting ${each}`], { method }));
      method.search = searches[method.id];
    }
    const series = problem.methods.flatMap((method) => method.series);
    const configs = [
      ...problem.methods.flatMap((method) => [method.config, method.run_config]),
      ...series.flatMap((each) => [each.config, ...each.runs.map((run) => run.config)]),
    ];
    const keys = [...new Set(configs.flatMap(Object.keys))].sort();
    return Object.assign(problem, { series, keys, swept });
  });
  byId = new Map(problems.flatMap((problem) => problem.series).map((series) => [series.id, series]));
  for (const reference of problems.flatMap((problem) => problem.references)) reference.setting = byId.get(reference.series);
}

function findCurrent(view) {
  for (const problem of problems) applyFilter(problem, view);
  const matching = problems.filter((problem) => problem.matches);
  current = matching.find((problem) => problem.id === view.problem) ?? matching[0];
}

function render() {
  const view = readView();
  findCurrent(view);
  one("#no-runs").hidden = problems.length > 0;
  one("#no-match").hidden = Boolean(current) || !problems.length;
  for (const part of frame.map((each) => each.cloneNode(true))) {
    fillRows(part, problems, current, view);
    patch(document.getElementById(part.id), part.childNodes);
  }
  document.title = `${one("h1").textContent} · meta-report`;
  renderLegend();
  // A hidden chart has no width, so the sections come into view before any is drawn.
  const sections = current ? sectionsOf(view) : {};
  for (const section of all("section:not(#failures)")) section.hidden = one(`nav [data-section="${section.id}"]`).hidden = !sections[section.id];
  for (const fill of Object.values(sections)) if (typeof fill === "function") fill();
  showControls(view);
  showFigure(view);
}

// For each section, whether it has something to show, or the function that fills it.
function sectionsOf(view) {
  const options = { about: current.id, log: view.log };
  const wins = withMatchingPoints(parts.breakdowns.filter((each) => each.problems.includes(current.id)).map(({ name, chart }) => [name, chart]))
    .filter(([, chart]) => chart.traces.some((trace) => trace.name && new Set(trace.x).size > 1));
  const searches = current.methods.filter((method) => method.search?.lines.length && method.series.some((series) => series.matches));
  const references = visibleReferences(current);
  searched = searches.find((method) => method.id === view.method) ?? searches[0];
  return {
    leaderboard: true, settings: true, runs: true,
    figures: one("#gallery > *"), transfer: one("#transfer-tables > *"), classes: one("#class-tables > *"),
    configs: renderConfigs(current),
    curves: () => renderCurves(view, options),
    swept: searched && (() => renderSwept(searches, options)),
    wins: wins.length && (() => renderCards(one("#wins-charts"), wins, options)),
    paired: references.length > 1 && (() => renderPairs(references, view)),
  };
}

// Checks the radio button with this value, or else the first. Returns the value of the one that is checked.
function choose(name, value) {
  const radios = all(`[name=${name}]`);
  const chosen = radios.find((radio) => radio.value === value) ?? radios[0];
  chosen.checked = true;
  return chosen.value;
}

function offer(name, options, chosen) {
  patch(one(`[name=${name}]`), options.map(([value, text]) => element("option", { value }, text)));
  one(`[name=${name}]`).value = chosen;
}

function showControls(view) {
  if (one("#filter").value !== (view.filter ?? "")) one("#filter").value = view.filter ?? "";
  one("[name=log]").checked = Boolean(view.log);
  patch(one("#problems"), problems.filter((problem) => problem.matches).map(({ id, title }) => element("label", { id: `problem-${id}` },
    element("input", { type: "radio", name: "problem", value: id }), element("span", {}, title))));
  if (current) choose("problem", current.id);
  for (const subject of all(".subject")) patch(subject, [new Text(current?.title ?? "")]);
  for (const unit of all(".unit")) patch(unit, [new Text(current?.unit ?? "tasks")]);
  for (const link of all("[data-section]")) link.href = addressWith(changesOfLink(link));
}

const changesOfLink = ({ dataset: { section, pick } }) => ({ ...(pick && { problem: pick }), section, past: "" });

function renderLegend() {
  const matching = (current?.series ?? []).filter((series) => series.matches);
  const listed = matching.filter((series, place) => place < MOST_TICKS || series.ticked || series.shown).slice(0, 2 * MOST_TICKS);
  const markOf = ({ status, chosen, label }) =>
    ({ failed: ["×", "bad", status], running: ["●", "live", status], pruned: ["✂", "muted", status], waiting: ["…", "muted", status] })[status]
    ?? (chosen && label ? ["★", "muted", "chosen"] : ["", "", ""]);
  const row = (series) => {
    const [mark, tone, title] = markOf(series);
    return element("label", { id: `tick-${series.id}`, style: `--colour: ${series.colour}` },
      element("input", { type: "checkbox", value: series.id, ariaLabel: series.name }),
      shape("svg", { width: 18, height: 8 }, shape("path", { d: "M0 4H18", "stroke-dasharray": series.dash.join(" ") || "none" })),
      series.label ? element("code", {}, series.label) : element("span", {}, series.name),
      element("span", { className: `mark ${tone}`, title }, mark));
  };
  // If one method has a heading, all have, or a method would seem to belong to the heading above it.
  const hasHeadings = listed.some((series) => series.label);
  const groups = [...Map.groupBy(listed, (series) => series.method)].map(([method, own]) =>
    element("div", { id: `ticks-${method.id}` }, ...(hasHeadings ? [element("b", {}, method.name)] : []),
      ...(own.length > 8 ? own.sort((a, b) => b.chosen - a.chosen) : own).map(row))); // A search's winner would be hard to find.
  const rest = matching.length - listed.length;
  patch(one("#legend"), [...groups, ...(rest ? [element("small", {}, `The filter finds the other ${rest.toLocaleString("en")}.`)] : [])]);
  for (const box of all("#legend input")) box.checked = byId.get(box.value).shown;
}

// Of some pairs of a title and a chart, those that have points left by the filter, with only those points.
function withMatchingPoints(charts, isFaint) {
  return charts
    .map(([title, chart]) => [title, { ...chart, traces: chart.traces.flatMap((trace) => matchingPoints(trace, byId, isFaint)) }])
    .filter(([, chart]) => chart.traces.length);
}

// Gives `parent` a card for each pair of a title and a chart. A chart's id is its name in the address.
function renderCards(parent, charts, options) {
  const ids = charts.map(([title]) => `${parent.id.split("-")[0]}-${title.replace(/[\s,]+/g, "-")}`);
  patch(parent, charts.map(([title], place) => element("div", { className: "card", id: `card-${ids[place]}` },
    element("h3", {}, title), element("div", { className: "chart", id: ids[place] }))));
  parent.querySelectorAll(".chart").forEach((chart, place) => drawChart(chart, charts[place][1], options));
}

function renderCurves(view, given) {
  const chartOf = (name) => ({ x: { title: "" }, y: {}, ...current.curves[name], traces: tickedLines(current, name) });
  const options = { ...given, byTime: choose("x", view.x) === "seconds" };
  const split = choose("split", view.split ?? (chartOf("inner steps test").traces.length ? "test" : "val"));
  // An algorithm's own metrics are named train/NAME and val/NAME. Their cards come first, as they set the others' width.
  const own = Object.keys(current.curves).filter((name) => name.includes("/")).map((name) => [name, chartOf(name)]);
  renderCards(one("#metric-charts"), own.filter(([, chart]) => chart.traces.length), options);
  drawChart(one("#val-chart"), chartOf("validation"), options);
  drawChart(one("#train-chart"), chartOf(`training ${choose("train", view.train)}`), options);
  drawChart(one("#adaptation-chart"), chartOf(`inner steps ${split}`), options);
}

function renderSwept(searches, options) {
  offer("method", searches.map(({ id, name }) => [id, name]), searched.id);
  one("[name=method]").parentElement.hidden = searches.length < 2;
  const [verdict, table] = elementsOf(searched.search, "effects").map((each) => each.cloneNode(true));
  nameFields(table);
  patch(one("#key-effects"), [verdict, table]);
  one("#key-effects").style.setProperty("--colour", searched.colour);
  const brushed = drawParallel(searched, byId);
  const ids = new Set(brushed?.map((line) => line.series));
  renderCards(one("#swept-charts"), withMatchingPoints(current.swept, brushed && ((id) => !ids.has(id))), options);
}

function renderPairs(references, view) {
  const reference = references.find(({ method }) => method === view.baseline) ?? references[0];
  offer("baseline", references.map(({ method, name }) => [method, name]), reference.method);
  renderPairRows(reference.pairs.filter((pair) => byId.get(pair.series).matches));
  const [[, chart] = []] = withMatchingPoints([["", reference.chart]]);
  drawChart(one("#paired-chart"), chart ?? { ...reference.chart, traces: [] }, { about: current.id });
}

function showFigure(view) {
  const [figure, dialog] = [all("#gallery figure").find((each) => each.dataset.key === view.figure), one("#figure-dialog")];
  if (!figure) return dialog.close();
  const picture = figure.querySelector("img").cloneNode();
  picture.style.setProperty("--aspect", picture.getAttribute("width") / picture.getAttribute("height"));
  patch(one("#figure-title"), [new Text(figure.querySelector("figcaption").textContent)]);
  patch(one("#figure-dialog .scroll"), [picture]);
  if (!dialog.open) dialog.showModal();
}
