// Finding, making and changing elements.
"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// Strings among the children become text nodes, so nothing is ever parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Only for what the templates have rendered, in which users' text is escaped.
const parse = (html) => element("template", { innerHTML: html }).content;

// The document listens, so that elements which come later need no listeners of their own.
function on(event, selector, action) {
  document.addEventListener(event, (details) => {
    const target = details.target.closest?.(selector);
    if (target) action(target, details);
  });
}

// A redraw in the middle of a drag or a click would end it. Plotly keeps some events to itself, so these listen first.
let isPressing = false;
addEventListener("pointerdown", ({ button }) => { isPressing = button === 0; }, true);
addEventListener("pointermove", ({ buttons }) => { isPressing &&= buttons > 0; }, true);
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => { isPressing = false; }, true);

// Makes the children of `parent` equal to `wanted`, and touches only what differs. So the focus, the selected text,
// an open menu and a scroll bar's place all outlast a change. Nodes are paired by id or data-key, and else in order.
function patch(parent, wanted) {
  const keyOf = (node) => node.id || node.dataset?.key;
  const children = [...parent.childNodes];
  const keyed = new Map(children.filter(keyOf).map((node) => [keyOf(node), node]));
  const others = children.filter((node) => !keyOf(node));
  const nodes = new Set([...wanted].map((fresh) => {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : others.shift();
    keyed.delete(keyOf(fresh));
    return old?.nodeName === fresh.nodeName ? patchNode(old, fresh) : fresh;
  }));
  for (const child of children) if (!nodes.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // To move a node would take away its focus and its selection, so those in its way make room instead.
    if (node !== next && node.parentNode === parent && isInUse(node)) {
      while (next !== node) (next = next.nextSibling).previousSibling.remove();
    }
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

function patchNode(old, fresh) {
  if (old.matches?.(".chart") || old.isEqualNode(fresh)) return old; // a chart's inside is Plotly's
  if (!old.attributes) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, fresh.childNodes);
  return old;
}
