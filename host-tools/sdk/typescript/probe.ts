// A tool for the SDK's tests, which asks for the effect that its arguments name.

import * as anchorite from "./anchorite";
import { Json } from "./anchorite";

const SCHEMA: string = `{
  "type": "object",
  "properties": {
    "op": {"type": "string"}, "target": {"type": "string"}, "key": {"type": "string"},
    "value": {"type": "string"}, "amount": {"type": "integer", "minimum": 0}
  },
  "required": ["op", "target", "key", "value"],
  "additionalProperties": false
}`;

function fetch(target: string, path: string, body: string): string {
  const headers = Json.object().set("accept", "text/plain");
  const request = Json.object().set("method", "POST").set("path", path).set("headers", headers);
  const reply = anchorite.fetch(target, request.set("body", body));
  const tag = reply.get("headers").get("etag").asString();
  return `${reply.get("status").asInteger()} ${tag} ${reply.get("body").asString()}`;
}

function probe(given: Json): string {
  const op = given.get("op").asString();
  const target = given.get("target").asString();
  const key = given.get("key").asString();
  const value = given.get("value").asString();
  const inner = Json.object().set("text", value);
  if (op === "json")
    return Json.array().push(Json.parse(value)).push(-7).push(0.5).push(NaN).toString();
  if (op === "get") {
    const found = anchorite.get(target, key);
    return found === null ? "missing" : found;
  }
  if (op === "list") return anchorite.list(target, key).join(" ");
  if (op === "invoke") return anchorite.invoke(target, inner);
  if (op === "publish") return anchorite.publish(target, value);
  if (op === "pay") return anchorite.pay(target, given.get("amount").asInteger(), value);
  if (op === "fetch") return fetch(target, key, value);
  if (op === "world") return `${Date.now() / 1000} ${Math.random()}`;

  if (op === "put") anchorite.put(target, key, value);
  else if (op === "delete") anchorite.remove(target, key);
  else if (op === "overwrite") anchorite.overwrite(target, key, String.UTF8.encode(value));
  else if (op === "erase") anchorite.erase(target, key);
  else if (op === "release") anchorite.release(target, key, value);
  else if (op === "create") anchorite.createCollection(target);
  else if (op === "drop") anchorite.dropCollection(target);
  else if (op === "spawn") anchorite.spawn(target, inner);
  else throw new Error("no such op");
  return "done";
}

anchorite.run("Asks for one effect.", SCHEMA, (given: Json): Json => Json.of(probe(given)));
