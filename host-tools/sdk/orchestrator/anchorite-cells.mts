// Opens a cell for one job, by running the `anchorite` command. Copy this file into your project.

import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve, sep } from "node:path";

export interface CellOptions {
  /** The private key of a principal who may use the template. */
  key: string;
  /** The VM. By default it is the test boot of `project`. */
  url?: string;
  /** What the VM must prove itself to be, with the same default. */
  pins?: string;
  /** A project's folder. By default it is the current one. */
  project?: string;
  /** The cell's name. By default it is the template's, with a random ending. */
  name?: string;
  /** Whether the agent's prompt holds text from outside. */
  untrusted?: boolean;
  /** A file to add each call's receipt to. By default they go with the cell's file. */
  receipts?: string;
  /** The `anchorite` command. */
  command?: string;
}

/** A live cell. `command` with `args` is an MCP server on standard input and output. */
export interface Cell extends AsyncDisposable {
  readonly id: string;
  readonly name: string;
  readonly file: string;
  readonly command: string;
  readonly args: string[];
  /** Revokes the cell and removes its file, as `await using` does. If that fails, call it again. */
  close(): Promise<void>;
}

/** The command failed. Its `status` is 1 for a refusal, 2 for bad input, and 3 for no VM. */
export class AnchoriteError extends Error {
  override readonly name = "AnchoriteError";
  readonly status: number;

  constructor(message: string, status: number) {
    super(message);
    this.status = status;
  }
}

/** Makes a cell from a `[templates]` table, with a value for each name that the template binds. */
export async function openCell(
  template: string,
  bindings: Readonly<Record<string, string>>,
  options: CellOptions,
): Promise<Cell> {
  // Without one, the command would act as the project's owner.
  if (typeof options.key !== "string") throw new TypeError("the option key is missing");
  // Every value is joined to its option or follows `--`, so that none is read as an option.
  const terms = [`--template=${template}`, ...(options.untrusted ? ["--untrusted"] : [])];
  for (const [binding, value] of Object.entries(bindings)) {
    if (binding.includes("=")) throw new RangeError(`"${binding}" is not the name of a binding`);
    if (typeof value !== "string") throw new TypeError(`the binding ${binding} must be a string`);
    terms.push(`--bind=${binding}=${value}`);
  }
  const name = options.name ?? `${template.slice(0, 47)}-${randomBytes(8).toString("hex")}`;
  const program = options.command ?? "anchorite";
  const command = program.includes(sep) ? resolve(program) : program;
  const folder = resolve(options.project ?? ".");
  const common = ["--json", ...pathOption("key", options.key), ...pathOption("pins", options.pins)];
  if (options.url !== undefined) common.push(`--url=${options.url}`);

  const secret = await mkdtemp(resolve(tmpdir(), "anchorite-cell-"));
  const file = join(secret, "cell.json");
  const remove = () => rm(secret, { recursive: true, force: true });
  let id: string;
  try {
    const made = ["cell", "new", ...common, ...terms, `--out=${file}`, "--", name];
    id = JSON.parse(await run(command, made, folder)).cell.id;
  } catch (error) {
    await remove();
    throw error;
  }
  let isRevoked = false;
  const close = async (): Promise<void> => {
    try {
      if (!isRevoked) await run(command, ["cell", "revoke", ...common, "--", id], folder);
      isRevoked = true;
    } finally {
      await remove();
    }
  };
  const args = ["connect", `--cell=${file}`, ...pathOption("receipts", options.receipts)];
  return { id, name, file, command, args, close, [Symbol.asyncDispose]: close };
}

function pathOption(option: string, path: string | undefined): string[] {
  return path === undefined ? [] : [`--${option}=${resolve(path)}`];
}

function run(command: string, args: string[], cwd: string): Promise<string> {
  return new Promise((succeed, fail) => {
    // The reply lists the cell's grants, which can pass the default limit on output.
    execFile(command, args, { cwd, maxBuffer: Number.POSITIVE_INFINITY }, (error, out, err) => {
      if (error === null) succeed(out);
      else if (typeof error.code !== "number") fail(error);
      else fail(new AnchoriteError(reportedError(out) ?? err.trim(), error.code));
    });
  });
}

function reportedError(out: string): string | undefined {
  try {
    return JSON.parse(out).error;
  } catch {
    return undefined;
  }
}
