// Draws with Plotly the charts that figures/chart.py defines. Nothing here reads the page's controls.
"use strict";

// Plotly reads tags in names and labels, and users' text must stay text.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const faded = (hex, opacity) => `rgba(${hex.match(/\w\w/g).map((byte) => parseInt(byte, 16))},${opacity})`;
const wrapped = (text, width) =>
  (text.match(new RegExp(`.{1,${width}}(\\s|$)|.{${width}}`, "gs")) ?? []).map((line) => plain(line.trim())).join("<br>");
const ruler = document.createElement("canvas").getContext("2d");
const PLOT_HEIGHT = 290;
const MARGIN = { l: 52, r: 14, t: 24, b: 48 };
const MOST_NAMED_LINES = 24;
const MOST_POINTS = 20000;
const QUIET_MILLISECONDS = 1500;

// Drawing is what takes the time. So charts are drawn one at a time, with the reader's input in between, and one that
// is out of sight waits until it comes near or the page has been quiet for a while.
const undrawn = new Map();
let drawTimer;
let busyMilliseconds = 0; // The live page asks less often when updates are costly.

function drawNow(chart) {
  const [started, job] = [performance.now(), undrawn.get(chart)];
  undrawn.delete(chart);
  chart.ariaBusy = null;
  if (chart.isConnected) job?.();
  busyMilliseconds += performance.now() - started;
}

function isNear(chart) {
  const { top, bottom, width } = chart.getBoundingClientRect();
  return width > 0 && bottom > -100 && top < innerHeight + 100;
}

function drawSoon(delay = 0, isQuiet = false) {
  clearTimeout(drawTimer);
  if (!undrawn.size || !window.Plotly) return; // Plotly comes last in the page, so that the tables needn't wait for it.
  drawTimer = setTimeout(() => {
    if (isPressing && one(".dragcover")) return drawSoon(100, isQuiet); // Plotly covers the page while it is dragged on
    const chart = [...undrawn.keys()].find(isNear) ?? (isQuiet && [...undrawn.keys()][0]);
    if (chart) drawNow(chart);
    drawSoon(chart ? 0 : QUIET_MILLISECONDS, isQuiet || !chart);
  }, delay);
}

for (const event of ["DOMContentLoaded", "scroll"]) addEventListener(event, () => drawSoon(), { passive: true });
addEventListener("beforeprint", () => [...undrawn.keys()].forEach(drawNow));

// The legend goes below the chart, which grows to hold all of it, so that a downloaded picture names every line.
function legendHeight(names, width, font) {
  ruler.font = `${font.size}px ${font.family}`;
  const widths = names.map((lines) => 55 + Math.max(...lines.map((line) => ruler.measureText(line).width)));
  const fitInOneRow = widths.reduce((sum, each) => sum + each, 0) < width;
  const columns = fitInOneRow ? names.length : Math.max(1, Math.floor(width / Math.max(...widths)));
  const rowHeight = 5 + 14.5 * Math.max(1, ...names.map((lines) => lines.length));
  return names.length ? 10 + rowHeight * Math.ceil(names.length / columns) : 0;
}

// The zoom is kept in the view as x0,x1,y0,y1. `unit` turns the x axis into seconds, as its unit changes with time.
function zoomOf(chart, subject, unit) {
  const numbers = readRange(`zoom.${chart.id}`, subject);
  const range = (pair, divisor) =>
    (pair.length === 2 && pair.every(isNumber) ? { range: pair.map((end) => end / divisor), autorange: false, dtick: undefined } : {});
  return { x: range(numbers.slice(0, 2), unit), y: range(numbers.slice(2), 1) };
}

function rememberZoom(chart, changes) {
  chart.description = undefined; // it is no longer as it was drawn
  const before = readRange(`zoom.${chart.id}`, chart.subject);
  const ends = ["xaxis", "yaxis"].flatMap((axis, index) => {
    if (changes[`${axis}.autorange`]) return ["", ""];
    if (!Object.keys(changes).some((key) => key.startsWith(`${axis}.range`))) return [0, 1].map((end) => before[2 * index + end] ?? "");
    return chart.layout[axis].range.map((end) => Number((end * (index ? 1 : chart.unit)).toPrecision(8)));
  });
  writeView({ [`zoom.${chart.id}`]: rangeText(chart.subject, ends) });
}

