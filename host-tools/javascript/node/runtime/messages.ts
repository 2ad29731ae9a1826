// The Fetch Standard's `Request` and `Response`. A body is always whole, so there are no streams.

import { AbortSignal } from "./events";
import { Headers, type HeadersInit, TOKEN } from "./headers";
import type { Bytes } from "./native";
import { encode, TextDecoder, viewBytes } from "./text";

export interface RequestInit {
  method?: string;
  headers?: HeadersInit;
  body?: unknown;
  signal?: AbortSignal | null;
  /** The destination's name, for a path alone, or for a URL that several of them could serve. */
  destination?: string;
}

interface ResponseInit {
  status?: number;
  statusText?: string;
  headers?: HeadersInit;
}

/** A body stays in the form that it came in, since most are read in that form too. */
type Content = string | Bytes | null;

/** Takes a message's body, which can be done once. */
export let takeContent: (message: Body) => Content;
/** The same, but the message keeps it. */
let copyContent: (message: Body) => Content;

abstract class Body {
  readonly headers: Headers;
  #content: Content;
  #used = false;

  static {
    copyContent = (message) => {
      if (message.#used) throw new TypeError("the body has already been read");
      return message.#content;
    };
    takeContent = (message) => {
      const content = copyContent(message);
      message.#used = content !== null;
      return content;
    };
  }

  constructor(body: unknown, headers: HeadersInit | undefined) {
    this.headers = new Headers(headers);
    const bytes = viewBytes(body);
    if (body === undefined || body === null) {
      this.#content = null;
    } else if (bytes) {
      this.#content = new Uint8Array(bytes);
    } else {
      this.#content = `${body}`.toWellFormed();
      const type = body instanceof URLSearchParams ? FORM : "text/plain";
      if (!this.headers.has("content-type"))
        this.headers.set("content-type", `${type};charset=UTF-8`);
    }
  }

  get bodyUsed(): boolean {
    return this.#used;
  }

  async bytes(): Promise<Bytes> {
    const content = takeContent(this) ?? "";
    return typeof content === "string" ? encode(content) : content;
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    return (await this.bytes()).buffer;
  }

  async text(): Promise<string> {
    return this.#takeText();
  }

  /** It parses before it returns, so that an error's trace has the caller's line. */
  async json(): Promise<unknown> {
    return JSON.parse(this.#takeText());
  }

  #takeText(): string {
    const content = takeContent(this) ?? "";
    if (typeof content !== "string") return new TextDecoder().decode(content);
    return content.startsWith("\ufeff") ? content.slice(1) : content;
  }
}

export class Request extends Body {
  readonly url: string;
  readonly method: string;
  readonly signal: AbortSignal;

  constructor(input: Request | URL | string, init: RequestInit = {}) {
    const base = input instanceof Request ? input : undefined;
    const body = init.body ?? (base && takeContent(base));
    super(body, init.headers ?? base?.headers);
    const url = new URL(base?.url ?? `${input}`);
    if (url.username || url.password) throw new TypeError("a URL may not hold a name or password");
    this.url = url.href;
    this.method = `${init.method ?? base?.method ?? "GET"}`.toUpperCase();
    if (!TOKEN.test(this.method) || ["CONNECT", "TRACE", "TRACK"].includes(this.method)) {
      throw new TypeError(`${JSON.stringify(this.method)} cannot be a request's method`);
    }
    this.signal = init.signal ?? base?.signal ?? new AbortSignal();
    if (copyContent(this) !== null && ["GET", "HEAD"].includes(this.method)) {
      throw new TypeError("GET and HEAD take no body");
    }
  }

  clone(): Request {
    const { method, headers, signal } = this;
    return new Request(this.url, { method, headers, signal, body: copyContent(this) });
  }

  get [Symbol.toStringTag](): string {
    return "Request";
  }
}

export class Response extends Body {
  readonly status: number;
  readonly statusText: string;
  readonly redirected = false;
  url = "";

  constructor(body?: unknown, init?: ResponseInit) {
    if (typeof (init ?? {}) !== "object") throw new TypeError("a response's options are an object");
    const { status = 200, statusText = "", headers } = init ?? {};
    super(body, headers);
    // The standard takes it as a 16-bit integer.
    this.status = status & 0xffff;
    this.statusText = `${statusText}`;
    if (this.status < 200 || this.status > 599) throw new RangeError("a status is from 200 to 599");
    if (/[^\t -~\x80-\xff]/.test(this.statusText)) {
      throw new TypeError("a status's text is one line of Latin-1");
    }
    if (copyContent(this) !== null && [204, 205, 304].includes(this.status)) {
      throw new TypeError(`the status ${this.status} takes no body`);
    }
  }

  static json(value: unknown, init: ResponseInit = {}): Response {
    const headers = new Headers(init.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    const json = JSON.stringify(value);
    if (json === undefined) throw new TypeError("the value cannot be JSON");
    return new Response(json, { ...init, headers });
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  clone(): Response {
    return received(this.url, copyContent(this), this);
  }

  get [Symbol.toStringTag](): string {
    return "Response";
  }
}

/** A response with any status, and just the given headers: none is added for the body's sake. */
export function received(url: string, content: Content, init: ResponseInit): Response {
  const { status, statusText, headers } = init;
  const response = new Response(content, { statusText, headers });
  if (!new Headers(headers).has("content-type")) response.headers.delete("content-type");
  return Object.assign(response, { url, status });
}

const FORM = "application/x-www-form-urlencoded";
