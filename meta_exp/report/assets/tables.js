// The tables. Python renders each row, and only those that the view shows are put into the page.
"use strict";

const FIRST_ROWS = 50;
const MOST_CONFIG_COLUMNS = 12;
const alphabet = new Intl.Collator("en", { numeric: true });

// The elements that `owner`, a method, a series or a run, has for one place in the page. They are parsed once.
function elementsOf(owner, kind) {
  owner.parsed ??= {};
  return owner.parsed[kind] ??= [...parse(owner.html[kind] ?? "").children];
}

const seriesItem = (series) => ({ owner: series, series });
const runItems = (series, isWanted) => series.runs.filter(isWanted).map((run) => ({ owner: run, series }));

// What each kind of data-rows element lists.
const ITEMS = {
  leaderboard: (problem) => problem.methods.flatMap((method) => [
    ...(method.featured ? [{ owner: method, series: { colour: method.colour, ticked: true } }] : []),
    ...method.series.filter((series) => series.featured).sort((a, b) => b.chosen - a.chosen).map(seriesItem),
  ]),
  settings: (problem) => problem.series.filter((series) => series.matches).map(seriesItem),
  classes: (problem) => problem.series.filter((series) => series.featured).map(seriesItem),
  runs: (problem) => problem.series.flatMap((series) => runItems(series, (run) => run.matches)),
  figures: (problem) => problem.series.flatMap((series) => runItems(series, (run) => series.featured && run.matches)),
  failures: (_, problems) => problems.flatMap((problem) => problem.series).flatMap((series) => runItems(series, () => true))
    .sort((a, b) => (a.owner.status === "waiting") - (b.owner.status === "waiting")),
};

// `part` is a fresh copy of a data-live element.
function fillRows(part, problems, current, view) {
  for (const holder of [part, ...part.querySelectorAll("[data-rows]")].filter((each) => each.dataset.rows)) {
    const kind = holder.dataset.rows;
    const problem = problems.find(({ id }) => id === holder.dataset.key) ?? current;
    const items = problem || kind === "failures" ? ITEMS[kind](problem, problems).filter(({ owner }) => owner.html[kind]) : [];
    const isSorted = sortItems(items, holder.closest("table"), kind, view);
    // The winners and the running trials are listed wherever they stand, unless the reader has asked for an order.
    const most = Number(view[`rows.${kind}`]) || FIRST_ROWS;
    const listed = items.filter(({ series }, place) => place < most || (!isSorted && series.ticked)).slice(0, 2 * most);
    const rows = listed.flatMap(({ owner, series }) => elementsOf(owner, kind).map((row) => prepared(row.cloneNode(true), series, problem)));
    const more = listed.length < items.length ? [moreRows(holder, listed.length, items.length, 4 * most)] : [];
    holder.replaceChildren(...holder.querySelectorAll(".group"), ...rows, ...more);
    holder.hidden = !items.length;
  }
  for (const table of part.querySelectorAll(".stacked")) nameFields(table);
}

function moreRows(holder, listed, total, next) {
  const button = element("button", { type: "button", className: "command", name: `rows.${holder.dataset.rows}`, value: next }, "Show more");
  const words = [`${listed.toLocaleString("en")} of ${total.toLocaleString("en")} are shown. `, button];
  if (!holder.matches("tbody")) return element("p", { className: "card empty more" }, ...words);
  return element("tr", { className: "group more" }, element("th", { colSpan: holder.closest("table").tHead.rows[0].cells.length }, ...words));
}

// Fills in the parts of a row that depend on the view.
function prepared(row, series, problem) {
  row.style.setProperty("--colour", series.colour);
  const [seeds, against] = [row.querySelector("[data-seeds]"), row.querySelector("[data-against]")];
  if (seeds && series.runs?.some((run) => !run.matches)) {
    const matching = series.runs.filter((run) => run.matches).length;
    Object.assign(seeds, { hidden: false, textContent: `scores of all ${series.runs.length} seeds; the filter matches ${matching}` });
  }
  // Python compared the row with the best. If that is filtered out, the best in sight takes its place, or it is named.
  const [reference] = against ? visibleReferences(problem) : [];
  if (against && reference !== problem.references[0]) {
    const pair = reference?.pairs.find((each) => each.series === series.id);
    if (reference?.series === series.id) against.replaceChildren(element("span", { className: "tag good nowrap" }, "best shown"));
    else if (pair) against.replaceChildren(`${pair.texts[0]} `, element("span", { className: "muted" }, pair.texts[1]), element("small", {}, pair.verdict));
    else against.append(element("small", {}, `against ${problem.references[0].name}, which is filtered out`));
  }
  return row;
}

