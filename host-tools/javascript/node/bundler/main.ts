// Bundles the tool whose file is the first argument, and prints a `Bundle` as JSON.
//
// Packages are bundled apart from the tool's own code, and whole, so that all tools that import the
// same packages get the same text and share a layer.

import { isUtf8 } from "node:buffer";
import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, extname, join, resolve } from "node:path";
import { decode, encode } from "@jridgewell/sourcemap-codec";
import {
  type BuildOptions,
  build,
  type Loader,
  type OutputFile,
  type Plugin,
  transform,
} from "esbuild";
import { exportBindings } from "./bindings";
import { findLinksOut, noDetours, onlyPackages } from "./confine";
import { explain, explainLacking, explainPackage, isFailure, MARKS, packageOf } from "./explain";

interface Bundle {
  /** The tool's own code, as a module that imports the packages by name. */
  source: string;
  /** Its source map, with the mappings of each line encoded apart. */
  lineMap: { sources: string[]; lines: string[] };
  /**
   * A module whose default export lists each package's name and a function that loads it. The others
   * are the packages' own, from `exportBindings`.
   */
  packages: string;
  /** The user's files that were read. */
  inputs: string[];
  /** What may fail in a call. */
  notes: string[];
}

/** The exit status that says that the fault is in the user's code. */
const REFUSED = 3;
/** The runtime provides this module. */
const SDK = "anchorite";

const file = resolve(process.argv[2] ?? "");
const folder = dirname(file);
const manifest = findManifest(folder);
const entryPoints = [`./${basename(file)}`];

const SETTINGS = {
  absWorkingDir: folder,
  bundle: true,
  write: false,
  format: "esm",
  target: "es2024",
  // Packages then choose the code that needs neither Node's modules nor a document.
  platform: "browser",
  conditions: ["worker", "module"],
  define: { "process.env.NODE_ENV": '"production"' },
  external: [SDK],
  keepNames: true,
  legalComments: "none",
  logLevel: "silent",
  logOverride: { "import-is-undefined": "error" },
} as const satisfies BuildOptions;

bundle().then(
  (bundled) => process.stdout.write(JSON.stringify(bundled)),
  async (error) => {
    if (isFailure(error)) process.stderr.write(await explain(error.errors, folder));
    else if (error instanceof UnusablePackages) process.stderr.write(error.message);
    else throw error;
    process.exitCode = REFUSED;
  },
);

class UnusablePackages extends Error {}

async function bundle(): Promise<Bundle> {
  const shared = new Set<string>();
  const unshared = new Set<string>();
  const read = new Set<string>();
  const own = await build({
    ...SETTINGS,
    entryPoints,
    outfile: "source.js",
    sourcemap: "external",
    sourcesContent: false,
    plugins: [noDetours(SETTINGS), plainText(read), leaveOutPackages(shared, unshared)],
  });
  await checkConfined(unshared);
  const [link] = await findLinksOut({ ...SETTINGS, entryPoints, plugins: [plainText(new Set())] });
  if (link) throw new UnusablePackages(link);
  const source = output(own, ".js");
  const names = inLoadingOrder(shared, source);
  const packages = await bundlePackages(names).catch(async (error) => {
    throw new UnusablePackages((await blamePackages(names)).join("\n") || String(error));
  });
  // Only a build of everything together finds an import of a name that a package lacks.
  const whole = await build({
    ...SETTINGS,
    entryPoints,
    outfile: "whole.js",
    define: { ...SETTINGS.define, ...MARKS },
    plugins: [plainText(read)],
  });
  const notes = explainLacking(output(whole, ".js"));
  const { sources, mappings } = JSON.parse(output(own, ".js.map"));
  const lineMap = { sources, lines: decode(mappings).map((line) => encode([line])) };
  return { source, lineMap, packages, inputs: inputs(read), notes };
}

async function bundlePackages(names: string[]): Promise<string> {
  const loaders = names.map((name) => {
    const quoted = JSON.stringify(name);
    return `[${quoted}, () => import(${quoted}), ${loadsOnce(name)}]`;
  });
  const built = await build({
    ...SETTINGS,
    stdin: { contents: `export default [\n${loaders.join(",\n")}\n];`, resolveDir: folder },
    outfile: "packages.js",
    // With the comments gone too, this takes out the files' paths, which differ from folder to folder.
    minifyIdentifiers: true,
    plugins: [onlyPackages()],
  });
  const text = exportBindings(output(built, ".js"), names.length);
  return (await transform(text, { target: SETTINGS.target, minify: true })).code;
}

