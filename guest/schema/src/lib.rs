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
mod loosen;
mod number;
mod parse;
mod pattern;
mod rule;

use anchorite_wire::limits::{MODEL_BYTES, PAYLOAD_BYTES};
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
        compile::compile(parse_schema(json_text)?, automata_bytes, None)
    }

    /// Compiles a schema that its user cannot correct, such as a server's. It skips each keyword that it
    /// cannot enforce, enforces the rest, and lists the first that it skipped. It knows OpenAPI's `nullable`.
    pub fn compile_leniently(json_text: &str) -> Result<(Self, Vec<SchemaError>), SchemaError> {
        let mut skipped = Vec::new();
        let source = parse_schema(json_text)?;
        let schema = compile::compile(source, pattern::AUTOMATA_BYTES, Some(&mut skipped))?;
        Ok((schema, skipped))
    }

    /// Lets arguments hold any integer of 64 bits, and not only those that a double keeps. They are
    /// compared exactly.
    #[must_use]
    pub fn with_wide_integers(self) -> Self {
        Self { role: DocumentRole::WideArguments, ..self }
    }

    /// Names the first rule that the arguments break.
    pub fn check(&self, arguments_json: &str) -> Result<(), Violation> {
        self.check_within(arguments_json, PAYLOAD_BYTES)
    }

    /// Like [`Self::check`], for a request to a model. It can allocate the text's length more.
    pub fn check_long(&self, arguments_json: &str) -> Result<(), Violation> {
        self.check_within(arguments_json, MODEL_BYTES)
    }

    fn check_within(&self, arguments_json: &str, limit: usize) -> Result<(), Violation> {
        let arguments = parse::parse_within(arguments_json, self.role, limit)
            .map_err(|ParseError { path, problem }| Violation { path, problem: problem.into() })?;
        check::check(self, &arguments).map_err(|fault| explain::explain(self, &arguments, fault))
    }
}

fn parse_schema(json_text: &str) -> Result<document::Document<'static>, SchemaError> {
    match parse::parse(json_text.trim_start_matches('\u{feff}'), DocumentRole::Schema) {
        Ok(source) => Ok(source.into_owned()),
        Err(ParseError { path, problem }) => Err(SchemaError { path, problem: problem.into() }),
    }
}
