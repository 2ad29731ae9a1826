// A tool for the SDK's tests, which asks for the effect that its arguments name.

import { binding, invoke, pay, publish, spawn, store, tool } from "anchorite";
import { z } from "zod";

const input = z.strictObject({
  op: z.string(),
  target: z.string(),
  key: z.string(),
  value: z.string(),
  amount: z.int().min(0).default(0),
});

export const probe = tool({
  description: "Asks for one effect.",
  input,
  async run({ op, target, key, value, amount }) {
    if (op === "get") return store.get(target, key) ?? "missing";
    if (op === "list") return store.list(target, key).join(" ");
    if (op === "scan") {
      const objects = store.scan(target, { from: key, before: "~" });
      return Array.from(objects, ([name, text]) => `${name}=${text};`).join("");
    }
    if (op === "invoke") return invoke(target, { text: value });
    if (op === "publish") return publish(target, value);
    if (op === "pay") return pay(target, amount, value);
    if (op === "binding") return binding(key) ?? "missing";
    if (op === "world") return `${Math.floor(Date.now() / 1000)} ${Math.random()}`;
    if (op === "fetch") {
      const headers = { accept: "text/plain" };
      const body = new TextEncoder().encode(value);
      const request = { method: "POST", headers, body, destination: target };
      const reply = await fetch(key, request);
      return `${reply.status} ${reply.headers.get("etag")} ${await reply.text()}`;
    }

    if (op === "put") store.put(target, key, value);
    else if (op === "delete") store.delete(target, key);
    else if (op === "overwrite") store.overwrite(target, key, new TextEncoder().encode(value));
    else if (op === "erase") store.erase(target, key);
    else if (op === "release") store.release(target, key, value);
    else if (op === "create") store.createCollection(target);
    else if (op === "drop") store.dropCollection(target);
    else if (op === "spawn") spawn(target, { text: value });
    else throw new Error("no such op");
    return "done";
  },
});
