// Parallel coordinates that can be brushed. They are drawn as SVG, since Plotly's need WebGL and have no log scale.
"use strict";

const PARALLEL = { top: 56, bottom: 286, lane: 312, height: 330, side: 40, leastGap: 62 };
let dragged; // the brush that is being drawn: its axis's key, and the heights of its two ends

const stretched = (axis, value) => (axis.log ? Math.log(value) : value);

// A null has no place on the scale, and lies in the lane below it.
function heightOf(axis, value) {
  const [start, end] = axis.range.map((each) => stretched(axis, each));
  return value === null ? PARALLEL.lane : PARALLEL.bottom + (PARALLEL.top - PARALLEL.bottom) * (stretched(axis, value) - start) / (end - start);
}

function valueAt(axis, height) {
  const [start, end] = axis.range.map((each) => stretched(axis, each));
  const value = start + (end - start) * (height - PARALLEL.bottom) / (PARALLEL.top - PARALLEL.bottom);
  return Number((axis.log ? Math.exp(value) : value).toPrecision(6));
}

function ticksOf(axis) {
  if (axis.ticks) return axis.ticks;
  const [low, high] = [...axis.range].sort((a, b) => a - b);
  const series = (first, last, step = 1) => Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, place) => first + place * step);
  let values;
  if (axis.log) {
    const [first, last] = [Math.floor(Math.log10(low)), Math.floor(Math.log10(high))];
    values = series(first, last, Math.ceil((last - first + 1) / 8)).flatMap((power) => (high < 1000 * low ? [1, 2, 5] : [1]).map((digit) => digit * 10 ** power));
  } else {
    const unit = 10 ** Math.floor(Math.log10((high - low) / 7));
    const step = [1, 2, 5, 10].map((digit) => digit * unit).find((each) => each >= (high - low) / 7);
    values = series(Math.ceil(low / step), Math.floor(high / step)).map((place) => place * step);
  }
  const text = (value) => (value && Math.abs(Math.log10(Math.abs(value))) > 5 ? value.toExponential() : String(value));
  return values.filter((value) => low <= value && value <= high).map((value) => [value, text(Number(value.toPrecision(10)))]);
}

// The heights between which each axis is brushed. The view has them as values, which stay right when a range grows.
function brushesOf(method) {
  return method.search.axes.map((axis) => {
    const ends = readRange(`brush.${axis.key}`, method.id).filter(isNumber).map((end) => heightOf(axis, Number(end)));
    const heights = dragged?.key === axis.key ? dragged.heights : ends;
    return heights.length === 2 && heights.every(Number.isFinite) ? [...heights].sort((a, b) => a - b) : undefined;
  });
}

// The lines that pass through every brush, best first, or undefined if there is no brush.
function brushedLines(method, byId) {
  const [{ axes, lines }, brushes] = [method.search, brushesOf(method)];
  const passes = (value, place) => {
    const [brush, height] = [brushes[place], heightOf(axes[place], value)];
    return !brush || (brush[0] <= height && height <= brush[1]);
  };
  return brushes.some(Boolean) ? lines.filter((line) => byId.get(line.series).matches && line.values.every(passes)) : undefined;
}

function drawParallel(method, byId) {
  const [{ axes }, brushes, brushed] = [method.search, brushesOf(method), brushedLines(method, byId)];
  const lines = method.search.lines.filter((line) => byId.get(line.series).matches);
  const gap = Math.max(PARALLEL.leastGap, Math.floor((one("#parallel").clientWidth - 2 * PARALLEL.side) / (axes.length - 1)));
  const xOf = (place) => PARALLEL.side + place * gap;
  const cut = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
  const isBrushed = new Set(brushed ?? lines);

  const path = (line) => shape("polyline", {
    "data-key": line.series,
    class: `${line.outcome} ${isBrushed.has(line) ? "" : "faint"}`,
    points: line.values.map((value, place) => `${xOf(place)},${heightOf(axes[place], value).toFixed(1)}`).join(" "),
  }, shape("title", {}, `${line.note}  ${byId.get(line.series).name}`));

  const axisShape = (axis, place) => {
    const room = Math.floor(Math.min(gap, place % (axes.length - 1) ? gap : 2 * PARALLEL.side) / 6.2);
    const words = axis.title.match(new RegExp(`.{1,${room}}$|.{1,${room - 1}}[ ._]|.{${room}}`, "gs")).slice(-3);
    const hasLane = lines.some((line) => line.values[place] === null);
    const ticks = [...ticksOf(axis), ...(hasLane ? [[null, axis.lane]] : [])];
    const [from, to] = brushes[place] ?? [];
    return shape("g", { "data-key": axis.key, transform: `translate(${xOf(place)})` },
      shape("title", {}, axis.title),
      shape("line", { y1: PARALLEL.top, y2: PARALLEL.bottom }),
      ...words.map((word, row) => shape("text", { class: "title", y: PARALLEL.top - 2 - 12 * (words.length - row) }, word)),
      ...ticks.map(([value, text]) => shape("text", { y: heightOf(axis, value).toFixed(1) }, cut(text, room))),
      ...(brushes[place] ? [shape("rect", { class: "brush", x: -12, width: 24, y: from, height: to - from })] : []),
      shape("rect", { class: "track", "data-key": "track", x: -18, width: 36, y: PARALLEL.top - 10, height: PARALLEL.height - PARALLEL.top + 10 }));
  };

  // The best lines are drawn last, so that they lie on top.
  patch(one("#parallel"), [shape("svg", { width: xOf(axes.length - 1) + PARALLEL.side, height: PARALLEL.height, style: `--colour: ${method.colour}` },
    shape("g", {}, ...lines.map(path).reverse()), ...axes.map(axisShape))]);
  const [best] = brushed ?? [];
  one("#brushed").hidden = !brushed;
  one("#brush-hint").hidden = Boolean(brushed);
  patch(one("#brushed span"), brushed ? [new Text(
    `${brushed.length} of ${lines.length} settings.${best ? ` The best of them: ${best.note}, ${byId.get(best.series).label}` : ""}`)] : []);
  return brushed;
}

// A drag along an axis brushes it, and a click clears it. `done` gets the changes to the view.
function startBrush(track, press, method, byId, done) {
  const axis = method.search.axes.find(({ key }) => key === track.parentNode.dataset.key);
  const heightAt = ({ clientY }) => Math.max(PARALLEL.top - 10, Math.min(PARALLEL.height, clientY - track.ownerSVGElement.getBoundingClientRect().top));
  const start = heightAt(press);
  const listening = new AbortController();
  const listen = (event, action) => addEventListener(event, action, { signal: listening.signal });
  const end = (changes) => {
    listening.abort();
    dragged = undefined;
    done(changes);
  };
  press.preventDefault();
  listen("pointermove", (event) => {
    dragged = { key: axis.key, heights: [start, heightAt(event)] };
    drawParallel(method, byId);
  });
  listen("pointercancel", () => end({}));
  listen("pointerup", (event) => {
    const ends = Math.abs(heightAt(event) - start) > 3 ? [start, heightAt(event)].map((height) => valueAt(axis, height)) : [];
    end({ [`brush.${axis.key}`]: rangeText(method.id, ends) });
  });
}
