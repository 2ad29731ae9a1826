//! Why a schema, or the arguments checked against one, were refused.
//!
//! Each problem's message is the rest of a sentence that begins with a place in the document.

use crate::document::{MAX_DEPTH, MAX_VALUES, TYPES};

/// Why a schema was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in the schema, {path} {problem}")]
pub struct SchemaError {
    /// Where in the schema, as in `$.properties.name`.
    pub path: String,
    /// What is wrong there.
    pub problem: SchemaProblem,
}

/// Why arguments were refused. It prints in under 1,000 bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} {problem}")]
pub struct Violation {
    /// Where in the arguments, as in `$.items[3].name`.
    pub path: String,
    /// What is wrong there.
    pub problem: ArgumentProblem,
}

/// What is wrong with a part of a schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SchemaProblem {
    #[error(transparent)]
    Json(#[from] JsonProblem),
    #[error(transparent)]
    Pattern(#[from] PatternProblem),
    #[error(
        "is not a keyword that is enforced; correct it, remove it, or start its name with x- if it is only a note"
    )]
    UnknownKeyword,
    #[error("must be {0}")]
    MustBe(&'static str),
    #[error("must be one of {}", TYPES.join(", "))]
    UnknownType,
    #[error("has no effect without {0:?}")]
    NeedsKeyword(&'static str),
    #[error("leads into a loop of references that never ends")]
    ReferenceLoop,
    #[error("must point into this schema, as in #/$defs/NAME; nothing is fetched")]
    ExternalReference,
    #[error("points at nothing")]
    DanglingReference,
    #[error("must name JSON Schema 2020-12, 2019-09, draft 7 or 6")]
    UnknownDialect,
    #[error("is supported only at the root; use #/$defs/NAME")]
    NestedId,
    #[error(r#"is not JSON Schema; add "null" to "type""#)]
    Nullable,
    #[error("has no effect unless items is a list")]
    AdditionalItemsAlone,
}

/// What is wrong with a part of the arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ArgumentProblem {
    #[error(transparent)]
    Json(#[from] JsonProblem),
    #[error("{explanation}")]
    BreaksKeyword { explanation: String },
    #[error("takes too long to check; send less, or nest it less deeply")]
    TooCostly,
}

/// Why a text is not JSON that every parser would read alike, within the limits.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum JsonProblem {
    #[error("is over the limit of {0} bytes")]
    TooLarge(usize),
    #[error("is not valid JSON: {0}")]
    Syntax(String),
    #[error("has more than {MAX_VALUES} values and keys")]
    TooManyValues,
    #[error("is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("has half of a surrogate pair, which is no character")]
    LoneSurrogate,
    #[error("has a NUL, at which some parsers end it")]
    NulInKey,
    #[error("has the key {0} twice")]
    RepeatedKey(String),
    #[error("is too large for a double; send it as a string")]
    NumberTooLarge,
    #[error("is an integer of 2^53 or more, which some JSON parsers round; send it as a string")]
    IntegerTooLarge,
    #[error("is an integer of over 64 bits; send it as a string")]
    Over64Bits,
    #[error("has more digits than a double keeps, and they decide whether it is valid; round it")]
    Rounded,
}

/// Why a regular expression cannot be enforced.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PatternProblem {
    #[error("is too large; use minLength and maxLength for long counts")]
    TooLarge,
    #[error("is not a supported pattern: {0}")]
    Syntax(String),
    #[error("has look-around, which is supported only straight after ^")]
    LookAround,
    #[error("has flags, which JSON Schema patterns cannot have")]
    Flags,
    #[error("has an unclosed [")]
    UnclosedClass,
    #[error("ends with a backslash")]
    TrailingBackslash,
    #[error(r"has \c without a letter")]
    BadControlEscape,
    #[error("has a back-reference, which is not supported")]
    BackReference,
    #[error(r"has the unknown escape \{0}")]
    UnknownEscape(char),
}
