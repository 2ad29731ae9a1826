// A tool's definition: what is said of it in its manifest, and how one call of it goes.

import type { Annotations, JsonSchema, Schema, StandardSchema } from "anchorite";
import { Mistake } from "./errors";

/** What the manifest is made from. */
interface Account {
  description: string;
  schema: JsonSchema;
  output_schema?: JsonSchema;
  annotations?: Annotations;
  whole_result: boolean;
}

export class Tool {
  declare readonly description: string;
  declare readonly input?: Schema;
  declare readonly output?: Schema;
  declare readonly annotations?: Annotations;
  declare readonly wholeResult?: boolean;
  declare readonly run: (input: unknown) => unknown;

  /** Plain JavaScript has no types, so the definition is checked here, where its line is known. */
  constructor(definition: unknown) {
    const unknown = Object.keys(definition ?? {}).find((name) => !MEMBERS.includes(name));
    if (unknown) throw new TypeError(`a tool has no "${unknown}", only ${MEMBERS.join(", ")}`);
    Object.assign(this, definition);
    if (typeof this.description !== "string" || this.description.trim() === "") {
      throw new TypeError("a tool needs a description, which is what the agent is told of it");
    }
    if (typeof this.run !== "function") throw new TypeError("a tool needs a function, run");
    checkSchema(this.input, "input");
    checkSchema(this.output, "output");
  }
}

export function describeTool(tool: Tool): Account {
  const noArguments: JsonSchema = { type: "object", properties: {}, additionalProperties: false };
  return {
    description: tool.description,
    schema: tool.input ? toJsonSchema(tool.input, "input") : noArguments,
    output_schema: tool.output && toJsonSchema(tool.output, "output"),
    annotations: tool.annotations,
    whole_result: Boolean(tool.wholeResult),
  };
}

/**
 * What two descriptions, made at different times, have in common. Only a default may differ, since the
 * library works it out again in each call. Anything else would hold the build's clock, which shows 1970.
 */
export function lasting(first: unknown, second: unknown, path: string[]): unknown {
  if (JSON.stringify(first) === JSON.stringify(second)) return first;
  if (path.at(-1) === "default" && path.at(-2) !== "properties") return undefined;
  if (!isObject(first) || !isObject(second)) {
    // The path begins with the tool's place in the list, and "account".
    throw new Mistake(
      `a tool's ${path.slice(2).join(".") || "definition"} depends on the clock or random bytes, but is fixed when the tool is added\n` +
        "  help: read them in run, or in a schema's refine",
    );
  }
  const keys = Object.keys({ ...first, ...second });
  const common = (key: string) => lasting(first[key], second[key], [...path, key]);
  if (Array.isArray(first)) return keys.map(common);
  return Object.fromEntries(keys.map((key) => [key, common(key)]));
}

/** What the call prints. The guest has checked `input` against the schema in the manifest. */
export async function callTool(tool: Tool, input: unknown): Promise<string> {
  const result = await tool.run(await validate(tool.input, input, "the arguments are"));
  const structured = (value: unknown) => validate(tool.output, value, "the result is");
  if (tool.wholeResult) {
    if (!isObject(result) || !Array.isArray(result.content)) {
      throw new Mistake("with wholeResult, run must return { content: [...] }");
    }
    if (result.isError) return toJson(result);
    return toJson({ ...result, structuredContent: await structured(result.structuredContent) });
  }
  const needsWhole = tool.output
    ? isWhole(result) && "structuredContent" in result
    : looksLikeContent(result);
  if (needsWhole) {
    throw new Mistake("to return MCP's { content } or an image, give the tool wholeResult: true");
  }
  if (tool.output) return toJson(await structured(result));
  return typeof result === "string" ? result.toWellFormed() : toJson(result);
}

const MEMBERS = ["description", "input", "output", "annotations", "wholeResult", "run"];
const MOST_ISSUES = 10;
const PLAIN = "return strings, arrays and plain objects";

type Side = "input" | "output";

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

function standard(schema: unknown): StandardSchema["~standard"] | undefined {
  return (schema as Partial<StandardSchema> | null | undefined)?.["~standard"];
}

