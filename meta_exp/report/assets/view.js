// The view is everything that a reader has chosen. It lives in the address, after the #, and nowhere else,
// so that a reload, a pasted link and Back all bring it back.
"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// Strings among the children become text nodes, so nothing is ever parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function readView() {
  const text = location.hash.slice(1);
  return Object.fromEntries(new URLSearchParams(/^\w+$/.test(text) ? { section: text } : text));
}

// An empty value takes its key out of the address.
function addressWith(changes) {
  const entries = Object.entries({ ...readView(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries).toString().replaceAll("%2C", ",")}`;
}

// The state marks the entries of the history that the page made, as opposed to an address that was pasted.
function writeView(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"]("visited", "", address);
}

const listOf = (text) => (text ? text.split(",") : []);

// A zoom means nothing once its chart shows something else.
function withoutZoom(isAffected = () => true) {
  const keys = Object.keys(readView()).filter((key) => key.startsWith("zoom.") && isAffected(key.slice("zoom.".length)));
  return Object.fromEntries(keys.map((key) => [key, ""]));
}
