// `TextEncoder` and `TextDecoder`: a library's, with the engine's much faster code for valid UTF-8.

import * as library from "@exodus/bytes/encoding-lite.js";
import { type Bytes, defineGlobals, native } from "./native";

export function encode(text: string): Bytes {
  return native.encode(text.toWellFormed());
}

/** Keeps a byte-order mark, and puts U+FFFD for what is not UTF-8. */
export function decode(bytes: Uint8Array): string {
  return decodeValid(bytes) ?? lenient.decode(bytes);
}

/** Keeps a byte-order mark, and returns nothing if the bytes are not UTF-8. */
export function decodeExactly(bytes: Uint8Array): string | undefined {
  try {
    return decodeValid(bytes) ?? strict.decode(bytes);
  } catch (error) {
    if (error instanceof TypeError) return undefined;
    throw error;
  }
}

/** The bytes of a buffer or of any view of one, without a copy. */
export function viewBytes(source: unknown): Uint8Array | undefined {
  if (source instanceof Uint8Array) return source;
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (!ArrayBuffer.isView(source)) return undefined;
  return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
}

class TextEncoder extends library.TextEncoder {
  override encode(text: unknown = ""): Bytes {
    return encode(`${text}`);
  }
}

export class TextDecoder extends library.TextDecoder {
  /** Whether the library holds the end of an earlier part. */
  #streaming = false;

  override decode(source?: AllowSharedBufferSource, options?: TextDecodeOptions): string {
    const isWhole = !this.#streaming && !options?.stream;
    this.#streaming = Boolean(options?.stream);
    const bytes = isWhole && this.encoding === "utf-8" ? viewBytes(source) : undefined;
    const text = bytes && decodeValid(bytes);
    if (text === undefined) return super.decode(source, options);
    return !this.ignoreBOM && text.startsWith("\ufeff") ? text.slice(1) : text;
  }
}

const strict = new library.TextDecoder("utf-8", { ignoreBOM: true, fatal: true });
const lenient = new library.TextDecoder("utf-8", { ignoreBOM: true });

/** Gives up on any text with U+FFFD, which may stand for bytes that are not UTF-8. */
function decodeValid(bytes: Uint8Array): string | undefined {
  const text = native.decode(bytes);
  return text === undefined || text.includes("\ufffd") ? undefined : text;
}

// The library for URLs needs these as it loads.
defineGlobals({ TextEncoder, TextDecoder });
