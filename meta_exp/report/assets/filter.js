// Which runs match the filter, which settings then stand for their methods, and which curves are ticked.
"use strict";

const isNumber = (text) => text.trim() !== "" && Number.isFinite(Number(text));
const squeezed = (text) => text.toLowerCase().replaceAll(" ", "");
const isNamedBy = (key, name) => `.${name.toLowerCase()}`.endsWith(`.${key}`);
const isSameValue = (a, b) => (isNumber(a) && isNumber(b) ? Number(a) === Number(b) : squeezed(a) === squeezed(b));

// A plain word must begin one of the run's own words, so that "maml" leaves out fomaml.
// key=value may name any config key, by its end, and several values as in a sweep: inner_lr=0.1,0.4.
function matchesWord(problem, series, run, word) {
  const [, key, wanted] = word.match(/^([^=]+)=(.+)$/) ?? [];
  if (!key) {
    const words = `${problem.title} ${series.name} ${run.status} ${series.chosen ? "chosen" : ""}`.toLowerCase();
    return new RegExp(`(^|[^a-z0-9])${word.replace(/[^a-z0-9]/g, "\\$&")}`).test(words);
  }
  // A label may round a value, and then the filter accepts that too.
  const inLabel = series.name.split(" ").map((pair) => pair.split("=")).filter((pair) => pair.length === 2);
  return [...Object.entries(series.config), ...Object.entries(run.config), ...inLabel].some(([name, value]) =>
    isNamedBy(key, name) && [wanted, ...listOf(wanted)].some((each) => isSameValue(each, value)));
}

// Sets `matches` on the problem and on its series and runs, and `featured` and `shown` on its entries and series.
function applyFilter(problem, view) {
  const words = (view.filter ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const keys = words.filter((word) => /=./.test(word)).map((word) => word.split("=")[0]);
  for (const series of problem.series) {
    for (const run of series.runs) run.matches = words.every((word) => matchesWord(problem, series, run, word));
    series.matches = series.runs.some((run) => run.matches);
  }
  problem.matches = problem.series.some((series) => series.matches);
  for (const entry of problem.entries) {
    // The winner stands for a method, unless the filter leaves out some of its settings or names a key that it sweeps.
    const own = problem.series.filter((series) => series.entry === entry.id);
    const singlesOut = own.some((series) => !series.matches || series.swept.some((name) => keys.some((key) => isNamedBy(key, name))));
    entry.featured = !singlesOut; // only a method without a winner has a row of its own
    entry.matches = own.some((series) => series.matches && series.chosen);
    for (const series of own) {
      series.featured = series.matches && (singlesOut || series.chosen);
      series.shown = series.matches && isTicked(problem, series, view, singlesOut || series.ticked);
    }
  }
}

// The view lists what the reader has turned on and off. A problem's id there stands for all its curves.
function isTicked(problem, series, view, byDefault) {
  for (const id of [series.id, problem.id]) {
    if (listOf(view.on).includes(id)) return true;
    if (listOf(view.off).includes(id)) return false;
  }
  return byDefault;
}

// The changes to the view that forget the ticks of the ids in `forget`, and then add `on` and `off`.
function withTicks(forget, { on = [], off = [] }) {
  const changed = (text, added) => [...listOf(text).filter((id) => !forget.includes(id)), ...added].join(",");
  return { on: changed(readView().on, on), off: changed(readView().off, off) };
}

// What the view shows of a chart's traces. Where the filter matches only some seeds of a setting, each has its own line.
function shownTraces(traces, byId) {
  return traces.flatMap((trace) => {
    if (trace.series) {
      const { shown, runs } = byId.get(trace.series);
      const isWhole = runs.every((run) => run.matches);
      return shown && (trace.run === undefined ? isWhole : !isWhole && runs[trace.run].matches) ? [trace] : [];
    }
    let points = [...trace.x.keys()].filter((point) => byId.get(trace.owners[point]).matches);
    if (trace.last_at_each_x) points = [...new Map(points.map((point) => [trace.x[point], point])).values()].sort((a, b) => trace.x[a] - trace.x[b]);
    const [x, y, notes] = [trace.x, trace.y, trace.notes].map((values) => values && points.map((point) => values[point]));
    return points.length ? [{ ...trace, x, y, notes }] : [];
  });
}
