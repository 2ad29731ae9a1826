// Describes an error by the user's own files and lines.

import { originalPositionFor, TraceMap } from "@jridgewell/trace-mapping";

/** The name under which the bundle of the user's own code is known to the engine. */
export const SOURCE = "source";

/** A fault in how a tool is written or called, whose message is all that there is to say. */
export class Mistake extends Error {}

/** The map stays text, and is read only when there is an error to describe. */
export function setSourceMap(text: string): void {
  sourceMap = text;
}

/** The message, the places in the user's code that led to it, and likewise its causes. */
export function describeError(error: Error, causesLeft = 2): string {
  if (error instanceof Mistake) return error.message;
  const heading = error.name === "Error" ? error.message : `${error.name}: ${error.message}`;
  const lines = [shorten(heading || error.name), ...places(String(error.stack))];
  if (error.cause instanceof Error && causesLeft > 0) {
    lines.push(`caused by: ${describeError(error.cause, causesLeft - 1)}`);
  }
  return lines.join("\n");
}

/** Only the last 4 KiB of standard error are kept, and a message's start says the most. */
const MOST_CHARACTERS = 1_000;
const MOST_PLACES = 8;

let sourceMap = "";

function shorten(text: string): string {
  return text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}...` : text;
}

/** A frame is like `at greet (source:3:9)`. That of a syntax error is like `at source:3:9`. */
function places(stack: string): string[] {
  const frames = [...new Set(stack.split("\n"))].flatMap((frame) => {
    const [, name, file, line, column] = /^ +at (?:(.*) \()?(\w+):(\d+):(\d+)/.exec(frame) ?? [];
    return file === SOURCE ? [{ name, line: Number(line), column: Number(column) }] : [];
  });
  if (frames.length === 0) return [];
  const map = new TraceMap(sourceMap);
  const described = frames.flatMap(({ name, line, column }) => {
    // Source maps count columns from 0, and the engine and editors from 1.
    const found = originalPositionFor(map, { line, column: Math.max(column - 1, 0) });
    if (found.source === null) return [];
    const place = `${found.source}:${found.line}:${found.column + 1}`;
    return [name && !name.startsWith("<") ? `  at ${name} (${place})` : `  at ${place}`];
  });
  return described.slice(0, MOST_PLACES);
}
