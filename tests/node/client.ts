// Lists tools and makes the calls on standard input with an official client, and prints what it saw.
//
// Usage: client.ts MODE URL, or client.ts MODE COMMAND ARGUMENT...
// MODE is `sdk` for @modelcontextprotocol/sdk; `legacy` or `auto` for @modelcontextprotocol/client.

import { json } from "node:stream/consumers";

interface Call {
  name: string;
  arguments: Record<string, unknown>;
}

interface Session {
  revision: string | undefined;
  client: {
    listTools(): Promise<{ tools: { name: string }[] }>;
    callTool(call: Call): Promise<unknown>;
    close(): Promise<void>;
    onerror?: (error: Error) => void;
  };
}

const INFO = { name: "tests", version: "1" };

async function sdk(command: string, args: string[]): Promise<Session> {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const stdio = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const transport = args.length
    ? new stdio.StdioClientTransport({ command, args })
    : new http.StreamableHTTPClientTransport(new URL(command));
  // This client tells only its transport which revision was agreed.
  let revision: string | undefined;
  const told = "setProtocolVersion" in transport ? transport.setProtocolVersion : undefined;
  const setProtocolVersion = (agreed: string): void => {
    revision = agreed;
    told?.call(transport, agreed);
  };
  const client = new Client(INFO);
  await client.connect(Object.assign(transport, { setProtocolVersion }));
  return { revision, client };
}

async function current(mode: "legacy" | "auto", command: string, args: string[]): Promise<Session> {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(INFO, { versionNegotiation: { mode } });
  await client.connect(
    args.length
      ? new StdioClientTransport({ command, args })
      : new StreamableHTTPClientTransport(new URL(command)),
  );
  return { revision: client.getNegotiatedProtocolVersion(), client };
}

const [mode, command = "", ...args] = process.argv.slice(2);
const calls = (await json(process.stdin)) as Call[];
const { revision, client } = await (mode === "legacy" || mode === "auto"
  ? current(mode, command, args)
  : sdk(command, args));
// Stray messages and failed streams are reported here and nowhere else.
const errors: string[] = [];
client.onerror = (error: Error): void => {
  errors.push(error.message);
};
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results: unknown[] = [];
for (const call of calls) {
  results.push(await client.callTool(call));
}
console.log(JSON.stringify({ revision, tools, results, errors }));
await client.close();
