// Turns esbuild's errors into messages that say what to do.

import { existsSync, readdirSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { type BuildFailure, formatMessages, type Message } from "esbuild";

const MOST_MESSAGES = 5;

/** Globals that a tool lacks. Code that tests for one of Node's has another way, as a rule. */
const OF_NODE = ["Buffer", "process"];
const LACKING = [...OF_NODE, "Intl", "WebAssembly", "crypto.subtle"];
const mark = (global: string) => `__lacking_${global.replace(".", "_")}`;

/** As esbuild's `define`, this marks their uses, and leaves variables of the same names alone. */
export const MARKS = Object.fromEntries(LACKING.map((global) => [global, mark(global)]));

export function isFailure(error: unknown): error is BuildFailure {
  return error instanceof Error && "errors" in error && Array.isArray(error.errors);
}

/** The installed package that holds the file at `path`, if one does. */
export function packageOf(path: string): { name: string; folder: string } | undefined {
  const [folder, name] = /^(?:.*\/)?node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path) ?? [];
  return folder && name ? { name, folder } : undefined;
}

/** Paths in the errors are relative to `folder`. */
export async function explain(errors: Message[], folder: string): Promise<string> {
  const first = errors.slice(0, MOST_MESSAGES);
  const messages = await Promise.all(first.map((error) => explainOne(error, folder)));
  if (errors.length > first.length) messages.push(`and ${errors.length - first.length} more`);
  return messages.join("\n");
}

/** Why the package `name` cannot be used, given the errors in it and in its dependencies. */
export async function explainPackage(
  name: string,
  errors: Message[],
  folder: string,
): Promise<string> {
  const help = "help: choose a package that is plain JavaScript and also runs in browsers";
  const owners = new Set(
    errors.flatMap(({ location }) => packageOf(location?.file ?? "")?.folder ?? []),
  );
  const importsBinary = errors.some(({ text }) => /\.(node|wasm)"/.test(text));
  if (importsBinary || [...owners].some((owner) => hasNativeCode(join(folder, owner)))) {
    return `the package ${name} has native code or WebAssembly, which a tool cannot run\n  ${help}`;
  }
  const wanted = errors.flatMap((error) => unresolved(error) ?? []).filter(isBuiltin);
  const modules = [...new Set(wanted.map((module) => module.replace("node:", "")))].sort();
  if (modules.length > 0) {
    return `the package ${name} needs modules of Node.js, which a tool lacks: ${modules.join(", ")}\n  ${help}`;
  }
  return `the package ${name} cannot be bundled\n${await explain(errors, folder)}`;
}

/** Names what uses a global that a tool lacks, in a bundle that was built with `MARKS`. */
export function explainLacking(bundle: string): string[] {
  // esbuild puts each file's path in a comment before its code.
  const parts = bundle.split(/^\/\/ (.+)\n/m);
  const code = new Map<string, string>();
  for (let index = 1; index < parts.length; index += 2) {
    const path = parts[index] ?? "";
    const name = packageOf(path)?.name;
    const owner = name ? `the package ${name}` : path;
    code.set(owner, (code.get(owner) ?? "") + parts[index + 1]);
  }
  const lacking = LACKING.filter((global) => !bundle.includes(`globalThis.${global} = `));
  return [...code].flatMap(([owner, text]) => {
    const hasOtherWay = (global: string) =>
      OF_NODE.includes(global) && text.includes(`typeof ${mark(global)}`);
    const used = lacking.filter((global) => text.includes(mark(global)) && !hasOtherWay(global));
    if (used.length === 0) return [];
    return `${owner} uses ${used.join(" and ")}, which a tool lacks, so a call that needs it will fail`;
  });
}

async function explainOne(error: Message, folder: string): Promise<string> {
  const { text, location } = error;
  const wanted = unresolved(error);
  const place = location ? `${location.file}:${location.line}:${location.column + 1}: ` : "";
  if (wanted !== undefined && isBuiltin(wanted)) {
    return `${place}${wanted} is a module of Node.js, which a tool lacks\n  help: use fetch, crypto and the other globals, and "anchorite" for data`;
  }
  if (wanted !== undefined && /^[^./#]/.test(wanted)) {
    const name = packageOf(`node_modules/${wanted}`)?.name;
    return `${place}cannot find ${wanted}\n  help: if it is a package, run \`npm install ${name}\` in ${folder}`;
  }
  // esbuild's own layout has a heading and an empty line, and then the source's line with a mark.
  const [formatted = ""] = await formatMessages([{ ...error, notes: [] }], {
    kind: "error",
    terminalWidth: 100,
  });
  const excerpt = formatted.split("\n").filter((line) => /^\s+\d* [│╵]/.test(line));
  return [place + text, ...excerpt].join("\n");
}

/** What could not be imported, if that is the error. */
function unresolved({ text }: Message): string | undefined {
  return /^Could not resolve "(.+)"$/.exec(text)?.[1];
}

function hasNativeCode(folder: string): boolean {
  const isNative = (path: string) => path === "binding.gyp" || path.endsWith(".node");
  return (
    existsSync(folder) && readdirSync(folder, { recursive: true, encoding: "utf8" }).some(isNative)
  );
}
