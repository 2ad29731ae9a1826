//! A tool that greets someone.

use anchorite::Outcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// Who to greet.
    name: String,
    /// The word to greet them with, if not "Hello".
    word: Option<String>,
}

#[derive(Serialize)]
struct Reply {
    greeting: String,
}

fn main() {
    anchorite::run("Greets someone by name.", greet);
}

fn greet(Arguments { name, word }: Arguments) -> Outcome<Reply> {
    if name.is_empty() {
        return Err("the name is empty".into());
    }
    let word = word.as_deref().unwrap_or("Hello");
    Ok(Reply { greeting: format!("{word}, {name}!") })
}
