// The HTML Standard's `structuredClone`.

export function structuredClone(
  value: unknown,
  options?: { transfer?: Iterable<unknown> },
): unknown {
  const moved = Array.from(options?.transfer ?? [], (buffer) =>
    buffer instanceof ArrayBuffer ? buffer : refuse("only an ArrayBuffer can be transferred"),
  );
  const copy = clone(value, new Map());
  for (const buffer of moved) buffer.transfer(0);
  return copy;
}

type View = new (buffer: unknown, offset: number, length: number) => object;

const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const BOXES = [BigInt, Boolean, Number, String];

function clone(value: unknown, copies: Map<object, object>): unknown {
  if (typeof value === "function" || typeof value === "symbol") {
    refuse(`a ${typeof value} cannot be cloned`);
  }
  if (typeof value !== "object" || value === null) return value;
  const known = copies.get(value);
  if (known) return known;
  const inner = (member: unknown) => clone(member, copies);
  const copy = begin(value, inner);
  copies.set(value, copy);

  if (value instanceof Map && copy instanceof Map) {
    for (const [key, member] of [...value]) copy.set(inner(key), inner(member));
  } else if (value instanceof Set && copy instanceof Set) {
    for (const member of [...value]) copy.add(inner(member));
  } else if (value instanceof Error) {
    for (const key of ["stack", "cause"].filter((key) => key in value)) {
      define(copy, key, inner(Reflect.get(value, key)), false);
    }
  } else if (Array.isArray(copy) || copy.constructor === Object) {
    for (const [key, member] of Object.entries(value)) define(copy, key, inner(member), true);
  }
  return copy;
}

/** A copy that still lacks the members that could lead back to `value`. */
function begin(value: object, inner: (member: unknown) => unknown): object {
  if (Array.isArray(value)) return new Array(value.length);
  const tag: string | undefined = Reflect.get(value, Symbol.toStringTag);
  if (tag === undefined && value.constructor === Object) return {};
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (value instanceof Date) return new Date(value.getTime());
  if (value instanceof RegExp) return new RegExp(value.source, value.flags);
  if (value instanceof SharedArrayBuffer) return value;
  if (value instanceof ArrayBuffer) {
    const options = value.resizable ? { maxByteLength: value.maxByteLength } : undefined;
    const buffer = new ArrayBuffer(value.byteLength, options);
    new Uint8Array(buffer).set(new Uint8Array(value));
    return buffer;
  }
  if (ArrayBuffer.isView(value)) {
    const length = value instanceof DataView ? value.byteLength : (value as Uint8Array).length;
    const kind: View = Reflect.get(globalThis, `${tag}`);
    return new kind(inner(value.buffer), value.byteOffset, length);
  }
  if (value instanceof DOMException) return new DOMException(value.message, value.name);
  if (value instanceof Error) {
    return new (ERRORS.find(({ name }) => name === value.name) ?? Error)(value.message);
  }
  if (BOXES.some((box) => value instanceof box)) return Object(value.valueOf());
  // A promise, an iterator, a URL and their like keep their state out of reach.
  const isOpaque = tag && (tag in globalThis || Object.keys(value).length === 0);
  return isOpaque ? refuse(`a ${tag} cannot be cloned`) : {};
}

/** An assignment would take `__proto__` for the prototype. */
function define(object: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(object, key, { value, enumerable, writable: true, configurable: true });
}

function refuse(reason: string): never {
  throw new DOMException(reason, "DataCloneError");
}
