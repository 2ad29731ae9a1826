// Keeps packages from bringing other files of the host, such as a signing key, into a tool.

import { existsSync, realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { type BuildOptions, build, type OnResolveArgs, type Plugin } from "esbuild";
import { isFailure, packageOf } from "./explain";

/** For a build of packages alone. */
export function onlyPackages(): Plugin {
  return {
    name: "only-packages",
    setup(bundler) {
      bundler.onLoad({ filter: /./, namespace: "file" }, ({ path }) => {
        if (packageOf(path)) return undefined;
        return {
          errors: [{ text: `a package may not import ${path}, which is outside node_modules` }],
        };
      });
    },
  };
}

/** Refuses an import of the user's that a package's `main`, `browser` or links lead elsewhere. */
export function noDetours(settings: BuildOptions): Plugin {
  return {
    name: "no-detours",
    setup(bundler) {
      bundler.onResolve({ filter: /./ }, async (request) => {
        const { path: name, kind, resolveDir, importer, pluginData } = request;
        // Only the plugins' own questions have data.
        if (pluginData || kind === "entry-point" || packageOf(importer)) return undefined;
        const { path, external } = await bundler.resolve(name, { kind, resolveDir, pluginData: 1 });
        if (!path || external || packageOf(path)) return undefined;
        const start = (await resolvePlainly(request, settings)) || folderOf(request);
        const culprit = start ? installedPackage(start) : `the package.json behind ${name}`;
        return culprit ? { errors: [{ text: detour(culprit, path) }] } : undefined;
      });
    },
  };
}

/**
 * The same for an import with a pattern, such as `./node_modules/a/${b}.js`. esbuild shows plugins only
 * the files that it matches, so it is matched again here with no link followed.
 */
export async function findLinksOut(settings: BuildOptions): Promise<string[]> {
  const found: string[] = [];
  const plugin: Plugin = {
    name: "find-links-out",
    setup(bundler) {
      bundler.onLoad({ filter: /node_modules/, namespace: "file" }, ({ path }) => {
        const culprit = installedPackage(path);
        if (!culprit) return undefined;
        const target = realpathSync(path);
        if (!packageOf(target)) found.push(detour(culprit, target));
        return { contents: "", loader: "empty" };
      });
    },
  };
  const plugins = [plugin, ...(settings.plugins ?? [])];
  // The packages are empty here, so errors mean nothing.
  await build({ ...settings, preserveSymlinks: true, plugins }).catch((error) => {
    if (!isFailure(error)) throw error;
  });
  return found.sort();
}

function detour(culprit: string, path: string): string {
  return `${culprit} leads to ${path}, which is outside node_modules\n  help: if the tool should hold that file, import it by its own path`;
}

/** Where an import leads if no link, `main` or `browser` is followed, or else the empty string. */
async function resolvePlainly(request: OnResolveArgs, settings: BuildOptions): Promise<string> {
  const { path, kind, resolveDir } = request;
  let found = "";
  const plugin: Plugin = {
    name: "resolve-plainly",
    setup: (bundler) =>
      bundler.onStart(async () => {
        found = (await bundler.resolve(path, { kind, resolveDir })).path;
      }),
  };
  await build({
    ...settings,
    platform: "neutral",
    conditions: ["browser", ...(settings.conditions ?? [])],
    preserveSymlinks: true,
    plugins: [plugin],
  });
  return found;
}

/** The folder that an import names, by its path or as a package. */
function folderOf({ path, resolveDir }: { path: string; resolveDir: string }): string | undefined {
  if (/^[./]/.test(path)) return resolve(resolveDir, path);
  const here = join(resolveDir, "node_modules", path);
  if (existsSync(here)) return here;
  const above = dirname(resolveDir);
  return above === resolveDir ? undefined : folderOf({ path, resolveDir: above });
}

/** Names a package that `path` goes through. One that is itself a link, as a workspace is, is the user's. */
function installedPackage(path: string): string | undefined {
  const owner = packageOf(path);
  if (!owner) return undefined;
  const isLinked = existsSync(owner.folder) && !packageOf(realpathSync(owner.folder));
  return isLinked ? installedPackage(dirname(owner.folder)) : `the package ${owner.name}`;
}