function checkSchema(schema: unknown, side: Side): void {
  const library = standard(schema);
  if (library && !library.jsonSchema) {
    throw new TypeError(
      `the ${side} schema, from ${library.vendor}, gives no JSON Schema; use "zod" 4.2 or later, ArkType, or Valibot's toStandardJsonSchema`,
    );
  }
  if (schema !== undefined && !library && !(isObject(schema) && schema.type === "object")) {
    throw new TypeError(
      `${side} must be like z.object({...}), or a JSON Schema with type: "object"`,
    );
  }
}

function toJsonSchema(schema: Schema, side: Side): JsonSchema {
  const library = standard(schema);
  const libraryOptions = library?.vendor === "zod" ? { override: leavePatternToZod } : undefined;
  const options = { target: "draft-2020-12", libraryOptions } as const;
  const json = library?.jsonSchema?.[side](options) ?? schema;
  const { $schema: _, ...rest } = json as Record<string, unknown>;
  // A union of objects has no type of its own, and MCP needs one.
  if ((rest.type ?? "object") !== "object") throw new Mistake(`its ${side} must be an object`);
  return { type: "object", ...rest };
}

interface ZodNode {
  zodSchema: { _zod: { def: { checks?: { _zod: { def: { pattern?: RegExp } } }[] } } };
  jsonSchema: Record<string, unknown>;
}

/**
 * JSON Schema has no flags, so with the pattern of `/^[a-z]+$/i` the guest would refuse "A". That of a
 * duration has look-around, which the guest lacks. zod still checks both, in each call.
 */
function leavePatternToZod({ zodSchema, jsonSchema }: ZodNode): void {
  const hasFlags = zodSchema._zod.def.checks?.some(({ _zod }) =>
    /[ims]/.test(_zod.def.pattern?.flags ?? ""),
  );
  if (!hasFlags && jsonSchema.format !== "duration") return;
  delete jsonSchema.pattern;
  // Several patterns are listed here.
  delete jsonSchema.allOf;
}

/** Applies a library's defaults, conversions and further checks. JSON Schema is the guest's job. */
async function validate(schema: unknown, value: unknown, subject: string): Promise<unknown> {
  const outcome = await standard(schema)?.validate(value);
  if (!outcome) return value;
  if (!outcome.issues) return outcome.value;
  const issues = Array.from(outcome.issues, ({ path = [], message }) => {
    const keys = Array.from(path, (step) => String(isObject(step) ? step.key : step));
    return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
  });
  throw new Mistake(`${subject} not valid: ${issues.slice(0, MOST_ISSUES).join("; ")}`);
}

/** Without `wholeResult`, an agent would get an image as base64, and `isError` as a success. */
function looksLikeContent(result: unknown): boolean {
  const isImage = (item: unknown) =>
    isObject(item) && item.type === "image" && "data" in item && "mimeType" in item;
  const content = isObject(result) && result.content;
  return isWhole(result) || isImage(result) || (Array.isArray(content) && content.some(isImage));
}

/** Whether it is a result as MCP's own SDK has a tool return it, and holds nothing else. */
function isWhole(result: unknown): result is Record<string, unknown> {
  if (!isObject(result) || !Array.isArray(result.content)) return false;
  const isText = (item: unknown) => isObject(item) && item.type === "text" && "text" in item;
  const isMember = (key: string) => /^(content|structuredContent|isError|_meta)$/.test(key);
  return Object.keys(result).every(isMember) && result.content.some(isText);
}

/** A function that returns nothing prints nothing. */
function toJson(value: unknown): string {
  const kind = isObject(value) && !("toJSON" in value) && kindOf(value);
  if (kind) throw new Mistake(`run returned a ${kind}; ${PLAIN}`);
  const json = JSON.stringify(value) ?? "";
  // A replacer is slow, so it looks only where something may have been lost.
  if (json.includes("{}")) JSON.stringify(value, refuseLost);
  return json;
}

/** JSON would make {} of a Map, a promise, an iterator or an error, and say nothing. */
function kindOf(value: object): unknown {
  return value instanceof Error ? "bare Error" : Reflect.get(value, Symbol.toStringTag);
}

function refuseLost(key: string, value: unknown): unknown {
  const kind = isObject(value) && kindOf(value);
  if (!kind || Object.keys(value).length > 0) return value;
  throw new Mistake(`the result has a ${kind} at "${key}", which JSON would show as {}; ${PLAIN}`);
}
