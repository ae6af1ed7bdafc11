// Plotly figures from the data that charts.py prepares. Nothing here reads the page's controls.
"use strict";

// Plotly reads tags in names and labels, and users' text must stay text.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const faded = (hex, opacity) => `rgba(${hex.match(/\w\w/g).map((byte) => parseInt(byte, 16))},${opacity})`;
const HOVER = "%{y:.4~g}  %{meta}<extra></extra>";

function draw(element, traces, { x, y, ...layout }) {
  const axis = ({ title, ...options }) => ({
    title: { text: title && plain(title), standoff: 8 },
    gridcolor: themed("--line"), zeroline: false, automargin: true, ...options,
    ...(traces.length ? {} : { visible: false }),
  });
  const nothing = { text: "Nothing to show", showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 };
  Plotly.react(element, traces, {
    xaxis: axis(x), yaxis: axis(y),
    margin: { l: 52, r: 14, t: 10, b: 42 }, showlegend: false,
    paper_bgcolor: themed("--card"), plot_bgcolor: themed("--card"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: themed("--muted") },
    hovermode: "closest",
    hoverlabel: { bgcolor: themed("--card"), bordercolor: themed("--line"), font: { color: themed("--text") } },
    annotations: traces.length ? [] : [nothing],
    ...layout,
  }, { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]] });
}

// A mean over seeds, on top of the band between its lowest and highest seed.
function lineWithBand(series, x, curve, options = {}) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const band = curve.low
    ? [{ ...edge, y: curve.low }, { ...edge, y: curve.high, fill: "tonexty", fillcolor: faded(series.colour, 0.16) }]
    : [];
  return [...band, {
    x, y: curve.mean, meta: plain(series.name), hovertemplate: HOVER,
    mode: x.length < 25 ? "lines+markers" : "lines", marker: { size: 5 },
    line: { color: series.colour, width: series.chosen ? 2 : 1.25 }, ...options,
  }];
}

const hoverAll = (shown) => ({ hovermode: shown.length <= 10 ? "x unified" : "closest" });

function drawCurves(element, shown, name, { x, yTitle, log }) {
  const present = shown.filter((series) => series.curves[name]);
  const longest = Math.max(0, ...present.map((series) => series.curves[name].seconds.at(-1)));
  const [unit, seconds] = longest > 10800 ? ["hours", 3600] : longest > 180 ? ["minutes", 60] : ["seconds", 1];
  const traces = present.flatMap((series) => {
    const curve = series.curves[name];
    return lineWithBand(series, x === "step" ? curve.step : curve.seconds.map((s) => s / seconds), curve);
  });
  draw(element, traces, {
    x: { title: x === "step" ? "meta-step" : `${unit} of training`, rangemode: "tozero" },
    y: { title: yTitle, ...scale(log, present.flatMap((series) => series.curves[name].mean)) },
    ...hoverAll(present),
  });
}

// Returns and policy losses go below zero, where a log axis would silently drop them.
const scale = (log, values) => ({ type: log && !values.some((value) => value < 0) ? "log" : "linear" });

function drawAdaptation(element, shown, split, { yTitle, log }) {
  const present = shown.filter((series) => series.adaptation[split]);
  const last = Math.max(1, ...present.map((series) => series.adaptation[split].step.at(-1)));
  const traces = present.flatMap((series) => {
    const { step, ...curve } = series.adaptation[split];
    if (step.length > 1) return lineWithBand(series, step, curve);
    // A method without inner steps is a level.
    const level = Object.fromEntries(Object.entries(curve).map(([key, [value]]) => [key, [value, value]]));
    return lineWithBand(series, [0, last], level, { mode: "lines", line: { color: series.colour, dash: "dash" } });
  });
  draw(element, traces, {
    x: { title: "inner steps taken", dtick: Math.ceil(last / 8) },
    y: { title: yTitle, ...scale(log, present.flatMap((series) => series.adaptation[split].mean)) },
    ...hoverAll(present),
  });
}

