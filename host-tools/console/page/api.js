// What the page asks of `anchorite console`, and what that answers.

/**
 * @typedef {{name: string, detail: string, passed: boolean}} Check
 * @typedef {{instance: string, caveat: string | null, checks: Check[], facts: [string, string][]}} Verified
 * @typedef {{name: string, used: string, limit: string | null}} Budget
 * @typedef {{id: string, name: string, status: string, label: string, clearance: string,
 *   expires: number | null, budgets: Budget[], template: string | null,
 *   bindings: Record<string, string>, grants: Record<string, string[]>, integrity: string,
 *   causes: string[], paused_here: boolean}} Cell
 * @typedef {{rule: string, meaning: string, place: string}} Finding
 * @typedef {{written: string, hides: string | null}} Piece
 * @typedef {{ticket: string, what: string, tone: "open" | "good" | "bad" | "plain",
 *   text: string}} Decided
 * @typedef {{since: number, deadline: number, needed: number, approved_by: string[],
 *   rules: string[], cannot_approve: string | null, cannot_deny: string | null}} Progress
 * @typedef {{id: string, cell: string, label: string, call: number, tool: string, op: string,
 *   capability: string, target: string, address: string | null, key: string, amount: string,
 *   payload: Piece[], binary: boolean, bytes: number, no_undo: boolean, declassifies: boolean,
 *   reason: string | null, findings: Finding[]}} Effect
 * @typedef {{index: number, time: string, label: string, kind: string, tone: string,
 *   text: string}} Row
 * @typedef {{rows: Row[], matches: number, newer: number, kept: number, dropped: number,
 *   withheld: number, trouble: string | null}} Trail
 * @typedef {{verified: Verified, trouble: string | null, tickets: string[], waiting: number,
 *   cells: Cell[], trail: Trail, refused: {approvals: string | null, cells: string | null,
 *   audit: string | null}, decided: Decided[], progress: Record<string, Progress>, now: number,
 *   person: string | null}} State
 * @typedef {{subject: string} | {cell: {cell: string, call: number | null}}} Topic
 * @typedef {{kind: string, pieces: Piece[], bytes: number, cut: boolean}} Content
 * @typedef {{index: number, time: string, text: string, tone: string,
 *   contents: Content[]}} StoryEvent
 * @typedef {{topic: string, until: string, caveats: string[], earlier: number,
 *   events: StoryEvent[]}} Story
 * @typedef {{search: string, rows: number, until: number | null}} View
 */

/** The team's console has no session for this browser. The message says why. */
export class SignedOut extends Error {}

/** The command answers from what it holds, so it is stuck if it takes longer. */
const STATE_MS = 3000;

/** @type {(view: View) => Promise<State>} */
export const getState = (view) => ask({ state: view }, AbortSignal.timeout(STATE_MS));

/**
 * A ticket is the hash of all that a decision signs, so it stands for one effect for ever.
 * @type {(ticket: string) => Promise<Effect>}
 */
export const getEffect = (ticket) => ask({ effect: ticket });

/** @type {(index: number) => Promise<string>} */
export const getRecord = (index) => ask({ record: index });

/** @type {(topic: Topic) => Promise<Story>} */
export const getStory = (topic) => ask({ story: topic });

/** @type {(ticket: string, approve: boolean, reason: string | null) => Promise<null>} */
export const decide = (ticket, approve, reason) => ask({ decide: { ticket, approve, reason } });

/**
 * Answers with the number of cells that it changed.
 * @type {(cell: string | null, control: "Pause" | "Revoke") => Promise<number>}
 */
export const control = (cell, control) => ask({ control: { cell, control } });

/** @type {(cells: string[]) => Promise<number>} */
export const resume = (cells) => ask({ resume: cells });

/** @type {() => Promise<null>} */
export const signOut = () => post("logout", {});

/** @type {<T>(question: object, signal?: AbortSignal) => Promise<T>} */
const ask = (question, signal) => post("ask", question, signal);

/**
 * @template T
 * @param {string} path
 * @param {object} question
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
async function post(path, question, signal) {
  const sent = fetch(path, { method: "POST", body: JSON.stringify(question), signal });
  const response = await sent.catch(() => {
    // Only on loopback does the address change with each launch.
    const lasts = signal?.aborted || location.protocol === "https:";
    if (lasts) throw new Error("anchorite console is not answering");
    throw new Error("anchorite console is not answering; start it again, and open its new address");
  });
  const answer = await response.json();
  if (response.status === 401) throw new SignedOut(answer.error.message);
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}
