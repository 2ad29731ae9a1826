// Keeps the page current, and shows what was verified.

/** @import { Check, State, Verified } from "./api.js" */
import { getState, SignedOut, signOut } from "./api.js";
import { listenToCellButtons, showCells } from "./cells.js";
import { byId, element, facts, plural, reconcile, say } from "./dom.js";
import { showEffects } from "./effects.js";
import { keepFocusInSight, keepingFocus } from "./focus.js";
import { guardClicks } from "./steady.js";
import { listenToStoryForm } from "./story.js";
import { report } from "./tell.js";
import { listenToTrail, showTrail, trailView } from "./trail.js";

const POLL_MS = 500;

let asked = 0;
let timer = 0;

async function refresh() {
  const turn = ++asked;
  clearTimeout(timer);
  const state = await getState(trailView()).catch((/** @type {Error} */ error) => error);
  // An answer that a later question has overtaken is dropped.
  if (turn !== asked) return;
  if (state instanceof SignedOut) return showSignedOut(state.message);
  timer = window.setTimeout(refresh, POLL_MS);
  if (state instanceof Error) return showLink(state.message);
  keepingFocus(() => {
    showFrame(state);
    showLink(state.trouble);
    showVerified(state.verified);
    showEffects(state);
    showCells(state);
    showTrail(state);
  });
}

/** @type {(state: State) => void} */
function showFrame({ person, refused }) {
  for (const part of document.querySelectorAll("nav, main")) part.toggleAttribute("hidden", false);
  say(byId("person"), person);
  byId("sign-out").hidden = person === null;
  // A part for which the person lacks the right would only say so.
  for (const it of document.querySelectorAll("#to-cells, aside > :first-child")) {
    it.toggleAttribute("hidden", refused.cells !== null);
  }
  for (const it of document.querySelectorAll("#to-story, #story, #to-audit, #audit")) {
    it.toggleAttribute("hidden", refused.audit !== null);
  }
}

/**
 * Nothing that the person was shown stays in the page for the next one.
 * @type {(why: string) => void}
 */
function showSignedOut(why) {
  document.removeEventListener("acted", refresh);
  document.removeEventListener("visibilitychange", refresh);
  const wasOpen = document.querySelector("main:not([hidden])") !== null;
  const parts = "nav, main, dialog, #caveat, #spoken, #top button, #top span, #trouble, #notice";
  for (const part of document.querySelectorAll(parts)) part.remove();
  document.title = "Anchorite";
  say(byId("signed-out-why"), why);
  byId("signed-out").hidden = false;
  if (wasOpen) byId("signed-out-title").focus();
}

/** @type {(trouble: State["trouble"]) => void} */
function showLink(trouble) {
  document.body.classList.toggle("stale", trouble !== null);
  say(byId("link"), trouble ? "Not connected" : "Live");
  say(byId("trouble"), trouble && `What you see is out of date: ${trouble}`);
}

/** @type {(verified: Verified) => void} */
function showVerified(verified) {
  say(byId("instance"), verified.instance);
  say(byId("caveat"), verified.caveat);
  reconcile(byId("verified"), [verified], JSON.stringify, () => {
    const passed = verified.checks.filter((check) => check.passed);
    const missing = verified.checks.filter((check) => !check.passed);
    const keys = facts(verified.facts.map(([name, value]) => [name, element("code", "", value)]));
    const summary = element("summary", "passed", `${plural(passed.length, "check")} passed`);
    const details = element("details", "", summary, checks(passed, "passed"));
    details.open = passed.length <= 4;
    const more = element("details", "", element("summary", "", "Keys and measurements"), keys);
    return element("div", "", checks(missing, "missing"), details, more);
  });
}

/** @type {(list: Check[], kind: string) => HTMLElement} */
function checks(list, kind) {
  const items = list.map(({ name, detail }) =>
    element("li", kind, element("b", "", `${name}:`), ` ${detail}`),
  );
  return element("ul", "checks", ...items);
}

byId("sign-out").addEventListener("click", () => report(signOut().then(() => "Signed out")));
document.addEventListener("acted", refresh);
document.addEventListener("visibilitychange", refresh);
guardClicks();
keepFocusInSight();
listenToStoryForm();
listenToTrail(refresh);
listenToCellButtons();
refresh();