/** Holds the packages' files that are bundled with the user's own code to `onlyPackages` too. */
async function checkConfined(paths: Set<string>): Promise<void> {
  if (paths.size === 0) return;
  const contents = Array.from(paths, (path) => `import(${JSON.stringify(path)});`).join("");
  const stdin = { contents, resolveDir: folder };
  await build({ ...SETTINGS, stdin, outfile: "unshared.js", plugins: [onlyPackages()] });
}

/** Whether a package may stay loaded in its layer even if it has read the clock or random bytes. */
function loadsOnce(name: string): boolean {
  // lodash reads the clock only to limit how often it sets functions' `toString`.
  if (/^lodash(-es)?($|[./])/.test(name)) return true;
  const listed: unknown = manifest && JSON.parse(readText(manifest)).anchorite?.loadOnce;
  return Array.isArray(listed) && listed.includes(name);
}

/** The package.json in `from`, or else the nearest above it. */
function findManifest(from: string): string | undefined {
  const path = join(from, "package.json");
  if (existsSync(path)) return path;
  return dirname(from) === from ? undefined : findManifest(dirname(from));
}

/** Builds each alone, so that a fault deep in its dependencies is told by the name that the user knows. */
async function blamePackages(names: string[]): Promise<string[]> {
  const blame = (name: string) =>
    bundlePackages([name]).then(
      () => [],
      async (error) => (isFailure(error) ? [await explainPackage(name, error.errors, folder)] : []),
    );
  return (await Promise.all(names.map(blame))).flat();
}

function output({ outputFiles }: { outputFiles: OutputFile[] }, ending: string): string {
  return outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? "";
}

/** Adds the user's own files to `read`, and makes no layer depend on how an editor saved them. */
function plainText(read: Set<string>): Plugin {
  return {
    name: "plain-text",
    setup(bundler) {
      bundler.onLoad({ filter: /./, namespace: "file" }, ({ path, with: { type } }) => {
        if (packageOf(path)) return undefined;
        read.add(path);
        const isText = type === "text" || type === "json";
        const loader = isText ? type : !type && loaderOf(path);
        if (!loader) return undefined;
        if (isUtf8(readFileSync(path))) return { contents: readText(path), loader };
        return { errors: [{ text: `${path} is not UTF-8; save it as that` }] };
      });
    },
  };
}

/** How to read a file of text. esbuild itself knows an extension only in small letters. */
function loaderOf(path: string): Loader | undefined {
  const extension = extname(path);
  const [, kind] = /^\.(?:[cm](?=[jt]s$))?([jt]sx?|json|txt)$/.exec(extension.toLowerCase()) ?? [];
  if (!kind) return undefined;
  if (extension === extension.toLowerCase()) return "default";
  return kind === "txt" ? "text" : (kind as Loader);
}

/** It has no byte-order mark, and its lines end as on Unix. */
function readText(path: string): string {
  return new TextDecoder().decode(readFileSync(path)).replaceAll("\r\n", "\n");
}

/**
 * Leaves each import of an installed package as it is, and adds its name to `shared`. Packages' files
 * that are bundled all the same, as after a `require`, are added to `unshared`.
 */
function leaveOutPackages(shared: Set<string>, unshared: Set<string>): Plugin {
  return {
    name: "leave-out-packages",
    setup(bundler) {
      bundler.onResolve({ filter: /^[^./#]/ }, async (request) => {
        const { path: name, kind, pluginData, importer } = request;
        const isImport = kind === "import-statement" || kind === "dynamic-import";
        if (pluginData || !isImport || packageOf(importer)) return undefined;
        const from = async (resolveDir: string) =>
          (await bundler.resolve(name, { kind, resolveDir, pluginData: 1 })).path;
        // A file in another folder may mean another copy of the package, which stays with it.
        const path = await from(request.resolveDir);
        if (!packageOf(path) || path !== (await from(folder))) return undefined;
        shared.add(name);
        return { path: name, external: true };
      });
      bundler.onLoad({ filter: /node_modules/, namespace: "file" }, (request) => {
        if (packageOf(request.path) && !request.with.type) unshared.add(request.path);
        return undefined;
      });
    },
  };
}

/** Packages that are imported only for what they do come first, in the source's order. */
function inLoadingOrder(shared: Set<string>, source: string): string[] {
  const bare = Array.from(source.matchAll(/^import "(.+)";$/gm), ([, name]) => name ?? "");
  return [...new Set([...bare.filter((name) => shared.has(name)), ...[...shared].sort()])];
}

/** The user's own sources, and the files that say how they are built. */
function inputs(read: Set<string>): string[] {
  const sources = [...read].sort();
  const settings = manifest ? [manifest, join(dirname(manifest), "package-lock.json")] : [];
  const all = [...sources, ...settings, "tsconfig.json"];
  return all.map((path) => resolve(folder, path)).filter((path) => existsSync(path));
}
