// The cells, with their labels and budgets, and the buttons that pause and stop them.

/** @import { Budget, Cell, State } from "./api.js" */
import { control } from "./api.js";
import { button, byId, date, element, fill, plural, reconcile, report, say } from "./dom.js";
import { steady } from "./steady.js";

/** Ended cells beyond these are only counted. */
const ENDED_SHOWN = 3;

/** @type {(state: State) => void} */
export function showCells({ cells, refused }) {
  const [live, ended] = [cells.filter(isLive), cells.filter((cell) => !isLive(cell))];
  const shown = [...live, ...ended.slice(0, ENDED_SHOWN)];
  const list = byId("cells");
  reconcile(list, shown, (cell) => `${cell.id} ${cell.status}`, row);
  // Use changes all the time, and must not take the buttons from under a click.
  shown.forEach((cell, index) => {
    const usage = list.children[index]?.querySelector(".usage");
    const now = JSON.stringify(cell);
    if (usage && usage.getAttribute("data-shows") !== now) {
      usage.setAttribute("data-shows", now);
      fill(usage, ...use(cell));
    }
  });
  const more = cells.length - shown.length;
  const note =
    cells.length === 0
      ? "No cells within your clearance."
      : more > 0 && `And ${plural(more, "ended cell")}.`;
  say(byId("cells-note"), refused.cells ?? note);
  byId("pause-all").hidden = byId("stop-all").hidden = live.length === 0;
}

export function listenToCellButtons() {
  byId("pause-all").addEventListener("click", () => act(null, "Pause", "Paused"));
  byId("stop-all").addEventListener("click", () => stop(null));
}

/**
 * Whether there are cells above the person's clearance is itself above it, so the page cannot say.
 * @type {(cell: Cell | null, how: Parameters<typeof control>[1], done: string) => Promise<void>}
 */
function act(cell, how, done) {
  /** @type {(count: number) => string} */
  const all = (count) =>
    `${plural(count, "cell")} within your clearance. Any above it go on as they were.`;
  const acted = control(cell?.id ?? null, how);
  return report(acted.then((count) => `${done} ${cell?.name ?? all(count)}`));
}

/** @type {(cell: Cell) => boolean} */
const isLive = ({ status }) => status === "active" || status === "paused";

/** @type {(cell: Cell) => HTMLElement} */
function row(cell) {
  const { name, status } = cell;
  const toggle =
    status === "paused"
      ? button("Resume", "", () => act(cell, "Resume", "Resumed"))
      : button("Pause", "", () => act(cell, "Pause", "Paused"));
  const buttons = isLive(cell) ? [steady(toggle), button("Stop", "danger", () => stop(cell))] : [];
  return element(
    "div",
    `cell ${status}`,
    element("div", "title", element("h3", "", name), element("span", "status", status), ...buttons),
    element("div", "usage"),
  );
}

/** @type {(cell: Cell) => HTMLElement[]} */
function use({ label, clearance, expires, budgets, template, bindings, integrity, causes }) {
  const until = expires !== null && `, until ${date(expires).slice(0, 16)} UTC`;
  const trust = integrity === "untrusted" && " and untrusted";
  const bound = Object.entries(bindings).map(([name, value]) => `${name} = ${value}`);
  const job = [...(template === null ? [] : [`template ${template}`]), ...bound].join(", ");
  const lines = [job, ...causes.map((cause) => `It ${cause}.`)].filter((line) => line !== "");
  return [
    element("p", "", element("span", "label", label), trust, ` now, cleared for ${clearance}`, until),
    ...lines.map((line) => element("p", "hint", line)),
    element("div", "budgets", ...budgets.map(budget)),
  ];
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

/** @type {(cell: Cell | null) => void} */
function stop(cell) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  fill(byId("confirm-title"), `Stop ${cell?.name ?? "every cell within your clearance"}?`);
  steady(byId("confirm-stop"));
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue && act(cell, "Revoke", "Stopped");
  dialog.showModal();
}
