// Arguments and effects for an Anchorite tool.
//
// A module imports only the effects that its code can reach, so its manifest needs no others.
// A tool never sees a refusal: if the gate refuses an effect, the call ends there.
// AssemblyScript cannot catch, so an effect that fails also fails the call. To go on after a failure,
// call the imports in ./anchorite.ts, and then `answer`.

import * as abi from "./anchorite";
import { Json, Kind } from "./json";

export { Json, Kind };

/**
 * Calls `tool` with the call's arguments, and prints its result: a string as it is, and anything else
 * as JSON. `anchorite tool add` puts `description` and `schema` in the manifest.
 */
export function run(description: string, schema: string, tool: (given: Json) => Json): void {
  const input = readInput();
  if (input.length === 0) {
    const quoted = Json.of(description).toString();
    print(`{"version":1,"description":${quoted},"schema":${schema}}`);
  } else {
    const result = tool(Json.parse(input));
    print(result.kind === Kind.String ? result.asString() : result.toString());
  }
}

/** Fails the call. The agent sees `reason`. */
export function fail(reason: string): void {
  process.stderr.write(bytes(reason));
  process.exit(1);
}

/** The last effect's answer, or the reason why it failed. */
export function answer(): ArrayBuffer {
  const held = new ArrayBuffer(abi.answer_read(0, 0));
  abi.answer_read(at(held), held.byteLength);
  return held;
}

/** `fs.read`: the value as text, if there is one. */
export function get(collection: string, key: string): string | null {
  const value = getBytes(collection, key);
  return value === null ? null : String.UTF8.decode(value);
}

/** `fs.read`: the value, if there is one. */
export function getBytes(collection: string, key: string): ArrayBuffer | null {
  const status = two(abi.store_get, collection, key);
  return status === MISSING ? null : check(status);
}

/** `fs.read`: up to 1,000 keys after `after`, in byte order. */
export function list(collection: string, after: string = ""): string[] {
  const keys = Json.parse(text(two(abi.store_list, collection, after)));
  return keys.asArray().map<string>((key: Json): string => key.asString());
}

/** `fs.write.rev`: stages a string or an ArrayBuffer, which commits when the call succeeds. */
export function put<T>(collection: string, key: string, value: T): void {
  check(three(abi.store_put, collection, key, bytes(value)));
}

/** `fs.write.rev`: stages a deletion, which commits when the call succeeds. */
export function remove(collection: string, key: string): void {
  check(two(abi.store_delete, collection, key));
}

/** `fs.write.irrev`: writes at once, with no undo. */
export function overwrite<T>(collection: string, key: string, value: T): void {
  check(three(abi.store_overwrite, collection, key, bytes(value)));
}

/** `fs.write.irrev`: deletes at once, and purges the key's undo history. */
export function erase(collection: string, key: string): void {
  check(two(abi.store_erase, collection, key));
}

/** `fs.write.irrev`: overwrites below the cell's label, once an approver declassifies the value. */
export function release<T>(collection: string, key: string, value: T): void {
  check(three(abi.store_release, collection, key, bytes(value)));
}

/** `mutate.schema`: creates a member of a family that the project declares, such as `case-*`. */
export function createCollection(collection: string): void {
  const name = bytes(collection);
  check(abi.collection_create(at(name), name.byteLength));
}

/** `mutate.schema`: drops such a member. */
export function dropCollection(collection: string): void {
  const name = bytes(collection);
  check(abi.collection_drop(at(name), name.byteLength));
}

/**
 * `net.egress`: sends {"method", "path", "headers", "body"}, and returns {"status", "headers", "body"}.
 * The gateway adds the host and the credential.
 */
export function fetch(destination: string, request: Json): Json {
  return Json.parse(text(two(abi.net_fetch, destination, request.toString())));
}

/** `tool.invoke`: calls a tool in the same cell, and returns its output. */
export function invoke(tool: string, given: Json): string {
  return text(two(abi.tool_invoke, tool, given.toString()));
}

/** `spawn.proc`: starts a tool in the background. */
export function spawn(tool: string, given: Json): void {
  check(two(abi.tool_spawn, tool, given.toString()));
}

/** `publish`: posts a string or an ArrayBuffer, and returns the reply's body. */
export function publish<T>(destination: string, body: T): string {
  return text(two(abi.sink_publish, destination, body));
}

/** `pay`: pays from the cell's budget, and returns the reply's body. `amount` must be above zero. */
export function pay(destination: string, amount: i64, memo: string): string {
  const to = bytes(destination);
  const note = bytes(memo);
  return text(abi.sink_pay(at(to), to.byteLength, amount, at(note), note.byteLength));
}

const MISSING: i32 = -1;

type Two = (a: usize, aLength: i32, b: usize, bLength: i32) => i32;
type Three = (a: usize, aLength: i32, b: usize, bLength: i32, c: usize, cLength: i32) => i32;

function two<T>(effect: Two, target: string, second: T): i32 {
  const a = bytes(target);
  const b = bytes(second);
  return effect(at(a), a.byteLength, at(b), b.byteLength);
}

function three(effect: Three, target: string, key: string, value: ArrayBuffer): i32 {
  const a = bytes(target);
  const b = bytes(key);
  return effect(at(a), a.byteLength, at(b), b.byteLength, at(value), value.byteLength);
}

function check(status: i32): ArrayBuffer {
  if (status === MISSING) fail("there is no such object or collection");
  const held = answer();
  if (status < 0) fail(String.UTF8.decode(held));
  return held;
}

function text(status: i32): string {
  return String.UTF8.decode(check(status));
}

function bytes<T>(value: T): ArrayBuffer {
  if (isString<T>()) return String.UTF8.encode(changetype<string>(value));
  else return value;
}

function at(buffer: ArrayBuffer): usize {
  return changetype<usize>(buffer);
}

function print(output: string): void {
  process.stdout.write(bytes(output));
}

function readInput(): string {
  let input = new ArrayBuffer(1024);
  let length = process.stdin.read(input);
  while (length === input.byteLength) {
    const larger = new ArrayBuffer(2 * length);
    memory.copy(at(larger), at(input), length);
    input = larger;
    length += process.stdin.read(input, length);
  }
  return String.UTF8.decodeUnsafe(at(input), length);
}
