// Describes an error by the user's own files and lines.

import { decode } from "@jridgewell/sourcemap-codec";

/** The name under which the bundle of the user's own code is known to the engine. */
export const SOURCE = "source";

/** A fault in how a tool is written or called, whose message is all that there is to say. */
export class Mistake extends Error {}

/** A source map in which each line's mappings stand alone, so that only a few need be decoded. */
export interface LineMap {
  sources: string[];
  lines: string[];
}

export function setLineMap(map: LineMap): void {
  lineMap = map;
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

let lineMap: LineMap = { sources: [], lines: [] };

function shorten(text: string): string {
  return text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}...` : text;
}

/** A frame is like `at greet (source:3:9)`. That of a syntax error is like `at source:3:9`. */
function places(stack: string): string[] {
  const frames = [...new Set(stack.split("\n"))].filter((frame) => frame.includes(`${SOURCE}:`));
  return frames.slice(0, MOST_PLACES).flatMap((frame) => {
    const [, name, file, line, column] = /^ +at (?:(.*) \()?(\w+):(\d+):(\d+)/.exec(frame) ?? [];
    const place = file === SOURCE && originalPlace(Number(line), Number(column));
    if (!place) return [];
    return name && !name.startsWith("<") ? `  at ${name} (${place})` : `  at ${place}`;
  });
}

/** Source maps count from 0, and the engine and editors from 1. */
function originalPlace(line: number, column: number): string | undefined {
  const [segments = []] = decode(lineMap.lines[line - 1] ?? "");
  const segment = segments.findLast(([start]) => start < column) ?? segments[0];
  if (!segment || segment.length === 1) return undefined;
  return `${lineMap.sources[segment[1]]}:${segment[2] + 1}:${segment[3] + 1}`;
}
