//! Puts a fault in words from which an agent can correct its arguments.

use std::cmp::Ordering::Less;

use crate::check::{Mismatch, MismatchKind};
use crate::document::{Document, Index, JsonValue, TYPES, clip};
use crate::error::{ArgumentProblem, JsonProblem, Violation};
use crate::rule::{Constraint, Counted, Schema, SubschemaId};

pub(crate) fn explain(schema: &Schema, arguments: &Document, fault: Mismatch) -> Violation {
    let value = arguments.at(fault.value);
    let violation = |problem| Violation { path: value.path(), problem };
    let explanation = match fault.kind {
        MismatchKind::Broken(rule, detail) => broken(schema, rule, detail, value),
        MismatchKind::Type(types) => {
            let allowed = TYPES.iter().enumerate().filter(|(bit, _)| types >> bit & 1 == 1);
            let allowed: Vec<_> = allowed.map(|(_, name)| *name).collect();
            let found = TYPES.get(value.node().kind()).copied().unwrap_or_default();
            format!("must be of type {}, not {found}", allowed.join(" or "))
        }
        MismatchKind::Untagged(rule, name) => {
            let mut tags = Vec::new();
            collect_tags(schema, rule, schema.source.at(name).name(), 3, &mut tags);
            one_of(&tags)
        }
        MismatchKind::Unknown(members) => {
            let names: Vec<_> = members.named.iter().take(LISTED).map(|(name, _)| name).collect();
            match names.is_empty() {
                true => "is not allowed (additionalProperties)".into(),
                false => format!(
                    "is not allowed; the properties are {}",
                    quote(format_args!("{names:?}"))
                ),
            }
        }
        MismatchKind::LookAlike(members) => {
            let meant = members.look_alike(value.name()).unwrap_or_default();
            format!(
                "differs only in letter case from the property {}",
                quote(format_args!("{meant:?}"))
            )
        }
        MismatchKind::Rounded => return violation(JsonProblem::Rounded.into()),
        MismatchKind::TooCostly => return violation(ArgumentProblem::TooCostly),
    };
    violation(ArgumentProblem::BreaksKeyword { explanation })
}

/// The most names that are collected for a message. A quotation has no room for more.
const LISTED: usize = 128;

fn quote(text: impl std::fmt::Display) -> String {
    clip(300, text)
}

fn broken(schema: &Schema, rule: &Constraint, detail: Index, value: JsonValue) -> String {
    let source = |index: Index| quote(schema.source.at(index));
    match rule {
        Constraint::Among { source: at, is_const: true, .. } => {
            format!("must be {} (const)", source(*at))
        }
        Constraint::Among { source: at, .. } => format!("must be one of {} (enum)", source(*at)),
        Constraint::Bound { limit, beyond, exclusive } => {
            let (words, keyword) = match (*beyond == Less, exclusive) {
                (true, false) => ("at least", "minimum"),
                (true, true) => ("more than", "exclusiveMinimum"),
                (false, false) => ("at most", "maximum"),
                (false, true) => ("less than", "exclusiveMaximum"),
            };
            format!("must be {words} {} ({keyword})", source(*limit))
        }
        Constraint::MultipleOf(step) => format!("must be a multiple of {step} (multipleOf)"),
        Constraint::Size { of, limit, beyond } => {
            let (words, end) = if *beyond == Less { ("least", "min") } else { ("most", "max") };
            let (things, keyword) = match of {
                Counted::Characters => ("characters", "Length"),
                Counted::Items => ("items", "Items"),
                Counted::Properties => ("properties", "Properties"),
            };
            format!("must have at {words} {limit} {things}, not {detail} ({end}{keyword})")
        }
        Constraint::Pattern { source: at, .. } => format!("must match the pattern {}", source(*at)),
        Constraint::Required { given: None, .. } => {
            format!("must have the property {} (required)", source(detail))
        }
        Constraint::Required { given: Some(given), .. } => {
            format!("must have the property {}, since it has {}", source(detail), source(*given))
        }
        Constraint::Contains { min, max: usize::MAX, .. } => {
            format!("must have at least {min} items that fit its `contains` schema")
        }
        Constraint::Contains { min, max, .. } => {
            format!("must have from {min} to {max} items that fit its `contains` schema")
        }
        Constraint::Unique => {
            let position = value.items().take_while(|item| item.index != detail).count();
            format!("must not repeat an item, as [{position}] does (uniqueItems)")
        }
        Constraint::Alternatives { .. } if detail > 1 => {
            format!("must fit exactly one alternative, not {detail} (oneOf)")
        }
        Constraint::Alternatives { schemas, only_one } => {
            // Generators write an enumeration with descriptions as a union of constants.
            let constants = schemas.iter().take(LISTED).map(|id| constants(schema, *id));
            match constants.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
                Some(all) => one_of(&all.into_iter().flatten().take(LISTED).collect::<Vec<_>>()),
                None if *only_one => format!("fits none of {} alternatives (oneOf)", schemas.len()),
                None => format!("fits none of {} alternatives (anyOf)", schemas.len()),
            }
        }
        Constraint::Not(_) => "must not fit the schema under `not`".into(),
        _ => "is not allowed here".into(),
    }
}

fn one_of(choices: &[JsonValue]) -> String {
    match choices {
        [] => "fits no alternative".into(),
        [only] => format!("must be {}", quote(only)),
        _ => format!("must be one of {}", quote(format_args!("{choices:?}"))),
    }
}

/// The values of a subschema's `enum` or `const`.
fn constants(schema: &Schema, id: SubschemaId) -> Option<impl Iterator<Item = JsonValue<'_>>> {
    schema.rules(id).iter().find_map(|rule| match rule {
        Constraint::Among { choices, .. } => Some(choices.iter().map(|at| schema.source.at(*at))),
        _ => None,
    })
}

/// The values that the alternatives of a union, at most `depth` references away, give their tag.
fn collect_tags<'s>(
    schema: &'s Schema,
    rule: &Constraint,
    name: &str,
    depth: u8,
    tags: &mut Vec<JsonValue<'s>>,
) {
    match rule {
        Constraint::Tag { name: at, schema: id } if schema.source.at(*at).name() == name => {
            tags.extend(constants(schema, *id).into_iter().flatten().take(1));
        }
        Constraint::Also(_) | Constraint::Alternatives { .. }
            if depth > 0 && tags.len() < LISTED =>
        {
            for rule in rule.in_place().into_iter().take(LISTED).flat_map(|id| schema.rules(id)) {
                collect_tags(schema, rule, name, depth.saturating_sub(1), tags);
            }
        }
        _ => {}
    }
}
