// The module "anchorite". Its types and their comments are in the template's anchorite.d.ts.

import type * as declared from "anchorite";
import { attempt, binding, EffectError, perform } from "./effects";
import type { Bytes } from "./native";
import { decode, decodeExactly, viewBytes } from "./text";
import { Tool } from "./tool";

export const sdk: typeof declared = {
  tool: <Definition>(definition: Definition) => new Tool(definition) as Tool & Definition,
  image: (bytes, mimeType) => {
    const data = viewBytes(bytes)?.toBase64();
    if (data === undefined) throw new TypeError("an image is given as bytes");
    return { type: "image", data, mimeType };
  },
  binding,
  EffectError,
  store: {
    get: (collection, key) => {
      const value = attempt("store_get", collection, key);
      return value && (decodeExactly(value) ?? notText(collection, key, "getBytes"));
    },
    getBytes: (collection, key) => attempt("store_get", collection, key),
    list: (collection, after = "") => JSON.parse(decode(perform("store_list", collection, after))),
    scan: (collection, range) =>
      scan(
        collection,
        range,
        (value, key) => decodeExactly(value) ?? notText(collection, key, "scanBytes"),
      ),
    scanBytes: (collection, range) => scan(collection, range, (value) => value.slice()),
    put: (collection, key, value) => void perform("store_put", collection, key, value),
    delete: (collection, key) => void perform("store_delete", collection, key),
    overwrite: (collection, key, value) => void perform("store_overwrite", collection, key, value),
    erase: (collection, key) => void perform("store_erase", collection, key),
    release: (collection, key, value) => void perform("store_release", collection, key, value),
    createCollection: (collection) => void perform("collection_create", collection),
    dropCollection: (collection) => void perform("collection_drop", collection),
  },
  invoke: (tool, input = {}) => {
    const output = decodeExactly(perform("tool_invoke", tool, JSON.stringify(input)));
    if (output === undefined) throw new TypeError(`the output of ${tool} is not UTF-8 text`);
    return output;
  },
  spawn: (tool, input = {}) => void perform("tool_spawn", tool, JSON.stringify(input)),
  publish: (destination, body) => decode(perform("sink_publish", destination, body)),
  pay: (destination, amount, memo) => {
    // The engine would keep only the low 64 bits of a larger one.
    const isWhole = typeof amount === "bigint" ? amount < 2n ** 63n : Number.isSafeInteger(amount);
    if (!isWhole || amount <= 0) throw new RangeError("an amount is a whole number above zero");
    return decode(perform("sink_pay", destination, BigInt(amount), memo));
  },
};

function notText(collection: string, key: string, instead: string): never {
  throw new TypeError(`${collection}/${key} is not UTF-8 text; read it with store.${instead}`);
}

/** Each answer is a run of fields: the key to go on from, and then keys and values in turn. */
function* scan<Value>(
  collection: string,
  { from = "", before = "" }: declared.Range = {},
  convert: (value: Bytes, key: string) => Value,
): Generator<[string, Value]> {
  do {
    const page = perform("store_scan", collection, from, before);
    const lengths = new DataView(page.buffer);
    let end = 0;
    const field = () => {
      const start = end + 4;
      end = start + lengths.getUint32(end, true);
      return page.subarray(start, end);
    };
    from = decode(field());
    while (end < page.length) {
      const key = decode(field());
      yield [key, convert(field(), key)];
    }
  } while (from !== "");
}
