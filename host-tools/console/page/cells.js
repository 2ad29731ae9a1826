// The cells, with their labels and budgets, and the buttons that pause and stop them.

/** @import { Budget, Cell, State } from "./api.js" */
import { control, resume } from "./api.js";
import {
  button,
  byId,
  date,
  element,
  fill,
  heading,
  inputById,
  plural,
  reconcile,
  say,
} from "./dom.js";
import { steady } from "./steady.js";
import { announce, confirmed, report } from "./tell.js";

/** Ended cells beyond these are only counted. */
const ENDED_SHOWN = 3;
/** How many cells are named in a question about several. */
const NAMED = 8;
/** Whether there are cells above the person's clearance is itself above it, so the page cannot say. */
const ABOVE = "within your clearance. Any above it go on as they were.";

/** @type {Cell[]} */
let paused = [];

/** @type {(state: State) => void} */
export function showCells({ cells, refused }) {
  const [live, ended] = [cells.filter(isLive), cells.filter((cell) => !isLive(cell))];
  const shown = [...live, ...ended.slice(-ENDED_SHOWN).reverse()];
  paused = live.filter(({ status }) => status === "paused");
  const list = byId("cells");
  reconcile(list, shown, (cell) => `${cell.id} ${isLive(cell)}`, row);
  shown.forEach((cell, index) => {
    const child = list.children[index];
    if (child) update(child, cell);
  });
  const more = cells.length - shown.length;
  const note =
    cells.length === 0
      ? "No cells within your clearance."
      : more > 0 && `And ${plural(more, "ended cell")}.`;
  say(byId("cells-note"), refused.cells ?? note);
  byId("pause-all").hidden = byId("stop-all").hidden = live.length === 0;
  byId("resume-all").hidden = paused.length === 0;
}

export function listenToCellButtons() {
  byId("pause-all").addEventListener("click", () => {
    const done = control(null, "Pause").then((count) => `Paused ${plural(count, "cell")} ${ABOVE}`);
    report(done, announce);
  });
  byId("resume-all").addEventListener("click", resumeAll);
  byId("stop-all").addEventListener("click", () => stop(null));
}

/** A pause that someone else made had its reason, so it is undone only if the person asks for that. */
async function resumeAll() {
  const groups = [
    choice("resume-mine", true, "that you paused here"),
    choice("resume-others", false, "that had been paused elsewhere, or by the VM"),
  ];
  const chosen = () => groups.flatMap((group) => group());
  if (!(await confirmed("resume", () => chosen().length > 0))) return;
  const left = paused.filter(({ id }) => !chosen().includes(id)).length;
  const rest = left > 0 ? ` Still paused: ${plural(left, "cell")}.` : "";
  const done = resume(chosen()).then((count) => `Resumed ${plural(count, "cell")}.${rest}`);
  await report(done, announce);
}

/**
 * Offers the cells that were, or were not, paused here. Returns what gives their ids if they are chosen.
 * @type {(id: string, here: boolean, which: string) => () => string[]}
 */
function choice(id, here, which) {
  const cells = paused.filter((cell) => cell.paused_here === here);
  const names = cells.slice(0, NAMED).map(({ name }) => name);
  const more = cells.length > NAMED && `, and ${cells.length - NAMED} more`;
  const box = inputById(id);
  box.checked = here;
  box.parentElement?.toggleAttribute("hidden", cells.length === 0);
  const title = element("b", "", `${plural(cells.length, "cell")} ${which}`);
  fill(byId(`${id}-text`), title, " ", names.join(", "), more);
  return () => (box.checked ? cells.map((cell) => cell.id) : []);
}

/** @type {(cell: Cell | null) => Promise<void>} */
async function stop(cell) {
  fill(byId("stop-title"), `Stop ${cell?.name ?? "every cell within your clearance"}?`);
  if (!(await confirmed("stop"))) return;
  /** @type {(count: number) => string} */
  const done = (count) => `Stopped ${cell?.name ?? `${plural(count, "cell")} ${ABOVE}`}`;
  await report(control(cell?.id ?? null, "Revoke").then(done), announce);
}

