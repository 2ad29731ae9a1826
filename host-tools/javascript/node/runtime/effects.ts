// What only a call may do: read a binding, or ask for an effect, whose failure is an exception.

import { type Bytes, type Effect, native } from "./native";
import { encode, viewBytes } from "./text";

/** An effect that the gate allowed, and that then failed. A refusal ends the call instead. */
export class EffectError extends Error {
  override name = "EffectError";
}

/** Until this is called, code is being loaded, which may happen when the tool is built. */
export function allowEffects(): void {
  allowed = true;
}

/** The answer, or nothing if the object or collection is missing. */
export function attempt(effect: Effect, ...values: unknown[]): Bytes | undefined {
  if (!allowed) {
    throw new Error(`${effect} is an effect, so it must be in a tool's run, not at the top level`);
  }
  const answer = native[effect](...values.map((value) => argument(effect, value)));
  if (typeof answer === "string") throw new EffectError(answer);
  return answer;
}

export function perform(effect: Effect, ...values: unknown[]): Bytes {
  const answer = attempt(effect, ...values);
  if (!answer) throw new EffectError("there is no such object or collection");
  return answer;
}

export function binding(name: string): string | undefined {
  if (!allowed) throw new Error("a binding must be read in a tool's run, not at the top level");
  const start = `ANCHORITE_BINDING_${name.toUpperCase()}=`;
  const variables = native.variables().split("\0");
  return variables.find((variable) => variable.startsWith(start))?.slice(start.length);
}

let allowed = false;

/** Nothing is turned into text unasked, or a missing key would be stored as "undefined". */
function argument(effect: Effect, value: unknown): Uint8Array | bigint {
  if (typeof value === "string") return encode(value);
  if (typeof value === "bigint" && effect === "sink_pay") return value;
  const bytes = viewBytes(value);
  if (bytes) return bytes;
  throw new TypeError(`${effect} takes text or bytes, not ${value === null ? null : typeof value}`);
}
