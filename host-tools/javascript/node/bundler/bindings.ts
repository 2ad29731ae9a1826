// Exports the variables behind packages' exports, so that a tool sees each change to one.
//
// esbuild has no way to export a variable of a module that loads on demand. But it declares them all at
// the top level, and lists each module's in a statement like `a(b, {\n  name: () => variable\n});`.

/**
 * Adds an export `INDEX NAME` for each export of each of the `count` packages that is an ES module.
 * `bundle` must still have its white space.
 */
export function exportBindings(bundle: string, count: number): string {
  const loaders = bundle
    .slice(bundle.lastIndexOf(" = [\n"))
    .split("\n")
    .slice(1, count + 1);
  const exports = loaders.flatMap((loader, index) => {
    const namespace = /([\w$]+)\)+, \w+\],?$/.exec(loader)?.[1]?.replaceAll("$", "\\$");
    if (!namespace) return [];
    const list = new RegExp(`^[\\w$]+\\(${namespace}, \\{\\n((?: .*\\n)*)\\}\\);$`, "m").exec(
      bundle,
    );
    const members = (list?.[1] ?? "").matchAll(
      /^ {2}(?:"(.*)"|([^"'[\n]+)): \(\) => ([\w$]+),?$/gm,
    );
    return Array.from(
      members,
      ([, quoted, name = quoted, variable]) => `${variable} as "${index} ${name}"`,
    );
  });
  return `${bundle}export {${exports.join()}};`;
}