/** @type {(cell: Cell) => boolean} */
const isLive = ({ status }) => status === "active" || status === "paused";

/** @type {(cell: Cell) => HTMLElement} */
function row(cell) {
  const { id, name } = cell;
  const title = heading(name);
  title.id = `cell-${id}`;
  const toggle = button("", "toggle", () =>
    report(
      made.classList.contains("paused")
        ? resume([id]).then(() => `Resumed ${name}`)
        : control(id, "Pause").then(() => `Paused ${name}`),
    ),
  );
  const buttons = isLive(cell) ? [toggle, button("Stop", "danger", () => stop(cell))] : [];
  for (const it of buttons) it.setAttribute("aria-describedby", title.id);
  const made = element(
    "div",
    "",
    element(
      "div",
      "title",
      title,
      element("span", "status"),
      element("div", "buttons", ...buttons),
    ),
    element("div", "usage"),
    grants(cell),
  );
  return made;
}

/**
 * A cell changes all the time, which must not take its buttons from under a click or from the focus.
 * @type {(row: Element, cell: Cell) => void}
 */
function update(row, cell) {
  const now = JSON.stringify(cell);
  if (row.getAttribute("data-shows") === now) return;
  row.setAttribute("data-shows", now);
  const [status, toggle, usage] = [".status", ".toggle", ".usage"].map((it) =>
    row.querySelector(it),
  );
  if (usage) fill(usage, ...use(cell));
  if (row.classList.contains(cell.status)) return;
  row.className = `cell ${cell.status}`;
  if (status) fill(status, cell.status);
  if (toggle instanceof HTMLElement) {
    fill(steady(toggle), cell.status === "paused" ? "Resume" : "Pause");
  }
}

/** @type {(cell: Cell) => HTMLElement[]} */
function use({ label, clearance, expires, budgets, template, bindings, integrity, causes }) {
  const trust = integrity === "untrusted" && element("span", "label untrusted", "untrusted");
  const bound = Object.entries(bindings).map(([name, value]) => `${name} = ${value}`);
  const lines = [
    `Cleared for ${clearance}${expires === null ? "" : `, until ${date(expires).slice(0, 16)} UTC`}`,
    [...(template === null ? [] : [`Template ${template}`]), ...bound].join(", "),
    ...causes.map((cause) => `It ${cause}.`),
  ];
  return [
    element("p", "labels", element("span", "label", label), " ", trust),
    ...lines.filter((line) => line !== "").map((line) => element("p", "", line)),
    element("div", "budgets", ...budgets.map(budget)),
  ];
}

/** @type {(cell: Cell) => HTMLElement | false} */
function grants(cell) {
  const all = Object.entries(cell.grants).flatMap(([tool, texts]) =>
    texts.map((text) =>
      element("li", "grant", element("b", "", tool), " ", element("code", "", text)),
    ),
  );
  const summary = element("summary", "", plural(all.length, "grant"));
  return all.length > 0 && element("details", "grants", summary, element("ul", "", ...all));
}

/** @type {(budget: Budget) => HTMLElement} */
function budget({ name, used, limit }) {
  const short = new Intl.NumberFormat("en", { notation: "compact" });
  /** @type {(count: string) => string} */
  const brief = (count) => (count.length > 4 ? short.format(Number(count)) : count);
  const bar = element("progress", limit !== null && Number(used) >= Number(limit) ? "spent" : "");
  bar.value = limit === null ? 0 : Number(used) / Math.max(1, Number(limit));
  const figure = limit === null ? brief(used) : `${brief(used)} of ${brief(limit)}`;
  const shown = element("label", "", `${name} `, element("b", "", figure), limit !== null && bar);
  shown.title = `${used} of ${limit ?? "no limit"}`;
  return shown;
}
