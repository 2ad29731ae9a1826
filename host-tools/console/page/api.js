// What the page asks of `anchorite console`, and what that answers.

/**
 * @typedef {{name: string, detail: string, passed: boolean}} Check
 * @typedef {{instance: string, caveat: string | null, checks: Check[], facts: [string, string][]}} Verified
 * @typedef {{name: string, used: string, limit: string | null}} Budget
 * @typedef {{id: string, name: string, status: string, label: string, clearance: string,
 *   expires: number | null, budgets: Budget[], template: string | null,
 *   bindings: Record<string, string>, integrity: string, causes: string[]}} Cell
 * @typedef {{rule: string, meaning: string, place: string}} Finding
 * @typedef {{written: string, hides: string | null}} Piece
 * @typedef {{id: string, what: string, tone: "open" | "good" | "bad", text: string}} Approved
 * @typedef {{id: string, cell: string, label: string, call: number, tool: string, op: string,
 *   capability: string, target: string, address: string | null, key: string, amount: string,
 *   payload: Piece[], binary: boolean, bytes: number, no_undo: boolean, declassifies: boolean,
 *   reason: string | null, findings: Finding[]}} Effect
 * @typedef {{index: number, time: number, label: string, kind: string, tone: string,
 *   text: string}} Row
 * @typedef {{rows: Row[], matches: number, kept: number, dropped: number, withheld: number,
 *   trouble: string | null}} Trail
 * @typedef {{verified: Verified, trouble: string | null, tickets: string[], waiting: number,
 *   cells: Cell[], trail: Trail, refused: {approvals: string | null, cells: string | null,
 *   audit: string | null}, approved: Approved[]}} State
 */

/** The command answers from what it holds, so it is stuck if it takes longer. */
const STATE_MS = 3000;

/** @type {(search: string, rows: number) => Promise<State>} */
export const getState = (search, rows) =>
  ask({ state: { search, rows } }, AbortSignal.timeout(STATE_MS));

/**
 * A ticket is the hash of all that a decision signs, so it stands for one effect for ever.
 * @type {(ticket: string) => Promise<Effect>}
 */
export const getEffect = (ticket) => ask({ effect: ticket });

/** @type {(index: number) => Promise<string>} */
export const getRecord = (index) => ask({ record: index });

/** @type {(ticket: string, approve: boolean) => Promise<null>} */
export const decide = (ticket, approve) => ask({ decide: { ticket, approve } });

/**
 * Answers with the number of cells.
 * @type {(cell: string | null, control: "Pause" | "Resume" | "Revoke") => Promise<number>}
 */
export const control = (cell, control) => ask({ control: { cell, control } });

/**
 * @template T
 * @param {object} question
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
async function ask(question, signal) {
  const sent = fetch("ask", { method: "POST", body: JSON.stringify(question), signal });
  const response = await sent.catch(() => {
    if (signal?.aborted) throw new Error("anchorite console is not answering");
    throw new Error("anchorite console is not answering; start it again, and open its new address");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}
