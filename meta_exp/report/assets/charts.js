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

// The legend goes below the chart, which grows to hold all of it, so that a downloaded picture names every line.
function legendHeight(traces, width, font) {
  ruler.font = `${font.size}px ${font.family}`;
  const names = traces.filter((trace) => trace.showlegend).map((trace) => trace.name.split("<br>"));
  const widths = names.map((lines) => 55 + Math.max(...lines.map((line) => ruler.measureText(line).width)));
  const fitInOneRow = widths.reduce((sum, each) => sum + each, 0) < width;
  const columns = fitInOneRow ? names.length : Math.max(1, Math.floor(width / Math.max(...widths)));
  const rowHeight = 5 + 14.5 * Math.max(1, ...names.map((lines) => lines.length));
  return names.length ? 10 + rowHeight * Math.ceil(names.length / columns) : 0;
}

// The zoom is kept in the view as x0,x1,y0,y1. `unit` turns the x axis into seconds, as its unit changes with time.
function zoomOf(chart, unit) {
  const numbers = listOf(readView()[`zoom.${chart.id}`]);
  const range = (pair, divisor) =>
    (pair.length === 2 && pair.every(isNumber) ? { range: pair.map((end) => end / divisor), autorange: false } : {});
  return { x: range(numbers.slice(0, 2), unit), y: range(numbers.slice(2), 1) };
}

function rememberZoom(chart, changes) {
  chart.description = undefined; // it is no longer as it was drawn
  const before = listOf(readView()[`zoom.${chart.id}`]);
  const ends = ["xaxis", "yaxis"].flatMap((axis, index) => {
    if (changes[`${axis}.autorange`]) return ["", ""];
    if (!Object.keys(changes).some((key) => key.startsWith(`${axis}.range`))) return [0, 1].map((end) => before[2 * index + end] ?? "");
    return chart.layout[axis].range.map((end) => Number((end * (index ? 1 : chart.unit)).toPrecision(8)));
  });
  writeView({ [`zoom.${chart.id}`]: ends.some((end) => end !== "") ? ends.join(",") : "" });
}

function draw(chart, given, { x, y, unit = 1, height = PLOT_HEIGHT, ...layout }) {
  const width = chart.clientWidth;
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: themed("--muted") };
  const characters = Math.max(10, Math.floor((width - 90) / 6.5));
  const traces = given.map(({ name, ...trace }) => ({ ...trace, showlegend: Boolean(name), name: name && wrapped(name, characters) }));
  const zoom = zoomOf(chart, unit);
  const axis = ({ title, ...options }) => ({
    title: { text: title && wrapped(title, characters), standoff: 8 },
    gridcolor: themed("--line"), zeroline: false, automargin: true, exponentformat: "e", minexponent: 5, ...options,
    ...(traces.length ? {} : { visible: false }),
  });
  const nothing = { text: "Nothing to show", showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 };
  const below = legendHeight(traces, width - MARGIN.l - MARGIN.r, font);
  const fullLayout = {
    xaxis: axis({ ...x, ...zoom.x }), yaxis: axis({ ...y, ...zoom.y }),
    width, height: height + below, margin: { ...MARGIN, b: MARGIN.b + below }, font,
    paper_bgcolor: themed("--card"), plot_bgcolor: themed("--card"),
    showlegend: traces.some((trace) => trace.showlegend),
    legend: {
      orientation: "h", traceorder: "normal", x: 0, y: -MARGIN.b / (height - MARGIN.t - MARGIN.b), yanchor: "top",
      maxheight: height + below,
      itemclick: false, itemdoubleclick: false, font: { color: themed("--text") },
    },
    // On a touch screen a swipe scrolls the page, until the reader picks the chart's zoom or pan button.
    dragmode: chart.layout?.dragmode ?? (matchMedia("(pointer: coarse)").matches ? false : "zoom"),
    hovermode: "closest",
    hoverlabel: { bgcolor: themed("--card"), bordercolor: themed("--line"), font: { color: themed("--text") } },
    annotations: traces.length ? [] : [nothing],
    ...layout,
  };
  // Most changes leave most charts as they are, and drawing is what takes the time.
  const description = JSON.stringify([traces, fullLayout]);
  if (chart.description === description) return;
  const isNew = !chart.layout;
  Object.assign(chart, { description, unit });
  Plotly.react(chart, traces, fullLayout, {
    displaylogo: false, doubleClick: "autosize", showTips: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]], toImageButtonOptions: { filename: chart.id, scale: 3 },
  });
  if (isNew) chart.on("plotly_relayout", (changes) => rememberZoom(chart, changes));
}

