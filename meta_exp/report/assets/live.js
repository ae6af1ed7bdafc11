// Follows the runs: asks the server every second for the parts that have changed, and shows them under the same view.
"use strict";

const POLL_MILLISECONDS = 1000;
const SILENT_MILLISECONDS = 4000; // A server that was suspended, or a dead tunnel, leaves a request open.
const GIVE_UP_MILLISECONDS = 120000;
let version = document.currentScript.dataset.version;

// `changed` has null for each part that is gone.
function update(changed) {
  // New rows above the section that is being read must not push it away.
  const reading = scrollY > 0 && all("section").find((section) => section.getBoundingClientRect().bottom > 0.6 * innerHeight);
  const top = reading && reading.getBoundingClientRect().top;
  const wereOn = problems.flatMap((problem) => problem.series).filter((series) => series.isOnByDefault);
  for (const [name, part] of Object.entries(changed)) {
    if (part === null) delete parts[name];
    else parts[name] = part;
  }
  if (changed.content) frame = [...parse(changed.content).querySelectorAll("[data-live]")];
  linkParts();
  // A curve that was shown stays when its trial ends or loses, and a new problem doesn't take the place of this one.
  const staying = wereOn.map(({ id }) => id).filter((id) => parts[`setting ${id}`]?.ticked === false);
  writeView({ problem: readView().problem ?? current?.id, ...withTicks([], { on: staying }) }, { replace: true });
  render();
  if (reading && !reading.hidden) scrollBy(0, reading.getBoundingClientRect().top - top);
}

function showConnection(text, tone, title = "") {
  Object.assign(one("#live"), { hidden: false, className: `tag ${tone}`, title });
  patch(one("#live"), [new Text(text)]);
}

async function ask() {
  const options = { headers: { "If-None-Match": version }, signal: AbortSignal.timeout(GIVE_UP_MILLISECONDS) };
  const answer = await fetch(`content${location.search}`, options);
  return { status: answer.status, text: await answer.text(), newVersion: answer.headers.get("ETag") };
}

async function poll() {
  const showSilence = () => showConnection("not connected", "bad", "meta-report --serve doesn't answer. The page shows the runs as they last were.");
  const silence = setTimeout(showSilence, SILENT_MILLISECONDS);
  const { status, text, newVersion } = await ask().catch(() => ({}));
  clearTimeout(silence);
  // However much there is to draw, four fifths of the time are left to the reader.
  setTimeout(poll, Math.max(POLL_MILLISECONDS, 4 * busyMilliseconds));
  busyMilliseconds = 0;
  if (!status) return showSilence();
  if (status === 403) return showConnection("not connected", "bad", text); // a new server has a new token
  if (status >= 400) return showConnection("can't read the runs", "bad", text);
  showConnection("live", "good");
  if (status === 200 && !isPressing) {
    const started = performance.now();
    version = newVersion;
    update(JSON.parse(text));
    busyMilliseconds += performance.now() - started;
  }
}

poll();
