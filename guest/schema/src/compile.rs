//! Turns a schema's keywords into rules, and refuses any that would not be enforced.

use std::cmp::Ordering::{self, Greater, Less};
use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::document::{Document, Index, Node, TYPES, Value};
use crate::number::is_integer;
use crate::pattern::{AUTOMATA_BYTES, Pattern};
use crate::rule::{Counted, Id, Members, Rule, fold};
use crate::{Schema, SchemaError};

pub(crate) fn compile(source: Document<'static>) -> Result<Schema> {
    let root = source.at(0);
    let mut compiler = Compiler {
        root,
        found: Vec::new(),
        ids: BTreeMap::new(),
        declared: Vec::new(),
        automata_room: AUTOMATA_BYTES,
    };
    compiler.subschema(root);
    let mut subschemas = Vec::new();
    while let Some(&next) = compiler.found.get(subschemas.len()) {
        subschemas.push(compiler.rules(next)?);
    }
    if let Some(looping) = find_loop(&subschemas) {
        return refuse(compiler.found[looping], "leads into a loop of references that never ends");
    }
    let mut declared = compiler.declared;
    declared.sort();
    declared.dedup();
    Ok(Schema { source, subschemas, declared })
}

type Result<T> = std::result::Result<T, SchemaError>;

/// Keywords that demand nothing of a value. Names that start with `x-` are also let through.
const ANNOTATIONS: [&str; 17] = [
    "$comment",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "default",
    "deprecated",
    "description",
    "discriminator",
    "enumDescriptions",
    "enumNames",
    "example",
    "examples",
    "format",
    "markdownDescription",
    "readOnly",
    "title",
    "writeOnly",
];

const DIALECTS: [&str; 4] = ["draft/2020-12", "draft/2019-09", "draft-07", "draft-06"];

struct Compiler<'d> {
    root: Value<'d>,
    /// Every subschema met so far, by [`Id`]. Working through this list needs no recursion.
    found: Vec<Value<'d>>,
    ids: BTreeMap<Index, Id>,
    declared: Vec<String>,
    automata_room: usize,
}

impl<'d> Compiler<'d> {
    fn subschema(&mut self, value: Value<'d>) -> Id {
        *self.ids.entry(value.index).or_insert_with(|| {
            self.found.push(value);
            self.found.len() - 1
        })
    }

    fn optional(&mut self, schema: Value<'d>, keyword: &str) -> Option<Id> {
        schema.get(keyword).map(|value| self.subschema(value))
    }

    fn list(&mut self, value: Value<'d>) -> Result<Vec<Id>> {
        Ok(items(value)?.map(|item| self.subschema(item)).collect())
    }

    fn rules(&mut self, schema: Value<'d>) -> Result<Vec<Rule>> {
        let mut rules = match schema.node() {
            Node::Bool(true) | Node::Object { .. } => Vec::new(),
            Node::Bool(false) => vec![Rule::Never],
            _ => return refuse(schema, "must be a schema: an object, true or false"),
        };
        for (keyword, value) in schema.members() {
            self.keyword(schema, keyword.name(), value, &mut rules)?;
        }
        self.members(schema, &mut rules)?;
        self.items(schema, &mut rules)?;
        rules.sort_by_key(Rule::turn);
        Ok(rules)
    }

