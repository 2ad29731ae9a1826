// The audit trail, newest first. A row opens to show its whole record.

/** @import { Row, State, View } from "./api.js" */
import { getRecord } from "./api.js";
import { byId, element, fill, inputById, plural, reconcile, say } from "./dom.js";

const PAGE_ROWS = 50;
/** As many rows as the command sends at once. */
const MOST_ROWS = 2000;

let wanted = PAGE_ROWS;
/** @type {number | null} */
let newest = null;

/**
 * While a record is open the list stands still, so that newer ones do not push it out.
 * @type {() => View}
 */
export function trailView() {
  return { search: inputById("search").value, rows: wanted, until: isHeld() ? newest : null };
}

/** @type {(refresh: () => void) => void} */
export function listenToTrail(refresh) {
  byId("search").addEventListener("input", () => {
    wanted = PAGE_ROWS;
    for (const open of byId("records").querySelectorAll("details")) open.open = false;
    refresh();
  });
  byId("older").addEventListener("click", () => {
    wanted *= 2;
    refresh();
  });
}

/** @type {(state: State) => void} */
export function showTrail({ trail, refused }) {
  const { rows, matches, newer, kept, dropped, withheld, trouble } = trail;
  // This answer was asked for before the record was opened.
  if (isHeld() && (rows[0]?.index ?? 0) > (newest ?? 0)) return;
  newest = rows[0]?.index ?? null;
  const list = byId("records");
  reconcile(list, rows, ({ index, time, label }) => `${index} ${time} ${label}`, row);
  rows.forEach(({ kind, tone, text }, at) => {
    // A row about a wait changes when the wait ends.
    const [, , shownKind, shownText] = list.children[at]?.querySelectorAll("summary > *") ?? [];
    if (!(shownKind instanceof HTMLElement && shownText instanceof HTMLElement)) return;
    shownKind.className = `kind ${tone}`;
    say(shownKind, kind);
    say(shownText, text);
  });
  const counts = [
    (matches < kept ? `${matches.toLocaleString("en")} of ` : "") + plural(kept, "record"),
    newer > 0 && `${newer.toLocaleString("en")} newer, held back while a record is open`,
    withheld > 0 && `${withheld.toLocaleString("en")} above your clearance`,
    dropped > 0 && `${dropped.toLocaleString("en")} older, in an export`,
  ];
  say(byId("audit-count"), !refused.audit && counts.filter(Boolean).join(" · "));
  say(byId("audit-trouble"), trouble && `Newer records may be missing: ${trouble}`);
  say(byId("audit-note"), refused.audit ?? (rows.length === 0 && "No record matches."));
  byId("older").hidden = rows.length >= Math.min(matches - newer, MOST_ROWS);
}

const isHeld = () => byId("records").querySelector("[open]") !== null;

/** @type {(row: Row) => HTMLElement} */
function row({ index, time, label }) {
  const summary = element(
    "summary",
    "",
    element("span", "index", String(index)),
    element("time", "", time),
    element("span", "kind"),
    element("span", "text"),
    element("span", "label", label),
  );
  const record = element("pre", "");
  record.tabIndex = 0;
  const details = element("details", "", summary, record);
  const load = async () => fill(record, await getRecord(index).catch(String));
  details.addEventListener("toggle", load, { once: true });
  return details;
}
