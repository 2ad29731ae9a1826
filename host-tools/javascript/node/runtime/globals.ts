// Adds the web's globals that QuickJS lacks, and replaces those that would keep a state in a layer.

// This comes first, for the library for URLs needs its globals.
import "./text";
import "./locale";
import { URL, URLSearchParams } from "whatwg-url";
import { structuredClone } from "./clone";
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

// An error deep in a package should still reach back to the user's line.
Reflect.set(Error, "stackTraceLimit", 32);

// zod would otherwise compile a parser for each object in each call, which costs more than it saves.
defineGlobals({ __zod_globalConfig: { jitless: true } });
