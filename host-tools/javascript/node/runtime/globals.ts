// Adds the web's globals that QuickJS lacks, and replaces those that would keep a state in a layer.

// This comes first, for the library for URLs needs its globals.
import "./text";
import structuredClone from "@ungap/structured-clone";
import { URL, URLSearchParams } from "whatwg-url";
import { console } from "./console";
import { crypto } from "./crypto";
import { AbortController, AbortSignal, Event, EventTarget } from "./events";
import { fetch } from "./fetch";
import { Headers } from "./headers";
import { timerGlobals } from "./loop";
import { Request, Response } from "./messages";
import { defineGlobals, native } from "./native";

defineGlobals({
  ...timerGlobals,
  AbortController,
  AbortSignal,
  Event,
  EventTarget,
  Headers,
  Request,
  Response,
  URL,
  URLSearchParams,
  console,
  crypto,
  fetch,
  global: globalThis,
  performance: {
    now: native.now,
    get timeOrigin(): number {
      return Date.now() - native.now();
    },
  },
  self: globalThis,
  structuredClone,
});

// QuickJS's own generator is seeded once, when the first layer is made.
Math.random = native.random;

// Without Intl, QuickJS would ignore a locale, a currency or a time zone, and give a wrong text.
for (const { prototype } of [Number, BigInt, Date]) {
  for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
    const plain = Reflect.get(prototype, name);
    if (!plain) continue;
    const value = function (this: unknown, locale?: unknown, options?: unknown): string {
      if (locale === undefined && options === undefined) return plain.call(this);
      throw new RangeError(`${name} can take no locale or options, since there is no Intl`);
    };
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
  }
}

// It would likewise ignore `numeric` and `sensitivity`, and give a wrong order.
const compare = String.prototype.localeCompare;
String.prototype.localeCompare = function (
  this: string,
  other: string,
  _?: unknown,
  options?: unknown,
) {
  if (options === undefined) return compare.call(this, other);
  throw new RangeError("localeCompare can take no options, since there is no Intl");
};

// An error deep in a package should still reach back to the user's line.
Reflect.set(Error, "stackTraceLimit", 32);

// zod would otherwise compile a parser for each object in each call, which costs more than it saves.
defineGlobals({ __zod_globalConfig: { jitless: true } });
