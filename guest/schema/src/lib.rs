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
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod check;
mod compile;
mod document;
mod error;
mod explain;
mod number;
mod parse;
mod pattern;
mod rule;

pub use document::{MAX_DEPTH, MAX_VALUES};
pub use error::{
    ArgumentProblem, JsonProblem, PatternProblem, SchemaError, SchemaProblem, Violation,
};
use parse::{DocumentRole, ParseError};
pub use rule::Schema;

/// The most that one [`Schema::check`] allocates.
pub const SCRATCH_BYTES: usize = 12 << 20;

impl Schema {
    /// Refuses a keyword that would not be enforced, and a reference to anything outside the text.
    pub fn compile(json_text: &str) -> Result<Self, SchemaError> {
        Self::compile_within(json_text, pattern::AUTOMATA_BYTES)
    }

    /// Like [`Self::compile`], for a schema whose patterns may take at most `automata_bytes`.
    pub fn compile_within(json_text: &str, automata_bytes: usize) -> Result<Self, SchemaError> {
        let source =
            parse::parse(json_text.trim_start_matches('\u{feff}'), DocumentRole::Schema).map_err(
                |ParseError { path, problem }| SchemaError { path, problem: problem.into() },
            )?;
        compile::compile(source.into_owned(), automata_bytes)
    }

    /// Names the first rule that the arguments break.
    pub fn check(&self, arguments_json: &str) -> Result<(), Violation> {
        self.check_as(arguments_json, DocumentRole::Arguments)
    }

    /// Like [`Self::check`], for a request to a model. It can allocate the text's length more.
    pub fn check_long(&self, arguments_json: &str) -> Result<(), Violation> {
        self.check_as(arguments_json, DocumentRole::LongArguments)
    }

    fn check_as(&self, arguments_json: &str, role: DocumentRole) -> Result<(), Violation> {
        let arguments = parse::parse(arguments_json, role)
            .map_err(|ParseError { path, problem }| Violation { path, problem: problem.into() })?;
        check::check(self, &arguments).map_err(|fault| explain::explain(self, &arguments, fault))
    }
}
