// JSON values, which AssemblyScript's library lacks.

export enum Kind {
  Null,
  Boolean,
  Number,
  String,
  Array,
  Object,
}

/** Any JSON value. To ask one for a kind that it is not fails the call. */
export class Json {
  private children: Json[] | null = null;
  private members: Map<string, Json> | null = null;

  constructor(
    readonly kind: Kind,
    /** A string's value, or the spelling of a number, a boolean or null. */
    private readonly text: string = "",
  ) {
    if (kind === Kind.Array) this.children = [];
    if (kind === Kind.Object) this.members = new Map<string, Json>();
  }

  static parse(text: string): Json {
    return new Reader(text).whole();
  }

  static object(): Json {
    return new Json(Kind.Object);
  }

  static array(): Json {
    return new Json(Kind.Array);
  }

  /** From a string, a boolean, a number or a Json. */
  static of<T>(value: T): Json {
    if (value instanceof Json) return value;
    else if (isString<T>()) return new Json(Kind.String, changetype<string>(value));
    else if (isBoolean<T>()) return new Json(Kind.Boolean, value ? "true" : "false");
    else if (isFloat<T>() && !Number.isFinite(f64(value))) return new Json(Kind.Null, "null");
    else return new Json(Kind.Number, value.toString());
  }

  get isNull(): bool {
    return this.kind === Kind.Null;
  }

  asString(): string {
    return this.expect(Kind.String, "a string").text;
  }

  asBoolean(): bool {
    return this.expect(Kind.Boolean, "a boolean").text === "true";
  }

  asNumber(): f64 {
    return parseFloat(this.expect(Kind.Number, "a number").text);
  }

  asInteger(): i64 {
    const number = this.asNumber();
    if (!Number.isSafeInteger(number)) throw new Error("expected an integer under 2^53");
    return i64(number);
  }

  asArray(): Json[] {
    return changetype<Json[]>(this.expect(Kind.Array, "an array").children);
  }

  asObject(): Map<string, Json> {
    return changetype<Map<string, Json>>(this.expect(Kind.Object, "an object").members);
  }

  /** An object's member, or null if it has none by that name. */
  get(name: string): Json {
    const members = this.asObject();
    return members.has(name) ? members.get(name) : new Json(Kind.Null, "null");
  }

  /** Sets an object's member, and returns the object. */
  set<T>(name: string, value: T): Json {
    this.asObject().set(name, Json.of<T>(value));
    return this;
  }

  /** Adds to an array, and returns the array. */
  push<T>(value: T): Json {
    this.asArray().push(Json.of<T>(value));
    return this;
  }

  toString(): string {
    const parts: string[] = [];
    if (this.kind === Kind.Array) {
      const items = this.asArray();
      for (let at = 0; at < items.length; at++) parts.push(items[at].toString());
      return `[${parts.join(",")}]`;
    }
    if (this.kind === Kind.Object) {
      const names = this.asObject().keys();
      for (let at = 0; at < names.length; at++) {
        parts.push(`${quote(names[at])}:${this.get(names[at]).toString()}`);
      }
      return `{${parts.join(",")}}`;
    }
    return this.kind === Kind.String ? quote(this.text) : this.text;
  }

  private expect(kind: Kind, name: string): Json {
    if (this.kind !== kind) throw new Error(`expected ${name}`);
    return this;
  }
}

const SPACE: i32 = 0x20;
const QUOTE: i32 = 0x22;
const BACKSLASH: i32 = 0x5c;
/** The letters that may follow a backslash, and what each stands for. */
const LETTERS: string = '"\\/bfnrt';
const MEANINGS: string = '"\\/\b\f\n\r\t';

function quote(text: string): string {
  const parts: string[] = ['"'];
  for (let at = 0; at < text.length; ) {
    const end = plainUntil(text, at);
    parts.push(text.substring(at, end));
    if (end < text.length) {
      const short = MEANINGS.indexOf(text.charAt(end));
      const code = text.charCodeAt(end).toString(16).padStart(4, "0");
      parts.push(short < 0 ? `\\u${code}` : `\\${LETTERS.charAt(short)}`);
    }
    at = end + 1;
  }
  parts.push('"');
  return parts.join("");
}

/** Where the first character from `start` on is that a JSON string must escape. */
function plainUntil(text: string, start: i32): i32 {
  const length = text.length;
  let at = start;
  for (; at < length; at++) {
    const code = i32(load<u16>(changetype<usize>(text) + (usize(at) << 1)));
    if (code < SPACE || code === QUOTE || code === BACKSLASH) break;
  }
  return at;
}

class Reader {
  private at: i32 = 0;

  constructor(private readonly text: string) {}

  whole(): Json {
    const value = this.value();
    this.skipSpace();
    this.require(this.at === this.text.length);
    return value;
  }

  private value(): Json {
    if (this.take('"')) return Json.of(this.string());
    if (this.take("[")) {
      const array = Json.array();
      for (let more = !this.take("]"); more; more = this.continues("]")) array.push(this.value());
      return array;
    }
    if (this.take("{")) {
      const object = Json.object();
      for (let more = !this.take("}"); more; more = this.continues("}")) {
        this.require(this.take('"'));
        const name = this.string();
        this.require(this.take(":"));
        object.set(name, this.value());
      }
      return object;
    }
    if (this.take("null")) return new Json(Kind.Null, "null");
    if (this.take("true")) return Json.of(true);
    if (this.take("false")) return Json.of(false);
    const start = this.at;
    this.next("-");
    if (!this.next("0")) this.digits();
    if (this.next(".")) this.digits();
    if (this.next("e") || this.next("E")) {
      if (!this.next("+")) this.next("-");
      this.digits();
    }
    return new Json(Kind.Number, this.text.substring(start, this.at));
  }

  /** What follows an opening quote. */
  private string(): string {
    const parts: string[] = [];
    while (true) {
      const start = this.at;
      this.at = plainUntil(this.text, start);
      parts.push(this.text.substring(start, this.at));
      if (this.next('"')) return parts.join("");
      this.require(this.next("\\") && this.at < this.text.length);
      parts.push(this.next("u") ? this.unit() : MEANINGS.charAt(this.oneOf(LETTERS)));
    }
  }

  private unit(): string {
    let code = 0;
    for (let count = 0; count < 4; count++) {
      const digit = this.oneOf("0123456789abcdefABCDEF");
      code = 16 * code + (digit < 16 ? digit : digit - 6);
    }
    return String.fromCharCode(code);
  }

  private oneOf(characters: string): i32 {
    const index = characters.indexOf(this.text.charAt(this.at++));
    this.require(index >= 0 && this.at <= this.text.length);
    return index;
  }

  private digits(): void {
    const start = this.at;
    while (u32(this.text.charCodeAt(this.at) - 0x30) < 10) this.at++;
    this.require(this.at > start);
  }

  private continues(close: string): bool {
    if (this.take(",")) return true;
    this.require(this.take(close));
    return false;
  }

  private take(token: string): bool {
    this.skipSpace();
    return this.next(token);
  }

  private next(token: string): bool {
    const found = this.text.startsWith(token, this.at);
    if (found) this.at += token.length;
    return found;
  }

  private skipSpace(): void {
    while (u32(this.text.charCodeAt(this.at)) <= u32(SPACE)) this.at++;
  }

  private require(holds: bool): void {
    if (!holds) throw new Error(`the JSON is not valid at character ${this.at}`);
  }
}
