//! Why a scheme or a banner was refused.

use crate::name::PRESETS;
use crate::subject::{ID_BYTES, KIND_BYTES};

/// Why a scheme was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SchemeError {
    #[error("there is no preset scheme {0:?}; the presets are {all}", all = PRESETS.join(", "))]
    UnknownPreset(String),
    #[error("not a valid scheme: {0}")]
    Json(String),
    #[error("unknown key {key:?} at line {line}\n  help: did you mean `{meant}`?")]
    MisspeltKey { key: String, line: usize, meant: &'static str },
    #[error("the scheme's id is empty")]
    NoId,
    #[error("the scheme has no levels")]
    NoLevels,
    #[error("ranks must run from 0 with no gap or repeat: {name:?} has rank {rank}, not {due}")]
    Rank { name: String, rank: i64, due: i64 },
    #[error("the scheme has more than {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("the name {name:?} {fault}")]
    BadName { name: String, fault: &'static str },
    #[error("the name {0:?} is used twice; names are compared without letter case and spaces")]
    Duplicate(String),
    #[error("the level {name:?} could also be read as {level:?} with markings; rename one of them")]
    Ambiguous { name: String, level: String },
    #[error("the group {group:?} lists {member:?}, which is not a single audience of the scheme")]
    UnknownMember { group: String, member: String },
}

/// Why a banner was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum BannerError {
    #[error(
        "{banner:?} does not start with a level followed by // or nothing; the levels are {valid}"
    )]
    UnknownLevel { banner: String, valid: String },
    #[error(
        "unknown marking {name:?}; the scheme's compartments are {compartments}, \
         and its caveats are {caveats}"
    )]
    UnknownMarking { name: String, compartments: String, caveats: String },
    #[error("unknown audience {name:?} after REL TO; the scheme's audiences are {valid}")]
    UnknownAudience { name: String, valid: String },
    #[error("the banner has a slash with no marking after it")]
    EmptyMarking,
    #[error("the banner gives an audience twice; write one list, as in REL TO A, B")]
    TwoAudiences,
    #[error("a subject is a kind and an id, as in customer=4711")]
    NotASubject,
    #[error(
        "{0:?} cannot name a binding or a kind of subject: use 1 to {KIND_BYTES} small letters, digits or '_', \
         starting with a letter"
    )]
    SubjectKind(String),
    #[error(
        "{0:?} cannot be a subject's id: use 1 to {ID_BYTES} ASCII letters, digits or _-.@+=|:"
    )]
    SubjectId(String),
}
