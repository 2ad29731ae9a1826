//! A large tool for benchmarks: it runs the Rhai script in `{"script": "..."}`, and prints its value.

use rhai::{Dynamic, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    script: String,
}

fn main() {
    anchorite::run("Runs a Rhai script.", |Arguments { script }| {
        Ok(Engine::new().eval::<Dynamic>(&script).map_err(|error| error.to_string())?)
    });
}
