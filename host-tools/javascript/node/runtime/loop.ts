// The event loop and its timers. A wait moves the call's clocks forward, and takes no real time.

import { native } from "./native";

type Callback = (...values: unknown[]) => void;

interface Timer {
  due: number;
  /** How long an interval waits between runs. */
  period: number | undefined;
  run(): void;
}

/** Runs callbacks and timers until `promise` settles. Timers that are then still waiting never run. */
export function settle<T>(promise: Promise<T>): T {
  let outcome: (() => T) | undefined;
  promise.then(
    (value) => {
      outcome = () => value;
    },
    (reason) => {
      outcome = () => {
        throw reason;
      };
    },
  );
  for (;;) {
    native.runJobs();
    const value = outcome?.();
    // As in Node.js, a failure that nothing waited for is not passed over.
    for (const reason of unhandled.values()) throw reason;
    if (outcome) return value as T;
    runNextTimer();
  }
}

export const timerGlobals = {
  setTimeout,
  setInterval: (callback: Callback, delay?: unknown, ...values: unknown[]) =>
    schedule(callback, delay, values, true),
  clearTimeout,
  clearInterval: clearTimeout,
};

export function setTimeout(callback: Callback, delay?: unknown, ...values: unknown[]): number {
  return schedule(callback, delay, values, false);
}

function clearTimeout(id: unknown): void {
  timers.delete(Number(id));
}

const timers = new Map<number, Timer>();
let lastId = 0;
const unhandled = new Map<Promise<unknown>, unknown>();

native.onRejection = (promise, reason, isHandled) => {
  if (isHandled) unhandled.delete(promise);
  else unhandled.set(promise, reason);
};

function schedule(callback: Callback, delay: unknown, values: unknown[], repeats: boolean): number {
  if (typeof callback !== "function") throw new TypeError("a timer's callback must be a function");
  // Browsers take the delay as a 32-bit integer.
  const wait = Math.max(Number(delay) | 0, 0);
  const run = () => callback(...values);
  timers.set(++lastId, { due: native.now() + wait, period: repeats ? wait : undefined, run });
  return lastId;
}

function runNextTimer(): void {
  let next: [number, Timer] | undefined;
  for (const entry of timers) {
    if (!next || entry[1].due < next[1].due) next = entry;
  }
  if (!next) throw new Error("it waits for a promise that nothing will settle");
  const [id, timer] = next;
  const wait = timer.due - native.now();
  if (wait > 0) native.sleep(wait);
  if (timer.period === undefined) timers.delete(id);
  else timer.due = native.now() + timer.period;
  timer.run();
}
