// The Fetch Standard's `Headers`. The gate, not this class, decides which of them may be sent.

export type HeadersInit = Iterable<Iterable<string>> | Record<string, string>;

export class Headers {
  #values = new Map<string, string>();

  constructor(init: HeadersInit = {}) {
    for (const pair of Symbol.iterator in init ? init : Object.entries(init)) {
      const items = [...pair];
      if (typeof pair === "string" || items.length !== 2) throw new TypeError(PAIR);
      this.append(...(items as [string, string]));
    }
  }

  append(...pair: [name: string, value: string]): void {
    const [name, value] = checkPair(pair);
    const earlier = this.get(name);
    this.set(name, earlier === null ? value : `${earlier}, ${value}`);
  }

  set(...pair: [name: string, value: string]): void {
    this.#values.set(...checkPair(pair));
  }

  get(name: string): string | null {
    return this.#values.get(checkName(name)) ?? null;
  }

  has(name: string): boolean {
    return this.#values.has(checkName(name));
  }

  delete(name: string): void {
    this.#values.delete(checkName(name));
  }

  /** The gateway withholds cookies, so only one that the tool set itself can be here. */
  getSetCookie(): string[] {
    const cookie = this.get("set-cookie");
    return cookie === null ? [] : [cookie];
  }

  forEach(visit: (value: string, name: string, headers: Headers) => void, self?: unknown): void {
    for (const [name, value] of this) visit.call(self, value, name, this);
  }

  entries(): IteratorObject<[string, string]> {
    return [...this.#values].sort(([a], [b]) => (a < b ? -1 : 1)).values();
  }

  keys(): IteratorObject<string> {
    return this.entries().map(([name]) => name);
  }

  values(): IteratorObject<string> {
    return this.entries().map(([, value]) => value);
  }

  [Symbol.iterator](): IteratorObject<[string, string]> {
    return this.entries();
  }

  get [Symbol.toStringTag](): string {
    return "Headers";
  }
}

/** What a header's name or a method may be. */
export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const PAIR = "a header is a name and a value";

function checkPair(pair: [string, string]): [string, string] {
  if (pair.length < 2) throw new TypeError(PAIR);
  return [checkName(pair[0]), checkValue(pair[1])];
}

function checkName(name: string): string {
  if (TOKEN.test(name)) return `${name}`.toLowerCase();
  throw new TypeError(`${JSON.stringify(name)} cannot be a header's name`);
}

function checkValue(value: string): string {
  const trimmed = `${value}`.replace(/^[\t\n\r ]+|[\t\n\r ]+$/g, "");
  if (/[\0\n\r]/.test(trimmed))
    throw new TypeError("a header's value cannot have a line break or NUL");
  if (/[\u0100-\uffff]/.test(trimmed)) {
    throw new TypeError("a header's value can have only Latin-1; try encodeURIComponent");
  }
  return trimmed;
}
