// Which runs match the filter, which settings then stand for their methods, and which curves are ticked.
"use strict";

const squeezed = (text) => text.toLowerCase().replaceAll(" ", "");
// A key such as k_shot means what a run was tested on. What its weights came from answers only to its whole name.
const isNamedBy = (key, name) => (/^(trained_on|first_stage)\./.test(name) ? name.toLowerCase() === key : `.${name.toLowerCase()}`.endsWith(`.${key}`));
const isSameValue = (a, b) => (isNumber(a) && isNumber(b) ? Number(a) === Number(b) : squeezed(a) === squeezed(b));

// A setting or a run lists only the values in which it differs from its method's first, with null for a key it lacks.
const valueOf = (own, first, key) => (Object.hasOwn(own, key) ? own[key] : first[key]);
const settingValue = (series, key) => valueOf(series.config, series.method.config, key);

// A plain word must begin one of the run's own words, so that "maml" leaves out fomaml.
// key=value may name any config key, by its end, and several values as in a sweep: inner_lr=0.1,0.4.
function matcher(problem, word) {
  const [, key, text] = word.match(/^([^=]+)=(.+)$/) ?? [];
  if (!key) {
    const pattern = new RegExp(`(^|[^a-z0-9])${word.replace(/[^a-z0-9]/g, "\\$&")}`);
    return (series, run) =>
      pattern.test(`${problem.title} ${series.name} ${series.method.algorithm} ${run.status} ${series.chosen ? "chosen" : ""}`.toLowerCase());
  }
  const [names, wanted] = [problem.keys.filter((name) => isNamedBy(key, name)), [...new Set([text, ...listOf(text)])]];
  const isWanted = (value) => typeof value === "string" && wanted.some((each) => isSameValue(each, value));
  // A label may round a value, and then the filter accepts that too.
  const isInLabel = (series) => series.name.split(" ").map((pair) => pair.split("=")).some(([name, value]) => isNamedBy(key, name) && isWanted(value));
  // Only weights that come from another problem have trained_on keys. The others were trained on their own.
  const ofOwnProblem = key.startsWith("trained_on.") && matcher(problem, word.slice("trained_on.".length));
  return (series, run) => (ofOwnProblem && !settingValue(series, "trained_on.dataset") ? ofOwnProblem(series, run) : isInLabel(series) ||
    names.some((name) => isWanted(settingValue(series, name)) || isWanted(valueOf(run.config, series.method.run_config, name))));
}

// Sets `matches` on the problem and on its series and runs, `featured` on its methods and series, and `shown` on its series.
function applyFilter(problem, view) {
  const words = (view.filter ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const keys = words.filter((word) => /=./.test(word)).map((word) => word.split("=")[0]);
  const matchers = words.map((word) => matcher(problem, word));
  for (const series of problem.series) {
    for (const run of series.runs) run.matches = matchers.every((matches) => matches(series, run));
    series.matches = series.runs.some((run) => run.matches);
  }
  problem.matches = problem.series.some((series) => series.matches);
  // The view lists what the reader has turned on and off. A problem's id there stands for all its curves.
  const [on, off] = [view.on, view.off].map((text) => new Set(listOf(text)));
  const tickOf = (id) => (on.has(id) ? true : off.has(id) ? false : undefined);
  const onlyChosen = listOf(view.chosen).includes(problem.id);
  for (const method of problem.methods) {
    // The winner stands for a method, unless the filter leaves out some of its settings or names a key that it sweeps.
    const namesSweptKey = (method.search?.keys ?? []).some((name) => keys.some((key) => isNamedBy(key, name)));
    const singlesOut = namesSweptKey || method.series.some((series) => !series.matches);
    method.featured = !singlesOut; // only a method without a winner has a row of its own
    for (const series of method.series) {
      series.featured = series.matches && (singlesOut || series.chosen);
      const tick = tickOf(series.id) ?? tickOf(problem.id);
      series.isOnByDefault = tick === undefined && !onlyChosen && series.ticked;
      series.shown = series.matches && (tick ?? (series.featured || series.isOnByDefault));
    }
  }
}

// The changes to the view that forget the ticks of the ids in `forget`, and then add those in `added`.
function withTicks(forget, added = {}) {
  const [forgotten, view] = [new Set(forget), readView()];
  return Object.fromEntries(["on", "off", "chosen"].map((list) =>
    [list, [...listOf(view[list]).filter((id) => !forgotten.has(id)), ...(added[list] ?? [])].join(",")]));
}

const withOnlyTicks = (problem, added) => withTicks([problem.id, ...problem.series.map((series) => series.id)], added);

// The lines of the ticked settings. Where the filter matches only some seeds of a setting, each has its own line.
function tickedLines(problem, name) {
  return problem.series.filter((series) => series.shown).flatMap(({ curves, runs }) => {
    const isWhole = runs.every((run) => run.matches);
    return (curves[name] ?? []).filter((trace) => (trace.run === undefined ? isWhole : !isWhole && runs[trace.run].matches));
  });
}

// The points of a trace whose settings match the filter. Those that `isFaint` picks stay, but recede.
function matchingPoints(trace, byId, isFaint) {
  let points = [...trace.x.keys()].filter((point) => byId.get(trace.owners[point]).matches);
  if (trace.last_at_each_x) points = [...new Map(points.map((point) => [trace.x[point], point])).values()].sort((a, b) => trace.x[a] - trace.x[b]);
  const [x, y, notes, owners] = [trace.x, trace.y, trace.notes, trace.owners].map((values) => values && points.map((point) => values[point]));
  const opacity = isFaint && owners.map((id) => (isFaint(id) ? 0.15 : 1));
  return points.length ? [{ ...trace, x, y, notes, owners, opacity, nameOf: (id) => byId.get(id).name }] : [];
}
