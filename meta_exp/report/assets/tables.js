// The tables: showing and sorting the rows that Python rendered, and making those that depend on the view.
"use strict";

// `byId` holds every problem, entry and series. tables.html.jinja describes the attributes.
function showRows(byId, problem) {
  for (const part of all("[data-problem], [data-series], [data-featured]")) {
    const { series, featured, run, problem: owner } = part.dataset;
    const subject = byId.get(series ?? featured);
    const matches = !subject || ((series ? subject.matches : subject.featured) && (!run || subject.runs[run].matches));
    part.hidden = !matches || (owner !== undefined && owner !== problem?.id);
    if (subject) part.style.setProperty("--colour", subject.colour);
  }
  for (const group of all("[data-group]")) group.hidden = !byId.get(group.dataset.group).matches;
  for (const tag of all("[data-seeds]")) {
    const runs = byId.get(tag.dataset.seeds).runs ?? [];
    const matching = runs.filter((run) => run.matches).length;
    tag.hidden = matching === runs.length;
    tag.textContent = `scores of all ${runs.length} seeds; the filter matches ${matching}`;
  }
}

// The view holds a column's number from 1, which is negative for descending order.
// Rows stay within their problem, and those without a value go last either way.
function sortRows(table, view) {
  const headings = [...table.tHead.rows[0].cells];
  const sort = Number(view[`sort.${table.dataset.sortable}`]);
  const [column, direction] = [Math.abs(sort) - 1, Math.sign(sort)];
  headings.forEach((heading, index) => {
    heading.tabIndex = 0;
    heading.ariaSort = index !== column ? null : direction > 0 ? "ascending" : "descending";
  });
  const order = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[column]);
    if (a.dataset.sort === undefined) return direction * a.textContent.trim().localeCompare(b.textContent.trim(), "en", { numeric: true });
    if (!a.dataset.sort || !b.dataset.sort) return !a.dataset.sort - !b.dataset.sort;
    return direction * (a.dataset.sort - b.dataset.sort);
  };
  for (const body of table.tBodies) {
    body.unsorted ??= [...body.rows].filter((row) => !row.matches(".group"));
    if (!Object.is(body.sortedBy ?? NaN, sort)) body.append(...(headings[column] ? [...body.unsorted].sort(order) : body.unsorted));
    body.sortedBy = sort;
  }
}

function nextSort(heading) {
  const descends = heading.ariaSort ? heading.ariaSort === "ascending" : heading.matches(".number");
  return { [`sort.${heading.closest("table").dataset.sortable}`]: String((descends ? -1 : 1) * (heading.cellIndex + 1)) };
}

// On a narrow screen the headings are hidden, and the style sheet writes them beside the fields that have a value.
function nameFields(table) {
  const headings = [...table.tHead.rows[0].cells].map((heading) => heading.firstChild.textContent);
  for (const field of table.querySelectorAll("td:not([data-heading])")) {
    field.dataset.heading = headings[field.cellIndex];
    field.toggleAttribute("data-missing", field.textContent.trim() === "–");
  }
}

// Returns whether any key differs.
function renderConfigs(shown, byId) {
  const keys = [...new Set(shown.flatMap((series) => Object.keys(series.config)))].sort();
  const differs = (key) => new Set(shown.map((series) => series.config[key])).size > 1;
  const repeatsChoice = (key) => key.endsWith("._target_") && differs(key.split(".")[0]);
  const differing = keys.filter((key) => differs(key) && !repeatsChoice(key));
  const heading = (series) => element("th", { style: `--colour: ${series.colour}` },
    element("span", { className: "nowrap" }, element("i", { className: "swatch" }), byId.get(series.entry).name),
    element("small", {}, series.label));
  const row = (key) => element("tr", {}, element("td", {}, element("code", {}, key)),
    ...shown.map((series) => element("td", {}, series.config[key] ?? "–")));
  one("#config-table").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", {}, "Key"), ...shown.map(heading))),
    element("tbody", {}, ...differing.map(row)));
  return differing.length > 0;
}

function renderPairRows(pairs) {
  const tone = (verdict) => (verdict.startsWith("better") ? "good" : verdict.startsWith("worse") ? "bad" : "");
  one("#paired-rows").replaceChildren(...pairs.map(({ name, texts, verdict }) => element("tr", {},
    element("td", {}, name),
    ...texts.map((text) => element("td", { className: "number" }, text)),
    element("td", {}, element("span", { className: `tag ${tone(verdict)}` }, verdict)))));
}
