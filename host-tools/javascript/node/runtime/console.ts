// `console`, which writes to standard error, so that nothing of it gets into a tool's result.

import { describeError } from "./errors";
import { ERRORS, native } from "./native";

const MOST_DEPTH = 4;
const MOST_ITEMS = 100;

const timers = new Map<string, number>();
const counts = new Map<string, number>();

export const console = {
  ...Object.fromEntries(
    ["log", "info", "debug", "warn", "error", "dir", "table", "group", "groupCollapsed"].map(
      (name) => [name, log],
    ),
  ),
  groupEnd(): void {},
  trace: (...values: unknown[]) => log(new Error(`Trace: ${format(values)}`)),
  assert(condition: unknown, ...values: unknown[]): void {
    if (!condition) log("Assertion failed:", format(values));
  },
  count(label = "default"): void {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log(`${label}:`, counts.get(label));
  },
  time(label = "default"): void {
    timers.set(label, native.now());
  },
  timeEnd(label = "default"): void {
    log(`${label}: ${(native.now() - (timers.get(label) ?? 0)).toFixed(3)}ms`);
  },
};

/** A text as it is, and any other value on one line, much as Node.js shows it. */
export function show(value: unknown): string {
  return typeof value === "string" ? value : inspect(value, []);
}

function log(...values: unknown[]): void {
  native.write(ERRORS, `${format(values).toWellFormed()}\n`);
}

/** The first value may have the Console Standard's specifiers, such as `%s`. */
function format([first, ...rest]: unknown[]): string {
  if (typeof first !== "string") return [first, ...rest].map(show).join(" ");
  const filled = first.replace(/%[sdifoOc]/g, (specifier) => {
    if (rest.length === 0) return specifier;
    const value = rest.shift();
    if (specifier === "%d" || specifier === "%i") return show(Number.parseInt(show(value), 10));
    if (specifier === "%f") return show(Number.parseFloat(show(value)));
    return specifier === "%c" ? "" : show(value);
  });
  return [filled, ...rest.map(show)].join(" ");
}

function inspect(value: unknown, outer: unknown[]): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[Function: ${value.name || "anonymous"}]`;
  if (typeof value !== "object" || value === null || value instanceof RegExp) return String(value);
  if (value instanceof Error) return describeError(value);
  if (value instanceof Date || value instanceof URL) return value.toJSON() ?? "Invalid Date";
  if (outer.includes(value)) return "[Circular]";

  const kind = value.constructor?.name ?? "Object";
  if (outer.length >= MOST_DEPTH) return `[${kind}]`;
  const inner = (item: unknown) => inspect(item, [...outer, value]);
  const prefix = kind === "Object" || kind === "Array" ? "" : `${kind} `;
  if (value instanceof Map) {
    return prefix + list("{}", [...value], ([key, item]) => `${inner(key)} => ${inner(item)}`);
  }
  if (Array.isArray(value)) return prefix + list("[]", value, inner);
  if (value instanceof Set || ArrayBuffer.isView(value) || value instanceof Headers) {
    return prefix + list("[]", Array.from(value as Iterable<unknown>), inner);
  }
  return prefix + list("{}", Object.entries(value), ([key, item]) => `${key}: ${inner(item)}`);
}

function list<T>(brackets: "[]" | "{}", items: T[], describe: (item: T) => string): string {
  if (items.length === 0) return brackets;
  const shown = items.slice(0, MOST_ITEMS).map(describe);
  if (items.length > MOST_ITEMS) shown.push(`... ${items.length - MOST_ITEMS} more`);
  return `${brackets[0]} ${shown.join(", ")} ${brackets[1]}`;
}