// A line, its markers, and its band.
function plotted({ x, y, low, high, name, notes, colour, width, dash = [], marker, size = 6 }, hover) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const band = low ? [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: faded(colour, 0.16) }] : [];
  const hovertemplate = notes ? "%{text}<extra></extra>" : name && !y.every((each) => typeof each === "string") && hover;
  return [...band, {
    x, y, name, meta: name && plain(name), text: notes?.map(plain), ...(hovertemplate ? { hovertemplate } : { hoverinfo: "skip" }),
    mode: [width && "lines", marker && "markers"].filter(Boolean).join("+"),
    line: { color: colour, width, dash: dash.length ? dash.map((length) => `${length}px`).join(",") : "solid" },
    marker: { color: colour, symbol: marker, size, maxdisplayed: width ? 12 : 0 },
  }];
}

function axisOf({ title, ticks, range, log, whole, zero, rows }, values, characters) {
  const room = Math.max(6, Math.floor(characters / (ticks?.length ?? 1)));
  return {
    title, range, type: rows ? "category" : log ? "log" : "linear", minorloglabels: "complete",
    ...(ticks && { tickvals: ticks.map(([place]) => place), ticktext: ticks.map(([, text]) => wrapped(text, room)), tickangle: 0 }),
    ...(whole && values.every((value) => value <= 8) && { dtick: 1 }),
    ...(zero && { rangemode: "tozero", zeroline: true, zerolinecolor: themed("--muted") }),
    ...(rows && { range: [new Set(values).size - 0.5, -0.5], showgrid: false, ticksuffix: " " }),
  };
}

// `chart` has only the traces that are to be shown.
function drawChart(element, chart, { byTime, log }) {
  const [timeTitle, unit] = (byTime && chart.time) || [];
  const x = timeTitle ? { title: timeTitle, zero: true } : chart.x;
  const traces = chart.traces.map((trace) => ({
    ...trace,
    ...(timeTitle && { x: trace.seconds.map((each) => each && each / unit) }),
    ...(chart.y.rows && { y: trace.y.map((name) => wrapped(name, Math.ceil(element.clientWidth / 18))) }),
  }));
  const [xs, ys] = [traces.flatMap((trace) => trace.x), traces.flatMap((trace) => trace.y)];
  // One label may list all the lines only where they have their points at the same x. Otherwise it would mix different
  // steps or times under one heading.
  const longest = traces.reduce((most, trace) => (most.length < trace.x.length ? trace.x : most), []);
  const together = x.whole && traces.length <= 10 && traces.every((trace) => trace.x.every((value, index) => value === longest[index]));
  const hover = `%{y:.4~g}${together ? "  " : ` (${plain(x.title)}: %{x:,.6~r})<br>`}%{meta}<extra></extra>`;
  // Returns and policy losses go below zero, where a log axis would silently drop them.
  const y = { ...chart.y, log: log && !ys.some((value) => value < 0) };
  draw(element, traces.flatMap((trace) => plotted(trace, hover)), {
    x: axisOf(x, xs, element.clientWidth / 8), y: axisOf(y, ys), unit,
    ...(together && { hovermode: "x unified", hoverdistance: 1 }),
    ...(chart.y.rows && { height: 100 + 34 * new Set(ys).size }),
  });
}
