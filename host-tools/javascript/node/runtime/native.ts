// The engine's functions, which are written in C. Tools cannot reach them.

export type Effect =
  | `store_${"get" | "list" | "scan" | "put" | "delete" | "overwrite" | "erase" | "release"}`
  | `tool_${"invoke" | "spawn"}`
  | `sink_${"publish" | "pay"}`
  | `collection_${"create" | "drop"}`
  | "net_fetch";

export type Bytes = Uint8Array<ArrayBuffer>;

/** It returns the answer, nothing if the object or collection is missing, or why it failed. */
type Perform = (...values: (Uint8Array | bigint)[]) => Bytes | undefined | string;

interface Native extends Record<Effect, Perform> {
  /** Hands a module's bytecode to the program that runs `_prepare`. */
  compile(name: string, text: string): void;
  /** Makes a module known to `import`, without running it. What it imports must be known. */
  define(name: string, text: string): void;
  defineCompiled(bytecode: Uint8Array): void;
  /** Runs promises' callbacks until none is left. */
  runJobs(): void;
  /** The text must be well formed. */
  encode(text: string): Bytes;
  /** If the bytes are not UTF-8, it returns nothing or a text with U+FFFD. */
  decode(bytes: Uint8Array): string | undefined;
  write(stream: typeof OUTPUT | typeof ERRORS, text: string): void;
  /** Exits with status 1. */
  fail(): never;
  random(): number;
  fillRandom(bytes: Uint8Array): void;
  /** Milliseconds since the call began. */
  now(): number;
  sleep(milliseconds: number): void;
  /** The environment variables, each as `NAME=VALUE` and a NUL. */
  variables(): string;
  /** Whether a clock or random bytes have been read since this was last asked. */
  takeObserved(): boolean;

  // The runtime sets these, and the engine calls them.
  prepare(input: Bytes): void;
  start(input: Bytes): void;
  onRejection(promise: Promise<unknown>, reason: unknown, isHandled: boolean): void;
}

export const OUTPUT = 1;
export const ERRORS = 2;

export const native: Native = Reflect.get(globalThis, "native");
Reflect.deleteProperty(globalThis, "native");

/** Adds globals as a browser has them: a program may replace them, and `for...in` skips them. */
export function defineGlobals(values: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(values)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}