    fn keyword(
        &mut self,
        schema: Value<'d>,
        keyword: &str,
        value: Value<'d>,
        rules: &mut Vec<Rule>,
    ) -> Result<()> {
        let bound =
            |beyond, exclusive| Ok(Rule::Bound { limit: number(value)?, beyond, exclusive });
        let size = |of, beyond: Ordering| Ok(Rule::Size { of, limit: count(value)?, beyond });
        let rule = match keyword {
            "type" => Rule::Type(types(value)?),
            "const" => {
                Rule::Among { source: value.index, choices: vec![value.index], is_const: true }
            }
            "enum" => {
                let mut choices: Vec<_> = items(value)?.collect();
                choices.sort_unstable_by(|a, b| a.compare(*b));
                let choices = choices.iter().map(|choice| choice.index).collect();
                Rule::Among { source: value.index, choices, is_const: false }
            }
            "minimum" => bound(Less, false)?,
            "maximum" => bound(Greater, false)?,
            "exclusiveMinimum" => bound(Less, true)?,
            "exclusiveMaximum" => bound(Greater, true)?,
            "multipleOf" if number(value)? > 0.0 => Rule::MultipleOf(number(value)?),
            "multipleOf" => return refuse(value, "must be above zero"),
            "minLength" => size(Counted::Characters, Less)?,
            "maxLength" => size(Counted::Characters, Greater)?,
            "minItems" => size(Counted::Items, Less)?,
            "maxItems" => size(Counted::Items, Greater)?,
            "minProperties" => size(Counted::Properties, Less)?,
            "maxProperties" => size(Counted::Properties, Greater)?,
            "pattern" => Rule::Pattern { source: value.index, pattern: self.pattern(value)? },
            "required" => Rule::Required { names: names(value)?, given: None },
            "propertyNames" => Rule::Names(self.subschema(value)),
            "uniqueItems" => match value.node() {
                Node::Bool(true) => Rule::Unique,
                Node::Bool(false) => return Ok(()),
                _ => return refuse(value, "must be true or false"),
            },
            "contains" => Rule::Contains {
                schema: self.subschema(value),
                min: schema.get("minContains").map_or(Ok(1), count)?,
                max: schema.get("maxContains").map_or(Ok(usize::MAX), count)?,
            },
            "$ref" => Rule::Also(self.reference(value)?),
            "anyOf" | "oneOf" => {
                Rule::Alternatives { schemas: self.list(value)?, only_one: keyword == "oneOf" }
            }
            "not" => Rule::Not(self.subschema(value)),
            "if" => Rule::If {
                condition: self.subschema(value),
                then: self.optional(schema, "then"),
                otherwise: self.optional(schema, "else"),
            },
            "unevaluatedItems" => {
                Rule::Unevaluated { of: Counted::Items, schema: self.subschema(value) }
            }
            "unevaluatedProperties" => {
                Rule::Unevaluated { of: Counted::Properties, schema: self.subschema(value) }
            }
            _ => return self.other_keyword(schema, keyword, value, rules),
        };
        rules.push(rule);
        Ok(())
    }

    /// The keywords that make no rule, or several.
    fn other_keyword(
        &mut self,
        schema: Value<'d>,
        keyword: &str,
        value: Value<'d>,
        rules: &mut Vec<Rule>,
    ) -> Result<()> {
        let needs = |other| match schema.get(other) {
            Some(_) => Ok(()),
            None => refuse(value, &format!("has no effect without {other:?}")),
        };
        match keyword {
            "allOf" => rules.extend(self.list(value)?.into_iter().map(Rule::Also)),
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                for (given, demand) in members(value)? {
                    let is_list = matches!(demand.node(), Node::Array { .. });
                    rules.push(match keyword {
                        "dependentSchemas" | "dependencies" if !is_list => {
                            Rule::Dependent { given: given.index, schema: self.subschema(demand) }
                        }
                        _ => Rule::Required { names: names(demand)?, given: Some(given.index) },
                    });
                }
            }
            "$defs" | "definitions" => members(value)?.for_each(|(_, definition)| {
                self.subschema(definition);
            }),
            "$schema" => {
                let address = text(value)?.split_once("://json-schema.org/").unwrap_or_default().1;
                let dialect = address.trim_end_matches('#').trim_end_matches("/schema");
                if !DIALECTS.contains(&dialect) {
                    return refuse(value, "must name JSON Schema 2020-12, 2019-09, draft 7 or 6");
                }
            }
            "$id" if schema.index == self.root.index => {}
            "$id" => return refuse(value, "is supported only at the root; use #/$defs/NAME"),
            "nullable" => return refuse(value, r#"is not JSON Schema; add "null" to "type""#),
            "then" | "else" => needs("if")?,
            "minContains" | "maxContains" => needs("contains")?,
            "properties" | "patternProperties" | "additionalProperties" => {}
            "items" | "prefixItems" | "additionalItems" => {}
            // zod copies the name of a registered schema here.
            "id" if value.as_str().is_some() => {}
            _ if ANNOTATIONS.contains(&keyword) || keyword.starts_with("x-") => {}
            _ => {
                let fault = "is not a keyword that is enforced; correct it, remove it, or start \
                             its name with x- if it is only a note";
                return refuse(value, fault);
            }
        }
        Ok(())
    }

    fn members(&mut self, schema: Value<'d>, rules: &mut Vec<Rule>) -> Result<()> {
        let (mut named, mut patterns) = (Vec::new(), Vec::new());
        for (name, value) in
            schema.get("properties").map(members).transpose()?.into_iter().flatten()
        {
            let schema = self.subschema(value);
            named.push((name.name().to_owned(), schema));
            if value.get("const").is_some()
                || value.get("enum").is_some_and(|e| e.items().count() == 1)
            {
                rules.push(Rule::Tag { name: name.index, schema });
            }
        }
        if let Some(listed) = schema.get("patternProperties") {
            for (pattern, value) in members(listed)? {
                patterns.push((self.pattern(pattern)?, self.subschema(value)));
            }
        }
        let others = self.optional(schema, "additionalProperties");
        if !named.is_empty() || !patterns.is_empty() || others.is_some() {
            let names = || named.iter().map(|(name, _)| name.clone());
            self.declared.extend(names());
            let mut folded: Vec<_> = names().map(|name| (fold(&name).collect(), name)).collect();
            folded.sort();
            rules.push(Rule::Members(Members { named, folded, patterns, others }));
        }
        Ok(())
    }