const visibleReferences = (problem) => problem.references.filter((reference) => reference.setting.matches);

// The view holds a column's number from 1, which is negative for descending order. Rows without a value go last either
// way. Returns whether the view asks for an order.
function sortItems(items, table, kind, view) {
  const sort = Number(view[`sort.${kind}`]);
  const [column, direction] = [Math.abs(sort) - 1, Math.sign(sort)];
  const headings = table ? [...table.tHead.rows[0].cells] : [];
  for (const heading of headings) heading.tabIndex = 0;
  if (!headings[column]) return false;
  headings[column].ariaSort = direction > 0 ? "ascending" : "descending";
  for (const item of items) {
    const field = elementsOf(item.owner, kind)[0].cells[column];
    item.number = field.dataset.sort;
    item.text = item.number ?? field.textContent.trim();
  }
  items.sort((a, b) => {
    if (a.number === undefined) return direction * alphabet.compare(a.text, b.text);
    return a.number && b.number ? direction * (a.number - b.number) : !a.number - !b.number;
  });
  return true;
}

function nextSort(heading) {
  const descends = heading.ariaSort ? heading.ariaSort === "ascending" : heading.matches(".number");
  return { [`sort.${heading.closest("table").tBodies[0].dataset.rows}`]: String((descends ? -1 : 1) * (heading.cellIndex + 1)) };
}

// On a narrow screen the headings are hidden, and the style sheet writes them beside the fields that have a value.
function nameFields(table) {
  const headings = [...table.tHead.rows[0].cells].map((heading) => heading.firstChild.textContent);
  for (const field of table.querySelectorAll("td")) {
    field.dataset.heading = headings[field.cellIndex];
    field.toggleAttribute("data-missing", field.textContent.trim() === "–");
  }
}

// Returns whether any key differs.
function renderConfigs(problem) {
  const ticked = problem.series.filter((series) => series.shown);
  const shown = ticked.slice(0, MOST_CONFIG_COLUMNS);
  const differs = (key) => new Set(shown.map((series) => settingValue(series, key) ?? null)).size > 1;
  const repeatsChoice = (key) => key.endsWith("._target_") && differs(key.split(".")[0]);
  const differing = problem.keys.filter((key) => differs(key) && !repeatsChoice(key));
  const heading = (series) => element("th", { style: `--colour: ${series.colour}` },
    element("span", { className: "nowrap" }, element("i", { className: "swatch" }), series.method.name),
    element("small", {}, series.label));
  const row = (key) => element("tr", {}, element("td", {}, element("code", {}, key)),
    ...shown.map((series) => element("td", {}, settingValue(series, key) ?? "–")));
  const cut = shown.length < ticked.length ? [element("small", {}, `the first ${shown.length} of ${ticked.length} curves`)] : [];
  patch(one("#config-table"), [
    element("thead", {}, element("tr", {}, element("th", {}, "Key", ...cut), ...shown.map(heading))),
    element("tbody", {}, ...differing.map(row)),
  ]);
  return differing.length > 0;
}

function renderPairRows(pairs) {
  const tone = (verdict) => (verdict.startsWith("better") ? "good" : verdict.startsWith("worse") ? "bad" : "");
  const table = one("#paired table").cloneNode(true);
  table.tBodies[0].replaceChildren(...pairs.map(({ name, texts, verdict }) => element("tr", {},
    element("td", {}, name),
    ...texts.map((text) => element("td", { className: "number" }, text)),
    element("td", {}, element("span", { className: `tag ${tone(verdict)}` }, verdict)))));
  nameFields(table);
  patchNode(one("#paired table"), table);
}
