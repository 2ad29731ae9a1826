// What the engine calls: the steps that build a tool's layers, and the start of each call.

import "./globals";
import { show } from "./console";
import { allowEffects } from "./effects";
import { type LineMap, Mistake, setLineMap } from "./errors";
import { type Destination, setDestinations } from "./fetch";
import { settle } from "./loop";
import { loadPackages, loadSource, PACKAGES } from "./modules";
import { ERRORS, native, OUTPUT } from "./native";
import { decode } from "./text";
import { callTool, describeTool, lasting, Tool } from "./tool";

/** The first line of `_prepare`'s input. ../../src/steps.rs says what each is for. */
type Step =
  | { step: "compile" }
  | { step: "packages"; deferred: string[] }
  | { step: "source"; line_map: LineMap; defer: boolean }
  | { step: "describe" }
  | { step: "compare" }
  | { step: "select"; name: string; destinations: Destination[] };

const NEWLINE = 0x0a;
/** These milliseconds change every part of a date. */
const MUCH_LATER = Date.UTC(1971, 6, 17, 13, 31, 31, 500);

/** Gives what the user's code exports, and loads it first if that was deferred. */
let exported: () => Record<string, unknown> = () => ({});
let selected = "";

native.prepare = (input) =>
  respond(() => {
    const end = input.indexOf(NEWLINE);
    const step: Step = JSON.parse(decode(input.subarray(0, end)));
    return JSON.stringify(prepare(step, input.subarray(end + 1)) ?? null);
  });

native.start = (input) =>
  respond(() => {
    const tool = exported()[selected] as Tool;
    allowEffects();
    return settle(callTool(tool, JSON.parse(decode(input))));
  });

function prepare(step: Step, body: Uint8Array): unknown {
  switch (step.step) {
    case "compile":
      return native.compile(PACKAGES, decode(body));
    case "packages":
      return loadPackages(body, step.deferred);
    case "source":
      setLineMap(step.line_map);
      return keepSource(decode(body), step.defer);
    case "describe":
      native.takeObserved();
      return [describe(), native.takeObserved()];
    case "compare":
      native.sleep(MUCH_LATER);
      native.fillRandom(new Uint8Array(1));
      return lasting(JSON.parse(decode(body)), describe(), []);
    case "select":
      selected = step.name;
      return setDestinations(step.destinations);
  }
}

/** Returns whether loading it read a clock or random bytes. */
function keepSource(text: string, defer: boolean): boolean {
  native.takeObserved();
  const namespace = defer ? undefined : loadSource(text);
  exported = namespace ? () => namespace : () => loadSource(text);
  return native.takeObserved();
}

function describe(): unknown[] {
  const tools = Object.entries(exported()).filter(([, value]) => value instanceof Tool);
  if (tools.length === 0) {
    throw new Mistake(
      'it exports no tool\n  help: import { tool } from "anchorite", and then\n' +
        "  export const NAME = tool({ description, input, run });",
    );
  }
  return tools.map(([name, tool]) => {
    try {
      return { name, account: describeTool(tool as Tool) };
    } catch (cause) {
      throw new Error(`the tool ${name} has a schema that cannot be used`, { cause });
    }
  });
}

/** Prints what `work` returns, or else fails with what it threw. */
function respond(work: () => string): void {
  try {
    native.write(OUTPUT, work());
  } catch (error) {
    native.write(ERRORS, show(error).toWellFormed());
    native.fail();
  }
}
