//! Checks a tool's arguments against its JSON Schema, in bounded time and memory.
//!
//! The tool is given the same bytes that were checked, so text that two JSON parsers could read
//! differently is refused, whatever the schema says.
//!
//! ```
//! let schema = anchorite_schema::Schema::compile(r#"{"properties": {"n": {"maximum": 9}}}"#)?;
//! assert!(schema.check(r#"{"n": 9}"#).is_ok());
//! assert_eq!(schema.check(r#"{"n": 10}"#).unwrap_err().to_string(), "$.n must be at most 9 (maximum)");
//! # Ok::<(), anchorite_schema::SchemaError>(())
//! ```

#![forbid(unsafe_code)]

mod check;
mod compile;
mod document;
mod explain;
mod number;
mod parse;
mod pattern;
mod rule;

use document::Document;
use parse::Role;
use rule::Rule;

/// The most that one [`Schema::check`] allocates.
pub const SCRATCH_BYTES: usize = 12 << 20;
/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values, with the keys of objects, one document may hold.
pub const MAX_VALUES: usize = 1 << 18;

/// A JSON Schema (2020-12, or the spellings of draft 7) in which every keyword is enforced.
#[derive(Debug)]
pub struct Schema {
    /// The source, which rules point into for names and constants.
    source: Document<'static>,
    /// The rules of each subschema. The root is first.
    subschemas: Vec<Vec<Rule>>,
    /// Every name under any `properties`, sorted.
    declared: Vec<String>,
}

/// Why a schema was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in the schema, {path} {fault}")]
pub struct SchemaError {
    pub path: String,
    pub fault: String,
}

/// Why arguments were refused. It prints in under 1,000 bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} {fault}")]
pub struct Violation {
    /// Where, as in `$.items[3].name`.
    pub path: String,
    /// The rule, as the rest of a sentence.
    pub fault: String,
}

impl Schema {
    /// Refuses a keyword that would not be enforced, and a reference to anything outside the text.
    pub fn compile(json_text: &str) -> Result<Self, SchemaError> {
        let source = parse::parse(json_text.trim_start_matches('\u{feff}'), Role::Schema)
            .map_err(|Violation { path, fault }| SchemaError { path, fault })?;
        compile::compile(source.into_owned())
    }

    /// Names the first rule that the arguments break.
    pub fn check(&self, arguments_json: &str) -> Result<(), Violation> {
        let arguments = parse::parse(arguments_json, Role::Arguments)?;
        check::check(self, &arguments).map_err(|fault| explain::explain(self, &arguments, fault))
    }
}
