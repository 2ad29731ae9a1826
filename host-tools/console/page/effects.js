// The effects that wait, each in full, with the buttons that decide it.

/** @import { Approved, Effect, Finding, State } from "./api.js" */
import { decide, getEffect } from "./api.js";
import {
  announce,
  button,
  byId,
  element,
  facts,
  fill,
  plural,
  reconcile,
  report,
  say,
} from "./dom.js";
import { steady } from "./steady.js";
import { visible } from "./text.js";

/** A longer payload is laid out only when asked for, so that an agent cannot freeze the page. */
const FOLDED_BYTES = 32_768;

/** @type {Record<string, string>} */
const VERBS = {
  get: "read from",
  list: "list",
  put: "write to",
  delete: "delete from",
  overwrite: "overwrite, with no undo, in",
  erase: "erase, with no undo, from",
  release: "declassify into",
  fetch: "send a request to",
  invoke: "call",
  spawn: "start",
  start: "run",
  publish: "publish to",
  pay: "pay",
  create: "create",
  drop: "drop",
};

/** The ids of the approved effects whose fate is still to be announced. */
const awaited = new Set();

/** @type {(state: State) => void} */
export function showEffects({ tickets, waiting, refused, trouble, approved }) {
  reconcile(byId("effects"), tickets, (ticket) => ticket, card);
  const more = waiting - tickets.length;
  const none =
    waiting === 0 && (trouble ? "Not known." : "Nothing is waiting within your clearance.");
  say(
    byId("waiting-note"),
    refused.approvals ?? (more > 0 ? `${more} more wait behind these.` : none),
  );
  say(byId("waiting-count"), waiting > 0 && String(waiting));
  document.title = waiting > 0 ? `(${waiting}) Anchorite` : "Anchorite";
  showApproved(approved);
}

/** @type {(ticket: string) => HTMLElement} */
function card(ticket) {
  const article = element("article", "panel effect");
  getEffect(ticket).then(
    (effect) => fill(article, ...contents(ticket, effect, article)),
    // It is asked for again if it still waits.
    () => article.remove(),
  );
  return article;
}

/** @type {(ticket: string, effect: Effect, article: HTMLElement) => (HTMLElement | false)[]} */
function contents(ticket, effect, article) {
  const { tool, op, target, label, findings, bytes } = effect;
  /** @type {(approve: boolean) => Promise<void>} */
  const sign = async (approve) => {
    article.inert = true;
    const done = `${approve ? "Signed, and not carried out yet" : "Denied"}: ${tool} on ${target}`;
    if (approve) awaited.add(effect.id);
    await report(decide(ticket, approve).then(() => done));
    article.inert = false;
  };
  const unfold = () => fill(payload, visible(effect.payload));
  const shown = bytes > FOLDED_BYTES ? button("Show them", "", unfold) : visible(effect.payload);
  const payload = element("pre", "payload", shown);
  payload.tabIndex = 0;
  payload.addEventListener("scroll", () => isRead(article));
  const approve = button("Approve", "approve solid", () => sign(true));
  const deny = button("Deny", "danger", () => sign(false));
  return [
    element(
      "div",
      "title",
      element(
        "h3",
        "",
        element("b", "", tool),
        ` asks to ${VERBS[op] ?? op} `,
        op === "start" ? "on these arguments" : element("b", "", target),
      ),
      element("code", "tag", effect.capability),
    ),
    effect.declassifies &&
      element("p", "alarm", `This takes the key and the payload below out of ${label}.`),
    effect.no_undo &&
      element(
        "p",
        "alarm",
        "This cannot be undone: the history has no room for what it overwrites.",
      ),
    facts([
      [
        "Cell",
        element(
          "span",
          "",
          `${effect.cell}, call ${effect.call} `,
          element("span", "label", label),
        ),
      ],
      ["Reason", effect.reason && element("span", "exact", effect.reason)],
      ["Address", effect.address && element("code", "", effect.address)],
      [op === "fetch" ? "Route" : "Key", effect.key && element("code", "exact", effect.key)],
      ["Amount", op === "pay" && element("b", "", effect.amount)],
    ]),
    findings.length > 0 && element("ul", "findings", ...findings.map(finding)),
    bytes > 0 &&
      element(
        "figure",
        "",
        element(
          "figcaption",
          "",
          `Exactly these ${plural(bytes, "byte")}`,
          effect.binary && ", which are not UTF-8, with escapes",
        ),
        payload,
      ),
    element(
      "div",
      "actions",
      element("span", "hint", effect.id),
      element("span", "unread", "Read to the end to approve"),
      steady(deny),
      steady(approve, () => isRead(article)),
    ),
  ];
}

/** @type {(finding: Finding) => HTMLElement} */
function finding({ rule, meaning, place }) {
  return element("li", "", element("b", "", meaning), ` ${place} `, element("code", "", rule));
}

/**
 * Whether a card's payload has been scrolled to its end.
 * @type {(card: HTMLElement) => boolean}
 */
function isRead(card) {
  const payload = card.querySelector("pre");
  const below = payload ? payload.scrollHeight - payload.scrollTop - payload.clientHeight : 0;
  if (below <= 2 && !payload?.querySelector("button")) card.classList.add("read");
  return card.classList.contains("read");
}

/**
 * An approval lets the gate go on, so what is shown is what the VM then says became of the effect.
 * @type {(approved: Approved[]) => void}
 */
function showApproved(approved) {
  const list = byId("approved");
  byId("sequels").hidden = approved.length === 0;
  /** @type {(it: Approved) => HTMLElement} */
  const row = ({ id, what, tone, text }) => {
    if (tone === "open") awaited.add(id);
    else if (awaited.delete(id)) announce(`${what}\n${text}`, tone === "bad");
    return element("li", `sequel ${tone}`, element("span", "", what), element("b", "", text));
  };
  reconcile(list, approved, ({ id, text }) => `${id} ${text}`, row);
}
