//! The compiled form of a schema's keywords.

use std::cmp::Ordering;

use crate::document::Index;
use crate::pattern::Pattern;

/// A subschema's place in [`crate::Schema`].
pub(crate) type Id = usize;

/// One demand on a value. A rule about one type holds for every value of another.
/// An [`Index`] points into the schema's source.
#[derive(Debug)]
pub(crate) enum Rule {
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
        schema: Id,
    },
    Bound {
        limit: f64,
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
    Names(Id),
    Items {
        prefix: Vec<Id>,
        rest: Option<Id>,
    },
    Contains {
        schema: Id,
        min: usize,
        max: usize,
    },
    Unique,
    /// `$ref`, or a member of `allOf`.
    Also(Id),
    Dependent {
        given: Index,
        schema: Id,
    },
    Alternatives {
        schemas: Vec<Id>,
        only_one: bool,
    },
    Not(Id),
    If {
        condition: Id,
        then: Option<Id>,
        otherwise: Option<Id>,
    },
    Unevaluated {
        of: Counted,
        schema: Id,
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
    pub named: Vec<(String, Id)>,
    /// Each name without letter case, and as it is; sorted.
    pub folded: Vec<(String, String)>,
    pub patterns: Vec<(Pattern, Id)>,
    pub others: Option<Id>,
}

impl Members {
    pub fn get(&self, name: &str) -> Option<Id> {
        let found = self.named.binary_search_by(|(known, _)| known.as_str().cmp(name)).ok()?;
        Some(self.named.get(found)?.1)
    }

    /// The declared name that a parser which ignores letter case, as Go's does, would take this for.
    pub fn look_alike(&self, name: &str) -> Option<&str> {
        let found =
            self.folded.binary_search_by(|(known, _)| known.chars().cmp(fold(name))).ok()?;
        Some(&self.folded.get(found)?.1)
    }
}

pub(crate) fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

impl Rule {
    /// The subschemas that this rule applies to the very value that it is given.
    pub fn in_place(&self) -> Vec<Id> {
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
    pub fn turn(&self) -> u8 {
        match self {
            Self::Type(_) => 0,
            Self::Tag { .. } => 1,
            Self::Required { .. } | Self::Size { .. } => 2,
            Self::Unevaluated { .. } => 4,
            _ => 3,
        }
    }
}
