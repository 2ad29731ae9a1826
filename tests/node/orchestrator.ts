// Does the job on standard input in a cell, with the official client, and prints what it saw.

import { copyFile } from "node:fs/promises";
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import {
  AnchoriteError,
  type CellOptions,
  openCell,
} from "../../host-tools/sdk/orchestrator/anchorite-cells.mts";

interface Job {
  template: string;
  bindings: Record<string, string>;
  options: CellOptions;
  copy: string;
  echoes: Record<string, unknown>[];
  throws: boolean;
}

const job = (await json(process.stdin)) as Job;
const seen: Record<string, unknown> = {};
try {
  await using cell = await openCell(job.template, job.bindings, job.options);
  Object.assign(seen, { id: cell.id, name: cell.name, file: cell.file });
  await copyFile(cell.file, job.copy);
  const client = new Client({ name: "tests", version: "1" });
  await client.connect(new StdioClientTransport({ command: cell.command, args: cell.args }));
  const failed: unknown[] = [];
  for (const echo of job.echoes) {
    failed.push((await client.callTool({ name: "echo", arguments: echo })).isError);
  }
  await client.close();
  seen.failed = failed;
  if (job.throws) throw new Error("the job failed");
} catch (error) {
  seen.error = (error as Error).message;
  if (error instanceof AnchoriteError) seen.status = error.status;
}
console.log(JSON.stringify(seen));
