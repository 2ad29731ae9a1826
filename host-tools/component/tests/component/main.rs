//! Components made from WAT and C, lowered and then run in the sandbox.

mod effects;
mod linking;
mod making;
mod random_types;
mod relay;
mod store;
mod system;
mod values;

use anchorite_component::Error;
use anchorite_engine::{Built, Context, Function};
use anchorite_sandbox::{Environment, Step};
use anchorite_wire::effect::{Answer, Effect};
use serde_json::Value;

fn try_build(component: &[u8], context: &Context) -> Result<Built, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, component).unwrap();
    anchorite_component::build(file.path(), context)
}

#[track_caller]
fn build(component: &[u8]) -> Built {
    try_build(component, &Context::default()).unwrap()
}

#[track_caller]
fn refusal(component: &[u8]) -> String {
    try_build(component, &Context::default()).err().expect("it was built").to_string()
}

#[track_caller]
fn function<'a>(built: &'a Built, name: &str) -> &'a Function {
    built.functions.iter().find(|function| function.name == name).expect(name)
}

/// Checks the arguments as the gate does, and gives the output or the failure's message.
fn call_with(
    function: &Function,
    arguments: &str,
    mut answer: impl FnMut(Effect) -> Answer,
) -> Result<String, String> {
    check(function.account.schema.get(), arguments)?;
    let program = function.stack.program(function.limits).unwrap();
    let environment = Environment { unix_millis: 1_700_000_000_123, seed: [7; 32] };
    let mut run = program.start(arguments.into(), environment, function.limits.fuel);
    run.bind(&[("customer", "007"), ("note", "é=a")].map(|(a, b)| (a.into(), b.into())).into());
    let output = loop {
        match run.step() {
            Step::Yield => {}
            Step::Effect(effect) => run.answer(answer(effect)),
            Step::Done(output) => break output.map_err(|failure| failure.to_string())?,
        }
    };
    let output = String::from_utf8(output).unwrap();
    if let Some(schema) = &function.account.output_schema {
        check(schema.get(), &output).unwrap();
    }
    Ok(output)
}

fn call(built: &Built, name: &str, arguments: impl ToString) -> Result<String, String> {
    call_with(function(built, name), &arguments.to_string(), |effect| panic!("{effect:?}"))
}

fn check(schema: &str, json: &str) -> Result<(), String> {
    let schema = anchorite_schema::Schema::compile(schema).unwrap();
    schema.check(json).map_err(|violation| format!("refused: {violation}"))
}

#[track_caller]
fn parse(output: Result<String, String>) -> Value {
    serde_json::from_str(&output.unwrap()).unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
