//! Makes a tool of each query in a file: a layer on the engine, and what the agent is told.

use std::path::{Path, PathBuf};

use anchorite_engine::{Account, Built, Context, Function, Stack};
use anchorite_wire::effect::Op;
use anchorite_wire::limits::Limits;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::queries::{self, Body, MAX_ROWS, Mistake, Parameter, Query};
use crate::recipe::RECIPE;

/// Why a file of queries cannot be made into tools.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error(transparent)]
    Read(Box<dyn std::error::Error + Send + Sync>),
    #[error("{}:{mistake}", path.display())]
    Mistake { path: PathBuf, mistake: Mistake },
    #[error(
        "a file of queries reads one database\n  help: name its collection, as in --allow \
         fs.read=shop"
    )]
    Collection,
    #[error(transparent)]
    Engine(#[from] anchorite_engine::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// The tools that the queries in `source` make. They read the one collection in `context`.
pub fn build(source: &Path, context: &Context) -> Result<Built, Error> {
    let text = anchorite_files::read_text(source).map_err(|error| Error::Read(error.into()))?;
    let queries =
        queries::parse(&text).map_err(|mistake| Error::Mistake { path: source.into(), mistake })?;
    let collection = match context.collections.as_slice() {
        [collection] if !collection.ends_with('*') => collection,
        _ => return Err(Error::Collection),
    };
    let file = source.file_name().unwrap_or_default().to_string_lossy();
    let engine = Stack::new(engine(context.afresh)?)?;
    let function = |query: &Query| -> Result<_, Error> {
        let (stack, _) =
            engine.prepare(settings(query, collection, &file).to_string().as_bytes())?;
        Ok(Function {
            name: query.name.clone(),
            account: account(query, collection)?,
            stack,
            limits: LIMITS,
            needs: [Op::Scan].into(),
        })
    };
    let functions = queries.iter().map(function).collect::<Result<_, _>>()?;
    Ok(Built { functions, inputs: vec![source.into()] })
}

/// SQLite, compiled for the sandbox. With `afresh` it is compiled now, whatever has been cached.
pub fn engine(afresh: bool) -> Result<Vec<u8>, Error> {
    Ok(RECIPE.get(afresh)?)
}

/// Enough to group a million rows, which is all that a spreadsheet holds. The engine's cache takes
/// up to half of the memory, and the rest is for sorting.
const LIMITS: Limits = Limits { fuel: 10_000_000_000, memory_mib: 64 };
/// A model must read every row, so few are sent unless more are asked for.
const USUAL_ROWS: u32 = 200;

const SCHEMA_SQL: &str = "SELECT type, name, sql FROM sqlite_schema \
     WHERE sql IS NOT NULL AND name NOT GLOB 'sqlite_*' ORDER BY tbl_name, type = 'index', name";

fn max_rows(query: &Query) -> u32 {
    query.max_rows.unwrap_or(if matches!(query.body, Body::Schema) { MAX_ROWS } else { USUAL_ROWS })
}

/// What `engine/main.c` keeps for the tool's calls.
fn settings(query: &Query, collection: &str, file: &str) -> Value {
    let (sql, place) = match &query.body {
        Body::Statement { sql, line } => (Some(sql.as_str()), format!("{file}:{line}: ")),
        Body::Schema => (Some(SCHEMA_SQL), String::new()),
        Body::AnyQuery => (None, String::new()),
    };
    let (bound, given): (Vec<_>, Vec<_>) =
        query.parameters.iter().partition(|parameter| parameter.binding.is_some());
    json!({
        "collection": collection,
        "sql": sql,
        "place": place,
        "max_rows": max_rows(query),
        "parameters": Vec::from_iter(given.into_iter().map(Parameter::settings)),
        "bound": Vec::from_iter(bound.into_iter().map(Parameter::settings)),
    })
}

fn account(query: &Query, collection: &str) -> Result<Account, serde_json::Error> {
    let ready = match query.body {
        Body::Statement { .. } => String::new(),
        Body::Schema => format!(
            "Lists the tables, views and indexes of the SQLite database \"{collection}\", each with \
             its CREATE statement. Comments there say how a column's values are written."
        ),
        Body::AnyQuery => format!(
            "Runs one read-only SQL statement on the SQLite database \"{collection}\". Look at its \
             schema first. Filter and aggregate in SQL, since a long result is cut."
        ),
    };
    let schema = match query.body {
        Body::AnyQuery => to_raw_value(&any_query_schema(query))?,
        _ => declared_schema(&query.parameters)?,
    };
    Ok(Account {
        description: format!("{}\n\n{ready}", query.description).trim().to_owned(),
        schema,
        output_schema: Some(to_raw_value(&result_schema())?),
        annotations: Some(to_raw_value(&json!({ "readOnlyHint": true, "openWorldHint": false }))?),
        whole_result: false,
    })
}

/// It is written as text, so that the properties stay in the author's order.
fn declared_schema(parameters: &[Parameter]) -> Result<Box<RawValue>, serde_json::Error> {
    let property = |parameter: &Parameter| format!("\"{}\":{}", parameter.name, parameter.schema());
    let given = parameters.iter().filter(|parameter| parameter.binding.is_none());
    let properties = Vec::from_iter(given.clone().map(property)).join(",");
    let required = given.filter(|parameter| parameter.default.is_none());
    let required = Value::from_iter(required.map(|parameter| parameter.name.as_str()));
    RawValue::from_string(format!(
        r#"{{"type":"object","properties":{{{properties}}},"required":{required},"additionalProperties":false}}"#
    ))
}

fn any_query_schema(query: &Query) -> Value {
    json!({
        "type": "object",
        "properties": {
            "sql": { "type": "string", "description": "One SELECT, in SQLite's dialect." },
            "parameters": {
                "type": "array",
                "items": { "type": ["string", "number", "boolean", "null"] },
                "description": "A value for each ? in the statement.",
            },
            "max_rows": {
                "type": "integer",
                "minimum": 1,
                "maximum": query.max_rows.unwrap_or(MAX_ROWS),
                "default": max_rows(query),
            },
        },
        "required": ["sql"],
        "additionalProperties": false,
    })
}

/// What `engine/result.c` writes.
fn result_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "columns": { "type": "array", "items": { "type": "string" } },
            "rows": {
                "type": "array",
                "items": { "type": "array" },
                "description": "An integer of 2^53 or more comes as a string of its digits, and a \
                                blob as an object with the member hex.",
            },
            "truncated": { "type": "boolean", "description": "Whether rows were left out." },
            "note": { "type": "string" },
        },
        "required": ["columns", "rows", "truncated"],
    })
}
