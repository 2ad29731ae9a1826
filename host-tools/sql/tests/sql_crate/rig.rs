//! Builds tools from a text, and calls them on a collection that is held in memory.

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use anchorite_engine::{Context, Function};
use anchorite_sandbox::{Environment, Step};
use anchorite_sql::{Database, layout};
use anchorite_wire::effect::{Answer, Op};
use anchorite_wire::fields::page;
use rusqlite::{Connection, MAIN_DB};
use serde_json::{Value, json};

pub struct Collection(pub BTreeMap<String, Vec<u8>>);

/// How a call ended, and what it cost.
pub struct Called {
    pub result: Result<Value, String>,
    pub reads: usize,
    pub bytes_read: usize,
}

pub fn build(text: &str) -> Result<Vec<Function>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("q.sql");
    fs::write(&path, text).unwrap();
    let context = Context { collections: vec!["shop".into()], ..Context::default() };
    Ok(anchorite_sql::build(&path, &context).map_err(|error| error.to_string())?.functions)
}

/// Opens the bytes of a file with the host's SQLite.
pub fn open(file: &[u8]) -> Connection {
    let mut connection = Connection::open_in_memory().unwrap();
    connection.deserialize_read_exact(MAIN_DB, file, file.len(), true).unwrap();
    connection
}

impl Collection {
    /// The database that `sql` makes, as an import would store it.
    pub fn made_by(sql: &str) -> Self {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("PRAGMA page_size = 16384").unwrap();
        connection.execute_batch(sql).unwrap();
        let database = Database::from_bytes(&connection.serialize(MAIN_DB).unwrap()).unwrap();
        Self(layout::split(&database.into_bytes().unwrap()).collect())
    }

    /// Calls the ready tool that runs the agent's own statement.
    pub fn ask(&self, arguments: Value) -> Called {
        static TOOL: LazyLock<Function> =
            LazyLock::new(|| build("-- name: query\n-- builtin: query").unwrap().remove(0));
        self.call(&TOOL, arguments, 0)
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.ask(json!({ "sql": sql })).result.unwrap()["rows"].take()
    }

    #[track_caller]
    pub fn refusal(&self, sql: &str) -> String {
        self.ask(json!({ "sql": sql })).result.expect_err(sql)
    }

    pub fn call(&self, tool: &Function, arguments: Value, seed: u8) -> Called {
        self.call_bound(tool, arguments, seed, &[])
    }

    pub fn call_bound(
        &self,
        tool: &Function,
        arguments: Value,
        seed: u8,
        bindings: &[(&str, &str)],
    ) -> Called {
        let environment = Environment { unix_millis: 1_700_000_000_000, seed: [seed; 32] };
        let program = tool.stack.program(tool.limits).unwrap();
        assert_eq!(Vec::from_iter(program.operations()), [&Op::Scan]);
        let mut run = program.start(arguments.to_string().into(), environment, tool.limits.fuel);
        run.bind(&bindings.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        let mut sizes = Vec::new();
        let output = loop {
            match run.step() {
                Step::Yield => {}
                Step::Done(output) => break output,
                Step::Effect(effect) => {
                    assert_eq!(effect.target, "shop");
                    let range =
                        self.0.range(effect.key..String::from_utf8(effect.payload).unwrap());
                    let (answer, _) = page(range.map(|(key, value)| (&key[..], &value[..])));
                    sizes.push(answer.len());
                    run.answer(Answer::Done(answer));
                }
            }
        };
        println!("{} fuel and {} reads for {arguments}", run.fuel_used(), sizes.len());
        let result = output.map(|json| serde_json::from_slice(&json).unwrap());
        let result = result.map_err(|failure| failure.to_string());
        Called { result, reads: sizes.len(), bytes_read: sizes.iter().sum() }
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not have {part:?}");
}
