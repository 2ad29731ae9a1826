// What came of the person's decisions. An approval only lets the gate go on, so this is the VM's word.

/** @import { Decided } from "./api.js" */
import { byId, element, reconcile, say } from "./dom.js";
import { announce, speak } from "./tell.js";

/** @type {Map<string, string>} */
let told = new Map();

/**
 * The latest decision is shown where its card was, as `inPlace`, and the others in a list.
 * @type {(decided: Decided[], inPlace: Decided | undefined, waiting: string[]) => void}
 */
export function showDecided(decided, inPlace, waiting) {
  for (const it of decided) {
    if ((told.get(it.ticket) ?? it.text) === it.text) continue;
    // Bad news that has no place in sight must not be missed.
    if (it.tone === "bad" && it !== inPlace) announce(`${it.what}\n${it.text}`, true);
    else speak(`${it.text}: ${it.what}`);
  }
  told = new Map(decided.map(({ ticket, text }) => [ticket, text]));
  const rest = decided.filter((it) => it !== inPlace && !waiting.includes(it.ticket));
  byId("sequels").hidden = rest.length === 0;
  /** @type {(it: Decided) => HTMLElement} */
  const row = ({ what, tone, text }) =>
    element("li", `sequel ${tone}`, element("b", "", text), element("span", "", what));
  reconcile(byId("decided"), rest, ({ ticket, text }) => `${ticket} ${text}`, row);
}

/**
 * Turns a card into its outcome, or brings that up to date.
 * @type {(card: HTMLElement, decided: Decided) => void}
 */
export function showOutcome(card, { what, tone, text }) {
  const heading = card.querySelector(":scope > h3") ?? element("h3", "");
  if (!(heading instanceof HTMLElement)) return;
  card.className = `panel sequel ${tone}`;
  say(heading, text);
  if (heading.isConnected) return;
  const held = card.contains(document.activeElement);
  heading.tabIndex = -1;
  card.replaceChildren(heading, element("span", "", what));
  if (held) heading.focus();
}