// `traces` are as figures/chart.py defines them, and `hover` is what a line says under the pointer.
function draw(chart, traces, { hover, x, y, subject, unit = 1, height = PLOT_HEIGHT, ...layout }) {
  const width = chart.clientWidth;
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: themed("--muted") };
  const characters = Math.max(10, Math.floor((width - 90) / 6.5));
  const names = traces.filter((trace) => trace.name).map((trace) => wrapped(trace.name, characters));
  const titleOf = (text = "") => wrapped(text, Math.ceil(characters * (y.type === "category" ? 0.6 : 1)));
  const longerTitle = 18 * (titleOf(x.title).split("<br>").length - 1); // or it would run into the legend
  const axis = ({ title, ...options }) => ({
    title: { text: titleOf(title), standoff: 8 },
    gridcolor: themed("--line"), zeroline: false, automargin: true, exponentformat: "e", minexponent: 5, ...options,
    ...(traces.length ? {} : { visible: false }),
  });
  const nothing = { text: "Nothing to show", showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 };
  const below = longerTitle + legendHeight(names.map((name) => name.split("<br>")), width - MARGIN.l - MARGIN.r, font);
  const fullLayout = {
    width, height: height + below, margin: { ...MARGIN, b: MARGIN.b + below }, font,
    paper_bgcolor: themed("--card"), plot_bgcolor: themed("--card"),
    showlegend: names.length > 0,
    legend: {
      orientation: "h", traceorder: "normal", x: 0, y: -(MARGIN.b + longerTitle) / (height - MARGIN.t - MARGIN.b), yanchor: "top",
      maxheight: height + below,
      itemclick: false, itemdoubleclick: false, font: { color: themed("--text") },
    },
    // On a touch screen a swipe scrolls the page, until the reader picks the chart's zoom or pan button.
    dragmode: chart.layout?.dragmode ?? (matchMedia("(pointer: coarse)").matches ? false : "zoom"),
    hovermode: "closest", hoverdistance: -1,
    hoverlabel: { bgcolor: themed("--card"), bordercolor: themed("--line"), font: { color: themed("--text") } },
    annotations: traces.length ? [] : [nothing],
    ...layout,
  };
  // It takes its room at once, so that nothing moves when it is drawn.
  Object.assign(chart, { ariaBusy: "true" }).style.height = `${fullLayout.height}px`;
  undrawn.set(chart, () => {
    const zoom = zoomOf(chart, subject, unit);
    Object.assign(fullLayout, { xaxis: axis({ ...x, ...zoom.x }), yaxis: axis({ ...y, ...zoom.y }) });
    const data = traces.flatMap((trace) => plotted(trace, hover))
      .map(({ name, ...trace }) => ({ ...trace, showlegend: Boolean(name), name: name && wrapped(name, characters) }));
    const description = JSON.stringify([data, fullLayout, subject]);
    if (chart.description === description) return; // Most changes leave most charts as they are.
    const isNew = !chart.layout;
    Object.assign(chart, { description, subject, unit });
    Plotly.react(chart, data, fullLayout, {
      displaylogo: false, doubleClick: "autosize", showTips: false,
      modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]], toImageButtonOptions: { filename: chart.id, scale: 3 },
    });
    if (isNew) chart.on("plotly_relayout", (changes) => rememberZoom(chart, changes));
  });
  drawSoon();
}

// A line, its markers, and its band.
function plotted({ x, y, low, high, name, notes, colour, width, dash = [], marker, size = 6, opacity = 1, lane, names, owners, nameOf }, hover) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const band = low ? [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: faded(colour, 0.16) }] : [];
  const hovertemplate = notes ? "%{text}<extra></extra>" : name && (names ? hover.replace("%{meta}", "%{text}") : hover);
  return [...band, {
    x, y, name, meta: name && plain(name), text: names ?? notes?.map((note, point) => wrapped(`${note}  ${nameOf(owners[point])}`, 48)), yaxis: lane ? "y2" : "y",
    ...(hovertemplate ? { hovertemplate } : { hoverinfo: "skip" }),
    mode: [width && "lines", marker && "markers"].filter(Boolean).join("+"),
    line: { color: colour, width, dash: dash.length ? dash.map((length) => `${length}px`).join(",") : "solid" },
    marker: { color: colour, symbol: marker, size, opacity, line: { width: marker?.endsWith("-open") ? 1.3 : 0 }, maxdisplayed: width ? 12 : 0 },
  }];
}

// Plotly would label so many places of a log axis that they touch. "D2" means 1, 2 and 5 in each decade.
function logStep(values, characters = 70) {
  const logarithms = values.filter((value) => value > 0).map(Math.log10);
  const decades = logarithms.reduce((a, b) => Math.max(a, b), -Infinity) - logarithms.reduce((a, b) => Math.min(a, b), Infinity);
  return decades < 0.8 || decades > 6 ? undefined : decades < characters / 22 ? "D2" : 1;
}

