// Loads packages and the user's own code, when the tool is built or else at the start of each call.
//
// Code that reads a clock or random bytes as it loads would keep what it read in its layer, and give
// it to every call. So the build notices such code, and has it loaded in each call instead.

import { SOURCE } from "./errors";
import { settle } from "./loop";
import { defineGlobals, native } from "./native";
import { sdk } from "./sdk";

export const PACKAGES = "packages";

type Namespace = Record<string, unknown>;
/** `once` says that what it reads while it loads need not be fresh. */
type Package = [name: string, load: () => Promise<Namespace>, once: boolean];

/** A package that read a clock or random bytes, and the fuel that it took to load. */
interface Observer {
  name: string;
  fuel: number;
}

/** Loads all packages but those in `deferred`. Returns any that must be deferred too. */
export function loadPackages(bytecode: Uint8Array, deferred: string[]): Observer[] {
  expose("anchorite", sdk);
  native.defineCompiled(bytecode);
  bundle = load(PACKAGES);
  const packages = bundle.default as Package[];
  waiting = packages.filter(([name]) => deferred.includes(name));
  return packages.flatMap((entry) => {
    if (waiting.includes(entry)) return [];
    const [name, , once] = entry;
    const start = native.now();
    native.takeObserved();
    loadPackage(entry);
    if (!native.takeObserved() || once) return [];
    return { name, fuel: Math.round((native.now() - start) * FUEL_PER_MILLISECOND) };
  });
}

/** Loads the packages that were deferred, and then the user's code. Returns what that exports. */
export function loadSource(text: string): Namespace {
  for (const entry of waiting.splice(0)) loadPackage(entry);
  native.define(SOURCE, text);
  return load(SOURCE);
}

/** The sandbox's clock counts fuel. */
const FUEL_PER_MILLISECOND = 1e6;

let bundle: Namespace = {};
let waiting: Package[] = [];

function load(name: string): Namespace {
  return settle(import(name));
}

function loadPackage(entry: Package): void {
  const [name, loader] = entry;
  const index = (bundle.default as Package[]).indexOf(entry);
  try {
    const exports = settle(loader());
    // Node.js gives a CommonJS package's exports as its default, even if they say `__esModule`.
    expose(name, "__esModule" in exports ? { default: exports, ...exports } : exports, index);
  } catch (cause) {
    throw new Error(`the package ${name} cannot be loaded`, { cause });
  }
}

/**
 * Makes the members of `exports` what an import of `name` gives. Those of an ES module are bound to its
 * variables, which the bundle exports under its `index`. Others are copied, as in Node.js.
 */
function expose(name: string, exports: object, index?: number): void {
  const quote = JSON.stringify;
  const isBound = (key: string) => `${index} ${key}` in bundle;
  const keys = Object.keys(exports);
  const bound = keys.filter(isBound).map((key) => `${quote(`${index} ${key}`)} as ${quote(key)}`);
  const copied = keys.filter((key) => !isBound(key));
  const taken = copied.map((key, at) => `${quote(key)}: _${at}`);
  const given = copied.map((key, at) => `_${at} as ${quote(key)}`);
  const passed = bound.length > 0 ? `export {${bound.join()}} from "${PACKAGES}";` : "";
  defineGlobals({ exposed: exports });
  native.define(name, `const {${taken.join()}} = exposed; export {${given.join()}}; ${passed}`);
  load(name);
  Reflect.deleteProperty(globalThis, "exposed");
}
