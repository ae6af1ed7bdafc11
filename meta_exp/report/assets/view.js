// The view is everything that a reader has chosen. It lives in the address, after the #, and nowhere else,
// so that a reload, a pasted link and Back all bring it back.
"use strict";

const listOf = (text) => (text ? text.split(",") : []);
const isNumber = (text) => text.trim() !== "" && Number.isFinite(Number(text));

function readView() {
  const text = location.hash.slice(1);
  return Object.fromEntries(new URLSearchParams(/^\w+$/.test(text) ? { section: text } : text));
}

// An empty value takes its key out of the address.
function addressWith(changes) {
  const entries = Object.entries({ ...readView(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries).toString().replaceAll("%2C", ",")}`;
}

function writeView(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", address);
}

// A range, such as a zoom or a brush, means nothing once its chart shows something else. So it is stored after a hash
// of its subject, and holds only for that subject.
const hashOf = (subject) => [...JSON.stringify(subject)].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 36 ** 4, 0).toString(36);
const rangeText = (subject, ends) => (ends.some((end) => end !== "") ? [hashOf(subject), ...ends].join(",") : "");

function readRange(key, subject) {
  const [hash, ...ends] = listOf(readView()[key]);
  return hash === hashOf(subject) ? ends : [];
}

// The place on the page is a section, and how many pixels past its start the reader has scrolled.
const pastStart = (section) => Math.round(parseFloat(getComputedStyle(section).scrollMarginTop) - section.getBoundingClientRect().top);

function currentPlace() {
  const section = all("section:not([hidden])").findLast((each) => pastStart(each) >= -1);
  return { section: section?.id, past: section && Math.max(0, pastStart(section)) };
}

function scrollToPlace({ section: id, past }) {
  const section = all("section:not([hidden])").find((each) => each.id === id);
  scrollTo(0, section ? scrollY - pastStart(section) + (Number(past) || 0) : 0);
}
