// `fetch`: finds the project's destination for a URL, and sends the request through the gate.

import { EffectError, perform } from "./effects";
import { Request, type RequestInit, type Response, received, takeContent } from "./messages";
import { decode, encode, TextDecoder } from "./text";

export interface Destination {
  name: string;
  /** Its origin. */
  url: string;
  /** The prefixes of the paths that it allows, each of which matches whole segments. */
  paths: string[];
  methods: string[];
}

interface Reply {
  status: number;
  headers: Record<string, string>;
  body?: string;
  body_base64?: string;
}

export function setDestinations(all: Destination[]): void {
  destinations = all;
}

/** The exchange is over when this returns, so requests go one at a time. No redirect is followed. */
export async function fetch(input: Request | URL | string, init?: RequestInit): Promise<Response> {
  const named = init?.destination ?? undefined;
  const isPath = named !== undefined && typeof input === "string" && input.startsWith("/");
  const request = new Request(isPath ? new URL(input, originOf(named)) : input, init ?? {});
  request.signal.throwIfAborted();
  const url = new URL(request.url);
  if (named !== undefined) checkOrigin(url, named);
  const message = JSON.stringify({
    method: request.method,
    path: url.pathname + url.search,
    headers: Object.fromEntries(request.headers),
    body: bodyText(request),
  });
  const reply = send(named ?? destinationOf(url, request.method), message);
  url.hash = "";
  const content = reply.body ?? Uint8Array.fromBase64(reply.body_base64 ?? "");
  const headers = Object.entries(reply.headers).map(([name, text]) => [name, asLatin1(text)]);
  return received(url.href, content, { status: reply.status, headers });
}

let destinations: Destination[] = [];

/** A path for a destination that `tool add` did not see is left to the gate, which goes by the name. */
const UNKNOWN = "https://unknown.invalid";

function originOf(destination: string): string {
  return destinations.find(({ name }) => name === destination)?.url ?? UNKNOWN;
}

/** The gate is sent only the path, so it cannot see that a request was meant for another host. */
function checkOrigin({ origin }: URL, destination: string): void {
  const expected = originOf(destination);
  if (origin === expected) return;
  throw new TypeError(
    expected === UNKNOWN
      ? `there is no net.egress destination ${destination}; declare it in anchorite.toml, and add the tool again`
      : `the destination ${destination} is at ${expected}, not at ${origin}; give a URL there, or a path alone`,
  );
}

/** The destination on the URL's host that allows the request by the longest prefix. */
function destinationOf({ origin, pathname }: URL, method: string): string {
  const onHost = destinations.filter(({ url }) => url === origin);
  const isPrefix = (path: string) => `${pathname}/`.startsWith(path.replace(/\/?$/, "/"));
  const fit = ({ paths, methods }: Destination) =>
    methods.includes(method) ? Math.max(0, ...paths.filter(isPrefix).map((it) => it.length)) : 0;
  const best = Math.max(...onHost.map(fit));
  const names = onHost.filter((it) => fit(it) === best).map(({ name }) => name);
  if (names[0] === undefined) {
    throw new TypeError(
      `no net.egress destination is at ${origin}; declare one in anchorite.toml, and add the tool again`,
    );
  }
  // If none allows it, the gate is left to refuse it, and to say why.
  if (names.length === 1 || best === 0) return names[0];
  throw new TypeError(
    `the URL fits the destinations ${names.join(" and ")}; choose one with fetch(url, { destination })`,
  );
}

function bodyText(request: Request): string {
  const content = takeContent(request) ?? "";
  if (typeof content === "string") return content;
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(content);
  } catch {
    throw new TypeError("a request's body must be UTF-8 text, which the gate can screen");
  }
}

/** In `Headers`, each character stands for one byte. */
function asLatin1(text: string): string {
  return text.replace(/[\x80-\u{10ffff}]/gu, (it) => String.fromCharCode(...encode(it)));
}

function send(destination: string, message: string): Reply {
  try {
    return JSON.parse(decode(perform("net_fetch", destination, message)));
  } catch (error) {
    // Programs know a network's failure by this type.
    throw error instanceof EffectError ? new TypeError(`fetch failed: ${error.message}`) : error;
  }
}
