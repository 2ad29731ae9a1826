// Makes calls that wait for a person with the official client and its tasks extension, and prints each step.
//
// Usage: tasks.ts URL, or tasks.ts COMMAND ARGUMENT...

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [command = "", ...args] = process.argv.slice(2);
const tasks = new TasksClientExtension();
const client = new Client(
  { name: "tests", version: "1" },
  { versionNegotiation: { mode: "auto" }, extensions: [tasks] },
);
await client.connect(
  args.length
    ? new StdioClientTransport({ command, args })
    : new StreamableHTTPClientTransport(new URL(command)),
);

function report(value: unknown): void {
  console.log(JSON.stringify(value));
}

async function start(script: string): Promise<string> {
  const outcome = await tasks.callTool({ name: "puppet", arguments: { script } });
  if (outcome.kind !== "task") throw new Error(`no task: ${JSON.stringify(outcome)}`);
  return outcome.task.taskId;
}

report(client.getServerCapabilities());
report(await tasks.callTool({ name: "puppet", arguments: { script: "say quick" } }));
report(await tasks.get("unknown").catch((error: { code: number }) => error.code));

const cancelled = await start("erase notes a");
await tasks.cancel(cancelled);
report(await tasks.get(cancelled));

const approved = await start("erase notes b;say erased");
report(await tasks.get(approved));
report(await tasks.waitFor(approved));
await client.close();
