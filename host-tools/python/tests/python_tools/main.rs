//! Builds Python files, and calls their tools in the sandbox.

mod bindings;
mod calls;
mod layers;
mod mistakes;

use std::fs;
use std::path::Path;

use anchorite_engine::{Built, Context, Function};
use anchorite_sandbox::{Environment, Step};
use anchorite_schema::Schema;
use anchorite_wire::effect::{Answer, Effect};
use serde_json::Value;
use tempfile::TempDir;

/// A function to put after the code that a test is about.
const TOOL: &str =
    "from anchorite import tool\n@tool\ndef f() -> str:\n    'Does.'\n    return str(g())\n";

/// One of the files in `sources`.
fn sample(name: &str) -> Built {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python_tools/sources");
    anchorite_python::build(&folder.join(name), &Context::default()).unwrap()
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn build(folder: &TempDir, name: &str) -> Result<Built, String> {
    let built = anchorite_python::build(&folder.path().join(name), &Context::default());
    built.map_err(|error| error.to_string())
}

fn function<'a>(built: &'a Built, name: &str) -> &'a Function {
    built.functions.iter().find(|function| function.name == name).unwrap()
}

/// How a call went.
struct Called {
    result: Result<String, String>,
    prints: String,
    fuel: u64,
}

/// Calls a tool under its default limits. Its arguments and result must fit its schemas.
fn call_with(
    function: &Function,
    arguments: &str,
    seed: u8,
    mut answer: impl FnMut(Effect) -> Answer,
) -> Called {
    let account = &function.account;
    Schema::compile(account.schema.get()).unwrap().check(arguments).unwrap();
    let program = function.stack.program(function.limits).unwrap();
    let environment = Environment { unix_millis: 1_900_000_000_000, seed: [seed; 32] };
    let mut run = program.start(arguments.into(), environment, function.limits.fuel);
    run.keep_prints(4096);
    let result = loop {
        match run.step() {
            Step::Yield => {}
            Step::Effect(effect) => run.answer(answer(effect)),
            Step::Done(result) => break result,
        }
    };
    let result = result.map(|output| String::from_utf8(output).unwrap());
    if let (Some(schema), Ok(output)) = (&account.output_schema, &result) {
        Schema::compile(schema.get()).unwrap().check(output).unwrap();
    }
    Called {
        result: result.map_err(|failure| failure.to_string()),
        prints: String::from_utf8_lossy(run.prints()).into(),
        fuel: run.fuel_used(),
    }
}

fn call(built: &Built, name: &str, arguments: &str) -> Called {
    call_with(function(built, name), arguments, 1, |effect| panic!("{effect:?}"))
}

impl Called {
    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.result.unwrap()).unwrap()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
