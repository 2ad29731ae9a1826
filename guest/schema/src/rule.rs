//! A compiled schema: the rules that its keywords stand for.

use std::cmp::Ordering;

use crate::document::{Document, Index};
use crate::parse::DocumentRole;
use crate::pattern::Pattern;

/// A JSON Schema (2020-12, or the spellings of draft 7), ready to check arguments.
#[derive(Debug)]
pub struct Schema {
    /// The source, which rules point into for names and constants.
    pub(crate) source: Document<'static>,
    /// The rules of each subschema. The root is first.
    pub(crate) subschemas: Vec<Vec<Constraint>>,
    /// Every name under any `properties`, sorted.
    pub(crate) declared: Vec<String>,
    /// How arguments are read.
    pub(crate) role: DocumentRole,
}

/// A subschema's place in a [`Schema`].
pub(crate) type SubschemaId = usize;

/// One demand on a value. A rule about one type holds for every value of another.
/// An [`Index`] points into the schema's source.
#[derive(Debug)]
pub(crate) enum Constraint {
    /// OpenAPI's `nullable`: no other rule applies to `null`. It comes first.
    Nullable,
    /// The schema `false`.
    Never,
    /// A bit for each allowed type.
    Type(u8),
    /// `enum` or `const`: the keyword's value, and the choices, sorted.
    Among {
        source: Index,
        choices: Vec<Index>,
        is_const: bool,
    },
    /// A property with one allowed value. `Members` checks it too, but seeing it first tells which
    /// alternative of a union was meant.
    Tag {
        name: Index,
        schema: SubschemaId,
    },
    Bound {
        limit: Index,
        beyond: Ordering,
        exclusive: bool,
    },
    MultipleOf(f64),
    Size {
        of: Counted,
        limit: usize,
        beyond: Ordering,
    },
    Pattern {
        source: Index,
        pattern: Pattern,
    },
    /// The names in an array. With `given`, only if that property is there.
    Required {
        names: Index,
        given: Option<Index>,
    },
    Members(Members),
    Names(SubschemaId),
    Items {
        prefix: Vec<SubschemaId>,
        rest: Option<SubschemaId>,
    },
    Contains {
        schema: SubschemaId,
        min: usize,
        max: usize,
    },
    Unique,
    /// `$ref`, or a member of `allOf`.
    Also(SubschemaId),
    Dependent {
        given: Index,
        schema: SubschemaId,
    },
    Alternatives {
        schemas: Vec<SubschemaId>,
        only_one: bool,
    },
    Not(SubschemaId),
    If {
        condition: SubschemaId,
        then: Option<SubschemaId>,
        otherwise: Option<SubschemaId>,
    },
    Unevaluated {
        of: Counted,
        schema: SubschemaId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Counted {
    Characters,
    Items,
    Properties,
}

/// `properties`, `patternProperties` and `additionalProperties`, which depend on each other.
#[derive(Debug)]
pub(crate) struct Members {
    /// Sorted by name.
    pub named: Vec<(String, SubschemaId)>,
    /// Each name without letter case, and as it is; sorted.
    pub folded: Vec<(String, String)>,
    pub patterns: Vec<(Pattern, SubschemaId)>,
    pub others: Option<SubschemaId>,
}

impl Schema {
    /// The rules of a subschema.
    #[expect(
        clippy::indexing_slicing,
        reason = "the compiler makes rules for every id that it gives out"
    )]
    pub(crate) fn rules(&self, id: SubschemaId) -> &[Constraint] {
        &self.subschemas[id]
    }
}

impl Members {
    /// The subschema that `properties` gives this name.
    pub(crate) fn get(&self, name: &str) -> Option<SubschemaId> {
        let found = self.named.binary_search_by(|(known, _)| known.as_str().cmp(name)).ok()?;
        self.named.get(found).map(|&(_, schema)| schema)
    }

    /// The declared name that a parser which ignores letter case, as Go's does, would take this for.
    pub(crate) fn look_alike(&self, name: &str) -> Option<&str> {
        let found =
            self.folded.binary_search_by(|(known, _)| known.chars().cmp(fold(name))).ok()?;
        self.folded.get(found).map(|(_, declared)| declared.as_str())
    }
}

/// A name without its letter case.
pub(crate) fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

impl Constraint {
    /// The subschemas that this rule applies to the very value that it is given.
    pub(crate) fn in_place(&self) -> Vec<SubschemaId> {
        match self {
            Self::Also(schema) | Self::Not(schema) | Self::Dependent { schema, .. } => {
                vec![*schema]
            }
            Self::Alternatives { schemas, .. } => schemas.clone(),
            Self::If { condition, then, otherwise } => {
                [Some(*condition), *then, *otherwise].into_iter().flatten().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Rules are tried in this order, so that the plainest fault is the one reported.
    pub(crate) fn order(&self) -> u8 {
        match self {
            Self::Nullable | Self::Type(_) => 0,
            Self::Tag { .. } => 1,
            Self::Required { .. } | Self::Size { .. } => 2,
            Self::Unevaluated { .. } => 4,
            _ => 3,
        }
    }
}
