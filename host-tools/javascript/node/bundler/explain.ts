// Turns esbuild's errors into messages that say what to do.

import { existsSync, readdirSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { type BuildFailure, formatMessages, type Message } from "esbuild";

const MOST_MESSAGES = 5;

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