// A grid's few values are spaced evenly. A search's many lie on a number line.
function sweptAxis(texts) {
  const values = [...new Set(texts)];
  const numeric = values.every((text) => text.trim() && Number.isFinite(Number(text)));
  values.sort(numeric ? (a, b) => a - b : undefined);
  if (numeric && values.length > 6) {
    return { place: Number, axis: { type: values[0] > 0 && values.at(-1) / values[0] >= 20 ? "log" : "linear" } };
  }
  const ticktext = values.map((text) => plain(numeric && text.length > 8 ? Number(text).toPrecision(3) : text));
  return {
    place: (text, shift) => values.indexOf(text) + shift,
    axis: { type: "linear", tickvals: [...values.keys()], ticktext, range: [-0.4, values.length - 0.6] },
  };
}

function drawSwept(element, problem, candidates, key, log) {
  const swept = candidates.filter((series) => series.swept.includes(key));
  const { place, axis } = sweptAxis(swept.map((series) => series.config[key]));
  const entries = [...new Set(swept.map((series) => series.entry))];
  const better = problem.metric === "mse" ? Math.min : Math.max;
  const traces = entries.flatMap((entry, rank) => {
    const color = problem.colours[entry];
    const shift = (rank - (entries.length - 1) / 2) * Math.min(0.04, 0.3 / entries.length);
    const x = (series) => place(series.config[key], shift);
    const own = swept.filter((series) => series.entry === entry).sort((a, b) => x(a) - x(b));
    const scored = own.filter((series) => series.val !== null);
    const failed = own.filter((series) => series.status === "failed");
    const best = new Map();
    for (const series of scored) best.set(x(series), better(series.val, best.get(x(series)) ?? series.val));
    const points = (list) => ({ mode: "markers", x: list.map(x), text: list.map((series) => plain(series.name)) });
    return [
      { mode: "markers", x: own.flatMap((series) => series.valBySeed.map(() => x(series))),
        y: own.flatMap((series) => series.valBySeed), marker: { color: faded(color, 0.45), size: 4 }, hoverinfo: "skip" },
      { mode: "lines", x: [...best.keys()], y: [...best.values()], line: { color, width: 1.5 }, hoverinfo: "skip" },
      { ...points(scored), y: scored.map((series) => series.val), hovertemplate: "%{y:.4~g}  %{text}<extra></extra>",
        marker: { color, opacity: 1, size: scored.map((series) => (series.chosen ? 14 : 8)),
          symbol: scored.map((series) => (series.chosen ? "star" : "circle")) } },
      { ...points(failed), y: failed.map(() => 0.04), yaxis: "y2", hovertemplate: "failed: %{text}<extra></extra>",
        marker: { symbol: "x-thin", size: 8, line: { color, width: 2 } } },
    ];
  });
  draw(element, traces, {
    x: axis, margin: { l: 52, r: 14, t: 10, b: 24 },
    y: { title: `validation ${problem.metricName}`, ...scale(log, swept.flatMap((series) => series.valBySeed)) },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  });
}

function drawPairs(element, problem, pairs, baseline) {
  const paired = pairs.filter((pair) => pair.values);
  const traces = paired.flatMap(({ entry, values: [mean, overTasks, overSeeds], verdict }, row) => {
    const color = problem.colours[entry];
    const bar = (half, width) => ({ mode: "lines", x: [mean - half, mean + half], y: [row, row], line: { color, width }, hoverinfo: "skip" });
    return [
      ...(overSeeds === null ? [] : [bar(overSeeds, 1.5)]),
      bar(overTasks, 7),
      { mode: "markers", x: [mean], y: [row], hovertemplate: `%{x:+.4~g}  ${verdict}<extra></extra>`,
        marker: { color: themed("--card"), size: 9, line: { color, width: 2 } } },
    ];
  });
  const ends = [0, ...traces.flatMap((trace) => trace.x)];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const padding = (high - low) / 20 || 1;
  const height = 80 + 30 * paired.length;
  element.style.height = `${height}px`;
  draw(element, traces, {
    height,
    x: { title: `${problem.metricName}, minus that of ${problem.entries[baseline]}`, range: [low - padding, high + padding] },
    y: { tickvals: [...paired.keys()], ticktext: paired.map((pair) => `${plain(problem.entries[pair.entry])} `),
      range: [paired.length - 0.5, -0.5], showgrid: false },
    shapes: paired.length ? [{ type: "line", x0: 0, x1: 0, yref: "paper", y0: 0, y1: 1, line: { color: themed("--muted"), width: 1, dash: "dot" } }] : [],
  });
}
