// The effects that wait, each in full, with the buttons that decide it.

/** @import { Effect, Finding, Progress, State } from "./api.js" */
import { decide, getEffect } from "./api.js";
import { showDecided, showOutcome } from "./decided.js";
import {
  button,
  byId,
  element,
  facts,
  fill,
  heading,
  inputById,
  plural,
  reconcile,
  say,
} from "./dom.js";
import { progressLine } from "./progress.js";
import { steady } from "./steady.js";
import { confirmed, report } from "./tell.js";
import { visible } from "./text.js";

/** Whether one does wait there is itself above the person's clearance. */
const NOTHING =
  "Nothing is waiting within your clearance. Effects above it may be waiting for someone else.";
const REASON_BYTES = 500;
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

/** @type {WeakMap<Element, () => void>} */
const updaters = new WeakMap();
/** @type {Pick<State, "progress" | "now">} */
let latest = { progress: {}, now: 0 };

/** @type {(state: State) => void} */
export function showEffects(state) {
  const { tickets, waiting, refused, trouble, decided } = state;
  latest = state;
  const list = byId("effects");
  const shown = [...list.children].map((card) => card.getAttribute("data-key") ?? "");
  // The latest decision keeps its card's place, which is after the cards that were before it.
  const [last] = decided;
  const inPlace = [last].find(
    (it) => it && shown.includes(it.ticket) && !state.progress[it.ticket],
  );
  const order = [...tickets];
  if (inPlace) {
    const before = shown.slice(0, shown.indexOf(inPlace.ticket));
    order.splice(order.findLastIndex((it) => before.includes(it)) + 1, 0, inPlace.ticket);
  }
  reconcile(list, order, (ticket) => ticket, card);
  for (const it of list.querySelectorAll("article")) {
    if (inPlace && it.dataset.key === inPlace.ticket) showOutcome(it, inPlace);
    else updaters.get(it)?.();
  }
  const more = waiting - tickets.length;
  const none = waiting === 0 && (trouble ? "Not known." : NOTHING);
  say(
    byId("waiting-note"),
    refused.approvals ?? (more > 0 ? `${more} more wait behind these.` : none),
  );
  say(byId("waiting-count"), waiting > 0 && String(waiting));
  document.title = waiting > 0 ? `(${waiting}) Anchorite` : "Anchorite";
  showDecided(decided, inPlace, tickets);
}

/** @type {(ticket: string) => HTMLElement} */
function card(ticket) {
  const article = element("article", "panel effect");
  getEffect(ticket).then(
    (effect) => draw(article, ticket, effect),
    // It is asked for again if it still waits.
    () => article.remove(),
  );
  return article;
}

/** @type {(article: HTMLElement, ticket: string, effect: Effect) => void} */
function draw(article, ticket, effect) {
  const { tool, op, target } = effect;
  const title = heading(
    element("b", "", tool),
    ` asks to ${VERBS[op] ?? op} `,
    op === "start" ? "on these arguments" : element("b", "", target),
  );
  title.id = `effect-${effect.id}`;
  article.setAttribute("aria-labelledby", title.id);
  /** @type {(approve: boolean, reason: string | null) => Promise<void>} */
  const sign = async (approve, reason) => {
    article.ariaBusy = "true";
    const done = `${approve ? "Signed" : "Denied"}: ${tool} on ${target}`;
    await report(decide(ticket, approve, reason).then(() => done));
    article.ariaBusy = null;
  };
  const deny = button("Deny", "danger", async () => {
    const reason = await askReason(`Deny ${tool} on ${target}?`);
    if (reason !== null) await sign(false, reason || null);
  });
  const approve = button("Approve", "approve solid", () => sign(true, null));
  const bar = element("p", "barred");
  bar.id = `barred-${effect.id}`;
  for (const it of [deny, approve]) it.setAttribute("aria-describedby", `${title.id} ${bar.id}`);
  /** @type {(why: "cannot_approve" | "cannot_deny") => boolean} */
  const may = (why) => !article.ariaBusy && latest.progress[ticket]?.[why] === null;
  const { line, show } = progressLine();
  const update = () => {
    const progress = latest.progress[ticket];
    if (!progress) return;
    show(progress, latest.now);
    say(bar, barred(progress));
    article.classList.toggle("not-yours", progress.cannot_approve !== null);
  };
  fill(
    article,
    element("div", "title", title, element("code", "tag", effect.capability)),
    line,
    ...details(effect, article),
    bar,
    element(
      "div",
      "actions",
      element("span", "id", effect.id),
      element("span", "unread", "Read to the end to approve"),
      element(
        "div",
        "buttons",
        steady(deny, () => may("cannot_deny")),
        steady(approve, () => isRead(article) && may("cannot_approve")),
      ),
    ),
  );
  updaters.set(article, update);
  update();
}

/** @type {(progress: Progress) => string | null} */
function barred({ cannot_approve: approve, cannot_deny: deny }) {
  if (approve !== null && approve === deny) return `You may not decide this: ${approve}`;
  const lines = [
    approve && `You may not approve this: ${approve}`,
    deny && `You may not deny this: ${deny}`,
  ];
  return lines.filter(Boolean).join("\n");
}

/**
 * Answers null if the person thought better of it.
 * @type {(question: string) => Promise<string | null>}
 */
async function askReason(question) {
  const field = inputById("deny-reason");
  const check = () => {
    const fits = new TextEncoder().encode(field.value.trim()).length <= REASON_BYTES;
    field.setCustomValidity(fits ? "" : `A reason has at most ${REASON_BYTES} bytes.`);
  };
  fill(byId("deny-title"), question);
  field.value = "";
  field.oninput = check;
  check();
  return (await confirmed("deny")) ? field.value.trim() : null;
}

/** @type {(effect: Effect, article: HTMLElement) => (HTMLElement | false)[]} */
function details(effect, article) {
  const { op, label, findings, bytes } = effect;
  const unfold = () => {
    fill(payload, visible(effect.payload));
    payload.focus();
  };
  const shown = bytes > FOLDED_BYTES ? button("Show them", "", unfold) : visible(effect.payload);
  const payload = element("pre", "payload", shown);
  payload.tabIndex = 0;
  payload.role = "group";
  payload.ariaLabel = "Payload";
  payload.addEventListener("scroll", () => isRead(article));
  const cell = `${effect.cell}, call ${effect.call} `;
  return [
    effect.declassifies &&
      element("p", "alarm", `This takes the key and the payload below out of ${label}.`),
    effect.no_undo &&
      element(
        "p",
        "alarm",
        "This cannot be undone: the history has no room for what it overwrites.",
      ),
    facts([
      ["Amount", op === "pay" && element("b", "amount", effect.amount)],
      ["Cell", element("span", "", cell, element("span", "label", label))],
      ["Why it waits", effect.reason && element("span", "exact", effect.reason)],
      ["Address", effect.address && element("code", "", effect.address)],
      [op === "fetch" ? "Route" : "Key", effect.key && element("code", "exact", effect.key)],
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
