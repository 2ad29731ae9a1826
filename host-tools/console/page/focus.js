// Keeps the keyboard's place while the page changes, and keeps that place in sight.

import { byId } from "./dom.js";

/** The bar at the top changes its height, and the browser must scroll nothing beneath it. */
export function keepFocusInSight() {
  const top = byId("top");
  const reserve = () => {
    document.documentElement.style.setProperty("--top", `${top.offsetHeight}px`);
    const held = document.activeElement;
    if (!held?.matches(":focus-visible") || top.contains(held)) return;
    const edge = held.getBoundingClientRect().top;
    if (edge >= 0 && edge < top.offsetHeight) held.scrollIntoView({ block: "nearest" });
  };
  new ResizeObserver(reserve).observe(top);
}

/**
 * If `change` takes away what has the focus, that passes to the nearest item that is left, or else to
 * the section's heading. It never passes to a button, which a second press of a key would work.
 * @type {(change: () => void) => void}
 */
export function keepingFocus(change) {
  const held = document.activeElement;
  if (!held || held === document.body) return change();
  const heirs = heirsOf(held);
  const { top, bottom } = held.getBoundingClientRect();
  change();
  const holder = document.activeElement;
  if (holder && holder !== document.body && isShown(holder)) return;
  // Someone who has scrolled away from it is not brought back.
  heirs.find(isShown)?.focus({ preventScroll: bottom < 0 || top > innerHeight });
}

/** @type {(target: Element) => boolean} */
const isShown = (target) => target.getClientRects().length > 0;

/** @type {(held: Element) => HTMLElement[]} */
function heirsOf(held) {
  const item = held.closest("[data-key]");
  const items = [...(item?.parentElement?.children ?? [])];
  const at = item ? items.indexOf(item) : 0;
  const nearest = [...items.slice(at), ...items.slice(0, at).reverse()];
  const heading = held.closest("section")?.querySelector("h2");
  return [...nearest.map((it) => it.querySelector("h3, summary")), heading, byId("waiting-title")]
    .filter((it) => it instanceof HTMLElement)
    .filter((it) => it !== held);
}
