//! The author's loop: `tool try`, `run --watch`, and building a tool again from its source.

mod one_call;
mod rebuilding;
mod watching;

use anchorite_tests::Project;

const SOURCE: &str = "tools/hello.ts";

/// A tool in two files, which prints and then gives `word`.
fn project_with_a_script(word: &str) -> Project {
    let project = Project::starter();
    let source = r#"import { tool } from "anchorite";
import { word } from "./word";

export const hello = tool({
  description: "Says a word.",
  run() {
    console.log("about to speak");
    return word;
  },
});
"#;
    project.write(SOURCE, source);
    project.write("tools/word.ts", saying(word));
    project.anchorite(&["tool", "add", "hello", SOURCE]).ok();
    project
}

fn saying(word: &str) -> String {
    format!("export const word: string = {word:?};\n")
}