    /// Draft 7 spells `prefixItems` and `items` as a list under `items` and `additionalItems`.
    fn items(&mut self, schema: Value<'d>, rules: &mut Vec<Rule>) -> Result<()> {
        let old = schema.get("items").filter(|items| matches!(items.node(), Node::Array { .. }));
        let (prefix, rest) = match (old, schema.get("prefixItems"), schema.get("additionalItems")) {
            (Some(list), None, rest) => (Some(list), rest),
            (Some(list), Some(_), _) => {
                return refuse(list, "must be one schema beside prefixItems");
            }
            (None, _, Some(rest)) => return refuse(rest, "has no effect unless items is a list"),
            (None, prefix, None) => (prefix, schema.get("items")),
        };
        if prefix.is_some() || rest.is_some() {
            let prefix = prefix.map(|list| self.list(list)).transpose()?.unwrap_or_default();
            rules.push(Rule::Items { prefix, rest: rest.map(|rest| self.subschema(rest)) });
        }
        Ok(())
    }

    fn pattern(&mut self, value: Value) -> Result<Pattern> {
        Pattern::new(text(value)?, &mut self.automata_room).or_else(|fault| refuse(value, &fault))
    }

    fn reference(&mut self, value: Value<'d>) -> Result<Id> {
        let pointer = text(value)?.strip_prefix('#').filter(|p| p.is_empty() || p.starts_with('/'));
        let Some(pointer) = pointer else {
            return refuse(
                value,
                "must point into this schema, as in #/$defs/NAME; nothing is fetched",
            );
        };
        let pointer = percent_decode_str(pointer).decode_utf8_lossy();
        let target = pointer.split('/').skip(1).try_fold(self.root, |at, step| {
            let step = step.replace("~1", "/").replace("~0", "~");
            at.get(&step).or_else(|| at.items().nth(step.parse().ok()?))
        });
        target.map_or_else(|| refuse(value, "points at nothing"), |at| Ok(self.subschema(at)))
    }
}

/// A subschema that would be applied to one value for ever. Those that end are peeled off.
fn find_loop(subschemas: &[Vec<Rule>]) -> Option<Id> {
    let mut users = vec![Vec::new(); subschemas.len()];
    let mut waiting = vec![0usize; subschemas.len()];
    for (id, rules) in subschemas.iter().enumerate() {
        for used in rules.iter().flat_map(Rule::in_place) {
            users[used].push(id);
            waiting[id] += 1;
        }
    }
    let mut ending: Vec<_> = (0..subschemas.len()).filter(|id| waiting[*id] == 0).collect();
    while let Some(id) = ending.pop() {
        for &user in &users[id] {
            waiting[user] -= 1;
            if waiting[user] == 0 {
                ending.push(user);
            }
        }
    }
    waiting.iter().rposition(|count| *count > 0)
}

fn refuse<T>(value: Value, fault: &str) -> Result<T> {
    Err(SchemaError { path: value.path(), fault: fault.into() })
}

fn text(value: Value<'_>) -> Result<&str> {
    value.as_str().map_or_else(|| refuse(value, "must be a string"), Ok)
}

fn number(value: Value) -> Result<f64> {
    match value.node() {
        Node::Number { value, .. } => Ok(value),
        _ => refuse(value, "must be a number"),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the number is whole, and the cast saturates")]
fn count(value: Value) -> Result<usize> {
    match number(value)? {
        count if count >= 0.0 && is_integer(count) => Ok(count as usize),
        _ => refuse(value, "must be a whole number, zero or more"),
    }
}

fn items(value: Value<'_>) -> Result<impl Iterator<Item = Value<'_>>> {
    match value.node() {
        Node::Array { .. } => Ok(value.items()),
        _ => refuse(value, "must be an array"),
    }
}

fn members(value: Value<'_>) -> Result<impl Iterator<Item = (Value<'_>, Value<'_>)>> {
    match value.node() {
        Node::Object { .. } => Ok(value.members()),
        _ => refuse(value, "must be an object"),
    }
}

fn names(value: Value) -> Result<Index> {
    items(value)?.try_for_each(|name| text(name).map(drop))?;
    Ok(value.index)
}

fn types(value: Value) -> Result<u8> {
    let bit = |name: Value| match TYPES.iter().position(|known| Some(*known) == name.as_str()) {
        Some(position) => Ok(1 << position),
        None => refuse(name, &format!("must be one of {}", TYPES.join(", "))),
    };
    match value.node() {
        Node::Array { len: 1.., .. } => value.items().try_fold(0, |all, name| Ok(all | bit(name)?)),
        _ => bit(value),
    }
}
