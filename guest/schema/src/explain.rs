//! Puts a fault in words from which an agent can correct its arguments.

use std::cmp::Ordering::Less;

use crate::check::{Fault, Kind};
use crate::document::{Document, Index, TYPES, Value, clip};
use crate::number::ROUNDED;
use crate::rule::{Counted, Id, Rule};
use crate::{Schema, Violation};

pub(crate) fn explain(schema: &Schema, arguments: &Document, fault: Fault) -> Violation {
    let value = arguments.at(fault.value);
    let fault = match fault.kind {
        Kind::Broken(rule, detail) => broken(schema, rule, detail, value),
        Kind::Type(types) => {
            let allowed = TYPES.iter().enumerate().filter(|(bit, _)| types >> bit & 1 == 1);
            let allowed: Vec<_> = allowed.map(|(_, name)| *name).collect();
            format!("must be of type {}, not {}", allowed.join(" or "), TYPES[value.node().kind()])
        }
        Kind::Untagged(rule, name) => {
            let mut tags = Vec::new();
            collect_tags(schema, rule, schema.source.at(name).name(), 3, &mut tags);
            one_of(&tags)
        }
        Kind::Unknown(members) => {
            let names: Vec<_> = members.named.iter().take(LISTED).map(|(name, _)| name).collect();
            match names.is_empty() {
                true => "is not allowed (additionalProperties)".into(),
                false => format!(
                    "is not allowed; the properties are {}",
                    quote(format_args!("{names:?}"))
                ),
            }
        }
        Kind::LookAlike(members) => {
            let meant = members.look_alike(value.name()).unwrap_or_default();
            format!(
                "differs only in letter case from the property {}",
                quote(format_args!("{meant:?}"))
            )
        }
        Kind::Rounded => ROUNDED.into(),
        Kind::TooCostly => "takes too long to check; send less, or nest it less deeply".into(),
    };
    Violation { path: value.path(), fault }
}

/// More names than a quotation has room for.
const LISTED: usize = 128;

fn quote(text: impl std::fmt::Display) -> String {
    clip(300, text)
}

fn broken(schema: &Schema, rule: &Rule, detail: Index, value: Value) -> String {
    let source = |index: Index| quote(schema.source.at(index));
    match rule {
        Rule::Among { source: at, is_const: true, .. } => {
            format!("must be {} (const)", source(*at))
        }
        Rule::Among { source: at, .. } => format!("must be one of {} (enum)", source(*at)),
        Rule::Bound { limit, beyond, exclusive } => {
            let (words, keyword) = match (*beyond == Less, exclusive) {
                (true, false) => ("at least", "minimum"),
                (true, true) => ("more than", "exclusiveMinimum"),
                (false, false) => ("at most", "maximum"),
                (false, true) => ("less than", "exclusiveMaximum"),
            };
            format!("must be {words} {limit} ({keyword})")
        }
        Rule::MultipleOf(step) => format!("must be a multiple of {step} (multipleOf)"),
        Rule::Size { of, limit, beyond } => {
            let (words, end) = if *beyond == Less { ("least", "min") } else { ("most", "max") };
            let (things, keyword) = match of {
                Counted::Characters => ("characters", "Length"),
                Counted::Items => ("items", "Items"),
                Counted::Properties => ("properties", "Properties"),
            };
            format!("must have at {words} {limit} {things}, not {detail} ({end}{keyword})")
        }
        Rule::Pattern { source: at, .. } => format!("must match the pattern {}", source(*at)),
        Rule::Required { given: None, .. } => {
            format!("must have the property {} (required)", source(detail))
        }
        Rule::Required { given: Some(given), .. } => {
            format!("must have the property {}, since it has {}", source(detail), source(*given))
        }
        Rule::Contains { min, max: usize::MAX, .. } => {
            format!("must have at least {min} items that fit its `contains` schema")
        }
        Rule::Contains { min, max, .. } => {
            format!("must have from {min} to {max} items that fit its `contains` schema")
        }
        Rule::Unique => {
            let position = value.items().take_while(|item| item.index != detail).count();
            format!("must not repeat an item, as [{position}] does (uniqueItems)")
        }
        Rule::Alternatives { .. } if detail > 1 => {
            format!("must fit exactly one alternative, not {detail} (oneOf)")
        }
        Rule::Alternatives { schemas, only_one } => {
            // Generators write an enumeration with descriptions as a union of constants.
            let constants = schemas.iter().take(LISTED).map(|id| constants(schema, *id));
            match constants.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
                Some(all) => one_of(&all.into_iter().flatten().take(LISTED).collect::<Vec<_>>()),
                None if *only_one => format!("fits none of {} alternatives (oneOf)", schemas.len()),
                None => format!("fits none of {} alternatives (anyOf)", schemas.len()),
            }
        }
        Rule::Not(_) => "must not fit the schema under `not`".into(),
        _ => "is not allowed here".into(),
    }
}

fn one_of(choices: &[Value]) -> String {
    match choices {
        [] => "fits no alternative".into(),
        [only] => format!("must be {}", quote(only)),
        _ => format!("must be one of {}", quote(format_args!("{choices:?}"))),
    }
}

/// The values of a subschema's `enum` or `const`.
fn constants(schema: &Schema, id: Id) -> Option<impl Iterator<Item = Value<'_>>> {
    schema.subschemas[id].iter().find_map(|rule| match rule {
        Rule::Among { choices, .. } => Some(choices.iter().map(|at| schema.source.at(*at))),
        _ => None,
    })
}

/// The values that the alternatives of a union, at most `depth` references away, give their tag.
fn collect_tags<'s>(
    schema: &'s Schema,
    rule: &Rule,
    name: &str,
    depth: u8,
    tags: &mut Vec<Value<'s>>,
) {
    match rule {
        Rule::Tag { name: at, schema: id } if schema.source.at(*at).name() == name => {
            tags.extend(constants(schema, *id).into_iter().flatten().take(1));
        }
        Rule::Also(_) | Rule::Alternatives { .. } if depth > 0 && tags.len() < LISTED => {
            for rule in
                rule.in_place().into_iter().take(LISTED).flat_map(|id| &schema.subschemas[id])
            {
                collect_tags(schema, rule, name, depth - 1, tags);
            }
        }
        _ => {}
    }
}
