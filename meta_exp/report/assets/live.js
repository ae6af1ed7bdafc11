// Follows the runs: asks the server for newer content every second, and puts it into the page under the same view.
"use strict";

const POLL_MILLISECONDS = 1000;
let version = document.currentScript.dataset.version;
const received = new Map(); // what the server last sent for each part, before the script changed it
let isPressing = false;

// A redraw in the middle of a drag or a click would end it. Plotly keeps some events to itself, so these listen first.
addEventListener("pointerdown", ({ button }) => { isPressing = button === 0; }, true);
addEventListener("pointermove", ({ buttons }) => { isPressing &&= buttons > 0; }, true);
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => { isPressing = false; }, true);

function showContent(html) {
  const opened = all("details[open]").map((details) => details.id);
  const focused = document.activeElement.id;
  // New rows above the section that is being read must not push it away.
  const reading = scrollY > 0 && all("section").find((section) => section.getBoundingClientRect().bottom > 0.6 * innerHeight);
  const top = reading && reading.getBoundingClientRect().top;
  for (const part of new DOMParser().parseFromString(html, "text/html").querySelectorAll("[data-live]")) {
    const text = part.innerHTML;
    if (received.get(part.id) !== text) document.getElementById(part.id).replaceChildren(...part.childNodes);
    received.set(part.id, text);
  }
  for (const details of all("details")) details.open = opened.includes(details.id);
  // A new problem may sort before the one on the screen, and must not take its place.
  if (current && !readView().problem) writeView({ problem: current.id }, { replace: true });
  readData();
  render();
  if (reading) scrollBy(0, reading.getBoundingClientRect().top - top);
  document.getElementById(focused)?.focus({ preventScroll: true });
}

function showConnection(text, tone, title = "") {
  if (one("#live").textContent !== text) Object.assign(one("#live"), { hidden: false, textContent: text, className: `tag ${tone}`, title });
}

async function ask() {
  const answer = await fetch(`content${location.search}`, { headers: { "If-None-Match": version } });
  return { status: answer.status, text: await answer.text(), newVersion: answer.headers.get("ETag") };
}

async function poll() {
  const { status, text, newVersion } = await ask().catch(() => ({}));
  setTimeout(poll, POLL_MILLISECONDS);
  if (!status) return showConnection("not connected", "bad", "meta-report --serve has stopped. The page shows the runs as they last were.");
  if (status === 403) return showConnection("not connected", "bad", text); // a new server has a new token
  if (status >= 400) return showConnection("can't read the runs", "bad", text);
  showConnection("live", "good");
  if (status === 200 && !isPressing) {
    version = newVersion;
    showContent(text);
  }
}

poll();
