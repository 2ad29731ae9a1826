// Builds the page. All text goes through here, so none becomes markup and none stays unseen.

import { visible } from "./text.js";

/** @typedef {Node | string | null | false} Child */

/** @type {WeakMap<Element, string>} */
const said = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  fill(made, ...children);
  return made;
}

/** @type {(parent: Element, ...children: Child[]) => void} */
export function fill(parent, ...children) {
  /** @type {(child: Child) => (Node | string)[]} */
  const nodes = (child) =>
    typeof child === "string" ? [visible([{ written: child, hides: null }])] : child ? [child] : [];
  parent.replaceChildren(...children.flatMap(nodes));
}

/**
 * Shows a text, or hides the element if there is none. The same text is not announced twice.
 * @type {(target: HTMLElement, text: string | null | false) => void}
 */
export function say(target, text) {
  target.hidden = !text;
  if (said.get(target) !== (text || "")) fill(target, text);
  said.set(target, text || "");
}

/** @type {(id: string) => HTMLElement} */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @type {(id: string) => HTMLInputElement} */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * An item's heading, which takes the focus when what had it goes.
 * @type {(...children: Child[]) => HTMLElement}
 */
export function heading(...children) {
  const made = element("h3", "", ...children);
  made.tabIndex = -1;
  return made;
}

/** @type {(text: string, className: string, act: () => void) => HTMLButtonElement} */
export function button(text, className, act) {
  const made = element("button", className, text);
  made.type = "button";
  made.addEventListener("click", act);
  return made;
}

/** @type {(pairs: [string, Child][]) => HTMLElement} */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value);
  const rows = shown.flatMap(([name, value]) => [
    element("dt", "", name),
    element("dd", "", value),
  ]);
  return element("dl", "", ...rows);
}

/**
 * Gives `parent` one child for each item. A child whose key stays is left alone, with its focus,
 * its selection and its place in a scroll.
 * @template T
 * @param {HTMLElement} parent
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => HTMLElement} make
 */
export function reconcile(parent, items, keyOf, make) {
  const keys = new Set(items.map(keyOf));
  const kept = new Map(
    [...parent.children].map((child) => [child.getAttribute("data-key"), child]),
  );
  for (const [key, child] of kept) if (!keys.has(key ?? "")) child.remove();
  let next = parent.firstElementChild;
  for (const item of items) {
    const child = kept.get(keyOf(item)) ?? make(item);
    if (child === next) {
      next = child.nextElementSibling;
    } else {
      child.setAttribute("data-key", keyOf(item));
      parent.insertBefore(child, next);
    }
  }
}

/** @type {(count: number, noun: string) => string} */
export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(time: number) => string} */
export const date = (time) =>
  new Date(Math.min(time, 253_402_300_799_000)).toISOString().slice(0, 19).replace("T", " ");
