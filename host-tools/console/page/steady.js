// Sees to it that a click does only what the person aimed at.

/** How long a button must have stood still, and how soon a second click is part of the first. */
const SETTLE_MS = 700;
/** How far apart the two taps of a double tap can be. */
const NEAR_PX = 48;
const WATCH_MS = 100;

/**
 * @typedef {{screen: string, layout: string, extent: number, since: number}} Place
 * @type {WeakMap<Element, {ready: () => boolean, place?: Place}>}
 */
const watched = new WeakMap();
let last = { x: 0, y: 0, time: -Infinity };

/**
 * Keeps a button off until it has stood still for a moment, and while it is not `ready`. It is not
 * `disabled`, since it would then lose the focus.
 * @type {<T extends HTMLElement>(button: T, ready?: () => boolean) => T}
 */
export function steady(button, ready = () => true) {
  button.ariaDisabled = "true";
  watched.set(button, { ready });
  return button;
}

export function guardClicks() {
  document.addEventListener("click", check, { capture: true });
  window.setInterval(watch, WATCH_MS);
  // A button that has just moved must look as dead as it is, or a click on it would vanish.
  const changes = { childList: true, subtree: true, attributeFilter: ["hidden"] };
  new MutationObserver(watch).observe(document.body, changes);
}

/**
 * The second half of a double click is dropped, whatever has come to lie under it.
 * @type {(click: MouseEvent) => void}
 */
function check(click) {
  const button = click.target instanceof Element && click.target.closest("button");
  if (!button) return;
  watch();
  const { clientX: x, clientY: y, timeStamp: time, detail: count } = click;
  const near = time - last.time < SETTLE_MS && Math.hypot(x - last.x, y - last.y) < NEAR_PX;
  last = { x, y, time };
  // A press of a key has a count of 0, and no place.
  if (button.ariaDisabled === "true" || count > 1 || (count > 0 && near)) {
    click.preventDefault();
    click.stopPropagation();
  }
}

/**
 * A button has moved if it is elsewhere on the screen, unless the person scrolled it there. The
 * browser scrolls too, when what is scrolled gets shorter.
 */
function watch() {
  const scrollers = [document.documentElement, document.getElementById("cells")];
  const [pageExtent = 0, cellsExtent = 0] = scrollers.map((it) => it?.scrollHeight);
  const now = performance.now();
  /** @type {[HTMLElement, boolean][]} */
  const verdicts = [];
  for (const button of document.querySelectorAll("button")) {
    const state = watched.get(button);
    if (!state) continue;
    const { x, y, width } = button.getBoundingClientRect();
    const screen = `${x} ${y} ${width}`;
    const layout = `${button.offsetLeft} ${button.offsetTop} ${width}`;
    const extent = pageExtent + (scrollers[1]?.contains(button) ? cellsExtent : 0);
    const was = state.place;
    const still = was && (was.screen === screen || (was.layout === layout && was.extent <= extent));
    const since = still ? was.since : now;
    state.place = { screen, layout, extent, since };
    verdicts.push([button, state.ready() && width > 0 && now - since >= SETTLE_MS]);
  }
  for (const [button, on] of verdicts) button.ariaDisabled = String(!on);
}
