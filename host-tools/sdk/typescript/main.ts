// A tool that greets someone. Each tool that this file exports is added.

import { tool } from "anchorite";
import { z } from "zod";

export const greet = tool({
  description: "Greets someone by name.",
  input: z.strictObject({
    name: z.string().describe("Who to greet."),
    word: z.string().default("Hello").describe("The word to greet them with."),
  }),
  run({ name, word }) {
    if (name === "") throw new Error("the name is empty");
    return { greeting: `${word}, ${name}!` };
  },
});
