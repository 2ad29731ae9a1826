// A tool that greets someone. This is AssemblyScript: https://www.assemblyscript.org/concepts.html

import { fail, Json, run } from "./anchorite";

const SCHEMA: string = `{
  "type": "object",
  "properties": {
    "name": {"type": "string", "description": "Who to greet."},
    "word": {"type": "string", "description": "The word to greet them with.", "default": "Hello"}
  },
  "required": ["name"],
  "additionalProperties": false
}`;

function greet(given: Json): Json {
  const name = given.get("name").asString();
  const word = given.get("word").isNull ? "Hello" : given.get("word").asString();
  if (name.length === 0) fail("the name is empty");
  return Json.object().set("greeting", `${word}, ${name}!`);
}

run("Greets someone by name.", SCHEMA, greet);