function axisOf({ title, ticks, range, log, whole, zero, rows }, values, characters) {
  const room = Math.max(6, Math.floor(characters / (ticks?.length ?? 1)));
  return {
    title, range, type: rows ? "category" : log ? "log" : "linear", minorloglabels: "complete",
    ...(ticks && { tickvals: ticks.map(([place]) => place), ticktext: ticks.map(([, text]) => wrapped(text, room)), tickangle: 0 }),
    ...(log && !ticks && { dtick: logStep(values, characters) }),
    ...(whole && values.every((value) => value <= 8) && { dtick: 1 }),
    ...(zero && { rangemode: "tozero", zeroline: true, zerolinecolor: themed("--muted") }),
    ...(rows && { range: [new Set(values).size - 0.5, -0.5], showgrid: false, ticksuffix: " " }),
  };
}

// Each trace costs Plotly milliseconds, and nobody can match a hundred dashes to a legend. So of many lines only the
// winners' keep their looks. Each method's others become one thin trace, in which the pointer still names each line.
function bundled(traces) {
  if (traces.filter((trace) => trace.method).length <= MOST_NAMED_LINES) return traces;
  const winners = traces.filter((trace) => trace.width > 2).slice(0, MOST_NAMED_LINES);
  const others = traces.filter((trace) => !winners.includes(trace));
  const stride = Math.ceil(others.reduce((sum, trace) => sum + trace.x.length, 0) / MOST_POINTS);
  const thinned = (values) => [...values.filter((_, point) => (values.length - 1 - point) % stride === 0), null];
  const joined = (own, look) => ({
    colour: faded(own[0].colour, 0.45), x: own.flatMap((trace) => thinned(trace.x)), y: own.flatMap((trace) => thinned(trace.y)),
    names: own.flatMap((trace) => thinned(trace.x).fill(wrapped(trace.name, 48))), ...look,
  });
  const bundles = [...Map.groupBy(others, (trace) => trace.method)].flatMap(([method, own]) => {
    const dots = own.filter((trace) => trace.x.length <= stride); // A trial that was pruned early has only one point.
    return [joined(own, { name: `${method}: ${own.length} more`, width: 1 }), ...(dots.length ? [joined(dots, { marker: "circle", size: 4 })] : [])];
  });
  return [...bundles, ...winners];
}

// Points without a score lie in a lane of their own, beyond the worse end of the scale.
function withLane(x, y, name, isOnTop) {
  const [lane, rest] = isOnTop ? [[0.91, 1], [0, 0.88]] : [[0, 0.09], [0.12, 1]];
  return {
    x: { ...x, anchor: isOnTop ? "y" : "y2" }, y: { ...y, domain: rest },
    yaxis2: { domain: lane, range: [-1, 1], fixedrange: true, tickvals: [0], ticktext: [name], showgrid: false, zeroline: false, automargin: true },
    shapes: [{ type: "rect", xref: "paper", yref: "paper", x0: 0, x1: 1, y0: lane[0], y1: lane[1], layer: "below", line: { width: 0 }, fillcolor: themed("--inset") }],
  };
}

// `chart` has only the traces that are to be shown. `about` is what else must stay the same for a zoom to hold.
function drawChart(element, chart, { about, byTime, log }) {
  const [timeTitle, unit] = (byTime && chart.time) || [];
  const x = timeTitle ? { title: timeTitle, zero: true } : chart.x;
  const traces = bundled(chart.traces.map((trace) => ({
    ...trace,
    ...(timeTitle && { x: trace.seconds.map((each) => each && each / unit) }),
    ...(chart.y.rows && { y: trace.y.map((name) => wrapped(name, Math.ceil(element.clientWidth / 18))) }),
  })));
  const [xs, ys] = [traces.flatMap((trace) => trace.x), traces.flatMap((trace) => (trace.lane ? [] : trace.y))];
  // One label may list all the lines only where they have their points at the same x. Otherwise it would mix different
  // steps or times under one heading.
  const together = x.whole && traces.length <= 10 && traces.every((trace) => !trace.names && !trace.notes && String(trace.x) === String(traces[0].x));
  const hover = !chart.y.rows && `%{y:.4~g}${together ? "  " : ` (${plain(x.title)}: %{x:,.6~r})<br>`}%{meta}<extra></extra>`;
  // Returns and policy losses go below zero, where a log axis would silently drop them.
  const y = { ...chart.y, log: (log || chart.y.log) && !ys.some((value) => value < 0) };
  const axes = { x: axisOf(x, xs, element.clientWidth / 8), y: axisOf(y, ys) };
  const lane = traces.find((trace) => trace.lane)?.lane;
  draw(element, traces, {
    ...(lane ? withLane(axes.x, axes.y, lane, y.lower_is_better) : axes),
    hover, unit, subject: [about, timeTitle ? "time" : x.title, y.title, axes.x.type, axes.y.type],
    ...(together && { hovermode: "x unified" }),
    ...(chart.y.rows && { height: 100 + 34 * new Set(ys).size }),
  });
}
