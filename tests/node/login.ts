// The client that the conformance suite's OAuth scenarios run: `anchorite upstream login`, then `upstream pin`.
//
// The suite's servers speak plain HTTP, which Anchorite refuses. So each gets a TLS front here, which
// translates the addresses in all that passes. ANCHORITE, CERTIFICATE, KEY and AUTHORITY name files.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

const { ANCHORITE = "", CERTIFICATE = "", KEY = "", AUTHORITY = "" } = process.env;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const project = mkdtempSync(join(tmpdir(), "login-"));
/** The port of each server's front, and the reverse. */
const fronts = new Map<string, string>();
const backs = new Map<string, string>();
/** An origin on loopback, as it is or percent-encoded. */
const ORIGIN = /https?(:\/\/localhost:|%3A%2F%2Flocalhost%3A)(\d+)/g;

function translate(message: string, scheme: string, ports: Map<string, string>): string {
  return message.replace(ORIGIN, (all, middle, port) =>
    ports.has(port) ? `${scheme}${middle}${ports.get(port)}` : all,
  );
}

const inward = (message: string) => translate(message, "http", backs);

async function outward(message: string): Promise<string> {
  for (const [, , port] of message.matchAll(ORIGIN)) {
    if (port && !fronts.has(port)) await openFront(port);
  }
  return translate(message, "https", fronts);
}

async function openFront(port: string): Promise<void> {
  const identity = { cert: readFileSync(CERTIFICATE), key: readFileSync(KEY) };
  const front = createServer(identity, async (asked, reply) => {
    const { host: _host, "content-length": _length, ...headers } = asked.headers;
    const url = `http://localhost:${port}${inward(asked.url ?? "/")}`;
    const sent = request(url, { method: asked.method, headers }).end(inward(await text(asked)));
    const [answer] = await once(sent, "response");
    const body = await outward(await text(answer));
    const { "content-length": _, "transfer-encoding": _coding, ...kept } = answer.headers;
    reply.writeHead(answer.statusCode, JSON.parse(await outward(JSON.stringify(kept)))).end(body);
  });
  await once(front.listen(0, "127.0.0.1"), "listening");
  const own = String((front.address() as AddressInfo).port);
  fronts.set(port, own);
  backs.set(own, port);
}

/** Runs the command, and plays the browser if it prints an address. Returns its exit status. */
async function anchorite(words: string[], input = ""): Promise<number> {
  const command = spawn(ANCHORITE, words, { cwd: project, stdio: ["pipe", "inherit", "pipe"] });
  const ended = once(command, "close");
  command.stdin.on("error", () => {}).end(input);
  for await (const line of createInterface(command.stderr)) {
    console.error(line);
    if (line.startsWith("https://localhost:")) {
      const consent = await fetch(inward(line), { redirect: "manual" });
      await fetch(await outward(consent.headers.get("location") ?? ""));
    }
  }
  return (await ended)[0];
}

/** The issuer that an owner would know, having got a client secret from it. */
async function issuerOf(server: string): Promise<string> {
  const place = new URL("/.well-known/oauth-protected-resource/mcp", server);
  return outward((await (await fetch(place)).json()).authorization_servers[0]);
}

const server = process.argv[2] ?? "";
await anchorite(["init", "."]);
appendFileSync(
  join(project, "anchorite.toml"),
  `[upstreams.peer]
   url = "${await outward(server)}"
   ca = ${JSON.stringify(AUTHORITY)}
   secret = "peer"
   tools = { test-tool = "allow" }
   accepts = "PUBLIC"
   returns = "PUBLIC"`,
);
const login = ["upstream", "login", "peer", "--test"];
if (context.client_secret) {
  login.push("--client-id", context.client_id, "--client-secret-file", "-");
  login.push("--issuer", await issuerOf(server));
}
if (context.name === "auth/client-credentials-basic") login.push("--client-credentials");
const status =
  (await anchorite(login, context.client_secret)) || (await anchorite(["upstream", "pin", "peer"]));
rmSync(project, { recursive: true });
process.exit(status);
