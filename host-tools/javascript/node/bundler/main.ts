// Bundles the tool whose file is the first argument, and prints a `Bundle` as JSON.
//
// Packages are bundled apart from the tool's own code, and whole, so that all tools that import the
// same packages get the same text and share a layer.

import { isUtf8 } from "node:buffer";
import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { type BuildOptions, build, type Metafile, type OutputFile, type Plugin } from "esbuild";
import { explain, explainPackage, isFailure, packageOf } from "./explain";

interface Bundle {
  /** The tool's own code, as a module that imports the packages by name. */
  source: string;
  sourceMap: string;
  /** A module whose default export lists each package's name and a function that loads it. */
  packages: string;
  /** The user's files that were read. */
  inputs: string[];
}

/** The exit status that says that the fault is in the user's code. */
const REFUSED = 3;
/** The runtime provides this module. */
const SDK = "anchorite";

const file = resolve(process.argv[2] ?? "");
const folder = dirname(file);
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
  const own = await build({
    ...SETTINGS,
    entryPoints,
    outfile: "source.js",
    sourcemap: "external",
    sourcesContent: false,
    metafile: true,
    plugins: [plainText(), leaveOutPackages(shared)],
  });
  const source = output(own, ".js");
  const names = inLoadingOrder(shared, source);
  const packages = await bundlePackages(names).catch(async (error) => {
    throw new UnusablePackages((await blamePackages(names)).join("\n") || String(error));
  });
  // Only a build of everything together finds an import of a name that a package lacks.
  await build({ ...SETTINGS, entryPoints, outfile: "whole.js", plugins: [plainText()] });
  return { source, sourceMap: output(own, ".js.map"), packages, inputs: inputs(own.metafile) };
}

async function bundlePackages(names: string[]): Promise<string> {
  const quoted = names.map((name) => JSON.stringify(name));
  const loaders = quoted.map((name) => `[${name}, () => import(${name})]`);
  const built = await build({
    ...SETTINGS,
    stdin: { contents: `export default [${loaders.join()}];`, resolveDir: folder },
    outfile: "packages.js",
    // This also takes out the files' paths, which differ from one tool's folder to the next.
    minify: true,
  });
  return output(built, ".js");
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

/** Reads the user's own files so that no layer depends on how an editor saved them. */
function plainText(): Plugin {
  return {
    name: "plain-text",
    setup(bundler) {
      bundler.onLoad({ filter: /\.([cm]?[jt]sx?|json|txt)$/, namespace: "file" }, ({ path }) => {
        if (packageOf(path)) return undefined;
        const bytes = readFileSync(path);
        if (!isUtf8(bytes)) return { errors: [{ text: `${path} is not UTF-8; save it as that` }] };
        const contents = new TextDecoder().decode(bytes).replaceAll("\r\n", "\n");
        return { contents, loader: "default" };
      });
    },
  };
}

/** Leaves each import of an installed package as it is, and adds its name to `shared`. */
function leaveOutPackages(shared: Set<string>): Plugin {
  const PROBE = Symbol();
  return {
    name: "leave-out-packages",
    setup(bundler) {
      bundler.onResolve({ filter: /^[^./#]/ }, async (request) => {
        const { path: name, kind, pluginData, importer } = request;
        const isImport = kind === "import-statement" || kind === "dynamic-import";
        if (pluginData === PROBE || !isImport || packageOf(importer)) return undefined;
        const from = async (resolveDir: string) =>
          (await bundler.resolve(name, { kind, resolveDir, pluginData: PROBE })).path;
        // A file in another folder may mean another copy of the package, which stays with it.
        const path = await from(request.resolveDir);
        if (!packageOf(path) || path !== (await from(folder))) return undefined;
        shared.add(name);
        return { path: name, external: true };
      });
    },
  };
}

/** Packages that are imported only for what they do come first, in the source's order. */
function inLoadingOrder(shared: Set<string>, source: string): string[] {
  const bare = Array.from(source.matchAll(/^import "(.+)";$/gm), ([, name]) => name ?? "");
  return [...new Set([...bare.filter((name) => shared.has(name)), ...[...shared].sort()])];
}

/** The user's own sources, and the files beside the tool that say how they are built. */
function inputs({ inputs }: Metafile): string[] {
  const sources = Object.keys(inputs).filter((path) => !packageOf(path));
  const all = [...sources, "package.json", "package-lock.json", "tsconfig.json"];
  return all.map((path) => join(folder, path)).filter((path) => existsSync(path));
}
