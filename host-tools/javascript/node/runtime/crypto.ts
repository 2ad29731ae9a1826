// The part of `crypto` that gives random values. The sandbox makes them, anew for each call.

import { native } from "./native";
import { viewBytes } from "./text";

const MOST_BYTES = 65_536;

export const crypto = {
  getRandomValues<T extends ArrayBufferView>(array: T): T {
    const kind = Object.prototype.toString.call(array);
    const bytes = /(Int|Uint)\d+(Clamped)?Array/.test(kind) && viewBytes(array);
    if (!bytes) throw new DOMException("it takes an array of integers", "TypeMismatchError");
    if (bytes.length > MOST_BYTES) {
      throw new DOMException(`it fills at most ${MOST_BYTES} bytes`, "QuotaExceededError");
    }
    native.fillRandom(bytes);
    return array;
  },

  /** Version 4, of RFC 9562. */
  randomUUID(): string {
    const bytes = new Uint8Array(16);
    native.fillRandom(bytes);
    const view = new DataView(bytes.buffer);
    view.setUint8(6, (view.getUint8(6) & 0x0f) | 0x40);
    view.setUint8(8, (view.getUint8(8) & 0x3f) | 0x80);
    return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};
