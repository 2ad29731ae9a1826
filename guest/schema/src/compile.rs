//! Turns a schema's keywords into rules, and refuses or skips any that would not be enforced.

use std::cmp::Ordering::{self, Greater, Less};
use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::document::{Document, Index, JsonValue, Node, TYPES, is_integer};
use crate::error::{SchemaError, SchemaProblem};
use crate::loosen::loosen_around;
use crate::parse::DocumentRole;
use crate::pattern::Pattern;
use crate::rule::{Constraint, Counted, Members, Schema, SubschemaId, fold};

/// Compiles a parsed schema. With a list for what is `skipped`, it refuses nothing.
pub(crate) fn compile(
    source: Document<'static>,
    automata_room: usize,
    skipped: Option<&mut Vec<SchemaError>>,
) -> Result<Schema> {
    let root = source.at(0);
    let mut compiler = Compiler {
        root,
        found: Vec::new(),
        ids: BTreeMap::new(),
        declared: Vec::new(),
        automata_room,
        skipped: skipped.is_some().then(Vec::new),
        is_partial: false,
    };
    compiler.subschema(root);
    let mut subschemas = Vec::new();
    let mut partial = Vec::new();
    while let Some(&next) = compiler.found.get(subschemas.len()) {
        subschemas.push(compiler.rules(next)?);
        partial.push(std::mem::take(&mut compiler.is_partial));
    }
    let looping = find_loops(&subschemas);
    if let Some(&last) = looping.last().and_then(|id| compiler.found.get(*id)) {
        compiler.or_skip(refuse::<()>(last, SchemaProblem::ReferenceLoop))?;
    }
    for id in looping {
        if let Some((rules, is_partial)) = subschemas.get_mut(id).zip(partial.get_mut(id)) {
            rules.retain(|rule| rule.in_place().is_empty());
            *is_partial = true;
        }
    }
    loosen_around(&mut subschemas, partial);
    if let Some(skipped) = skipped {
        skipped.extend(compiler.skipped.into_iter().flatten());
    }
    let mut declared = compiler.declared;
    declared.sort();
    declared.dedup();
    Ok(Schema { source, subschemas, declared, role: DocumentRole::Arguments })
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

/// The most skipped keywords that are reported.
const MOST_SKIPPED: usize = 32;

const DIALECTS: [&str; 4] = ["draft/2020-12", "draft/2019-09", "draft-07", "draft-06"];

struct Compiler<'d> {
    root: JsonValue<'d>,
    /// Every subschema met so far, by [`SubschemaId`]. Working through this list needs no recursion.
    found: Vec<JsonValue<'d>>,
    ids: BTreeMap<Index, SubschemaId>,
    declared: Vec<String>,
    automata_room: usize,
    /// What will not be enforced, if that is allowed.
    skipped: Option<Vec<SchemaError>>,
    /// Whether the current subschema has lost a rule.
    is_partial: bool,
}

impl<'d> Compiler<'d> {
    /// Passes a refusal on, or notes it and gives `None`.
    fn or_skip<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match (result, &mut self.skipped) {
            (Err(error), Some(skipped)) => {
                // To JSON Schema, a keyword that it does not define is a note.
                self.is_partial |= match error.problem {
                    SchemaProblem::UnknownKeyword => error.path.ends_with("Ref"),
                    SchemaProblem::UnknownDialect | SchemaProblem::NeedsKeyword(_) => false,
                    _ => true,
                };
                if skipped.len() < MOST_SKIPPED {
                    skipped.push(error);
                }
                Ok(None)
            }
            (result, _) => result.map(Some),
        }
    }

    /// A keyword's value. Servers written in Go and Java spell an absent one as `null`.
    fn given(&self, schema: JsonValue<'d>, keyword: &str) -> Option<JsonValue<'d>> {
        let may_be_null = self.skipped.is_none() || keyword == "const";
        schema.get(keyword).filter(|value| may_be_null || !matches!(value.node(), Node::Null))
    }

    /// The id of a subschema, which is queued for compiling if it is new.
    fn subschema(&mut self, value: JsonValue<'d>) -> SubschemaId {
        *self.ids.entry(value.index).or_insert_with(|| {
            let id = self.found.len();
            self.found.push(value);
            id
        })
    }

    fn optional(&mut self, schema: JsonValue<'d>, keyword: &str) -> Option<SubschemaId> {
        self.given(schema, keyword).map(|value| self.subschema(value))
    }

    fn list(&mut self, value: JsonValue<'d>) -> Result<Vec<SubschemaId>> {
        Ok(items(value)?.map(|item| self.subschema(item)).collect())
    }

    fn rules(&mut self, schema: JsonValue<'d>) -> Result<Vec<Constraint>> {
        let mut rules = match schema.node() {
            Node::Bool(true) | Node::Object { .. } => Vec::new(),
            Node::Bool(false) => vec![Constraint::Never],
            _ => {
                let problem = SchemaProblem::MustBe("a schema: an object, true or false");
                self.or_skip(refuse(schema, problem))?.unwrap_or_default()
            }
        };
        for (keyword, value) in schema.members() {
            if self.given(schema, keyword.name()).is_some() {
                let compiled = self.keyword(schema, keyword.name(), value, &mut rules);
                self.or_skip(compiled)?;
            }
        }
        self.members(schema, &mut rules)?;
        let compiled = self.items(schema, &mut rules);
        self.or_skip(compiled)?;
        rules.sort_by_key(Constraint::order);
        Ok(rules)
    }

    fn keyword(
        &mut self,
        schema: JsonValue<'d>,
        keyword: &str,
        value: JsonValue<'d>,
        rules: &mut Vec<Constraint>,
    ) -> Result<()> {
        let bound = |beyond, exclusive| {
            number(value).map(|_| Constraint::Bound { limit: value.index, beyond, exclusive })
        };
        let size = |of, beyond: Ordering| Ok(Constraint::Size { of, limit: count(value)?, beyond });
        let rule = match keyword {
            "type" => Constraint::Type(types(value)?),
            "const" => Constraint::Among {
                source: value.index,
                choices: vec![value.index],
                is_const: true,
            },
            "enum" => {
                let mut choices: Vec<_> = items(value)?.collect();
                choices.sort_unstable_by(|a, b| a.compare(*b));
                let choices = choices.iter().map(|choice| choice.index).collect();
                Constraint::Among { source: value.index, choices, is_const: false }
            }
            "minimum" => bound(Less, false)?,
            "maximum" => bound(Greater, false)?,
            "exclusiveMinimum" => bound(Less, true)?,
            "exclusiveMaximum" => bound(Greater, true)?,
            "multipleOf" if number(value)? > 0.0 => Constraint::MultipleOf(number(value)?),
            "multipleOf" => return refuse(value, SchemaProblem::MustBe("above zero")),
            "minLength" => size(Counted::Characters, Less)?,
            "maxLength" => size(Counted::Characters, Greater)?,
            "minItems" => size(Counted::Items, Less)?,
            "maxItems" => size(Counted::Items, Greater)?,
            "minProperties" => size(Counted::Properties, Less)?,
            "maxProperties" => size(Counted::Properties, Greater)?,
            "pattern" => Constraint::Pattern { source: value.index, pattern: self.pattern(value)? },
            "required" => Constraint::Required { names: names(value)?, given: None },
            "propertyNames" => Constraint::Names(self.subschema(value)),
            "uniqueItems" => match value.node() {
                Node::Bool(true) => Constraint::Unique,
                Node::Bool(false) => return Ok(()),
                _ => return refuse(value, SchemaProblem::MustBe("true or false")),
            },
            "contains" => Constraint::Contains {
                schema: self.subschema(value),
                min: schema.get("minContains").map_or(Ok(1), count)?,
                max: schema.get("maxContains").map_or(Ok(usize::MAX), count)?,
            },
            "$ref" => Constraint::Also(self.reference(value)?),
            "anyOf" | "oneOf" => Constraint::Alternatives {
                schemas: self.list(value)?,
                only_one: keyword == "oneOf",
            },
            "not" => Constraint::Not(self.subschema(value)),
            "if" => Constraint::If {
                condition: self.subschema(value),
                then: self.optional(schema, "then"),
                otherwise: self.optional(schema, "else"),
            },
            "unevaluatedItems" => {
                Constraint::Unevaluated { of: Counted::Items, schema: self.subschema(value) }
            }
            "unevaluatedProperties" => {
                Constraint::Unevaluated { of: Counted::Properties, schema: self.subschema(value) }
            }
            _ => return self.other_keyword(schema, keyword, value, rules),
        };
        rules.push(rule);
        Ok(())
    }

    /// The keywords that make no rule, or several.
    fn other_keyword(
        &mut self,
        schema: JsonValue<'d>,
        keyword: &str,
        value: JsonValue<'d>,
        rules: &mut Vec<Constraint>,
    ) -> Result<()> {
        let needs = |other| match schema.get(other) {
            Some(_) => Ok(()),
            None => refuse(value, SchemaProblem::NeedsKeyword(other)),
        };
        match keyword {
            "allOf" => rules.extend(self.list(value)?.into_iter().map(Constraint::Also)),
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                for (given, demand) in members(value)? {
                    let is_list = matches!(demand.node(), Node::Array { .. });
                    rules.push(match keyword {
                        "dependentSchemas" | "dependencies" if !is_list => Constraint::Dependent {
                            given: given.index,
                            schema: self.subschema(demand),
                        },
                        _ => {
                            Constraint::Required { names: names(demand)?, given: Some(given.index) }
                        }
                    });
                }
            }
            "$defs" | "definitions" => members(value)?.for_each(|(_, definition)| {
                self.subschema(definition);
            }),
            "$schema" => {
                let (_, address) =
                    text(value)?.split_once("://json-schema.org/").unwrap_or_default();
                let dialect = address.trim_end_matches('#').trim_end_matches("/schema");
                if !DIALECTS.contains(&dialect) {
                    return refuse(value, SchemaProblem::UnknownDialect);
                }
            }
            "$id" if schema.index == self.root.index => {}
            "$id" => return refuse(value, SchemaProblem::NestedId),
            "nullable" if self.skipped.is_some() => {
                if matches!(value.node(), Node::Bool(true)) {
                    rules.insert(0, Constraint::Nullable);
                }
            }
            "nullable" => return refuse(value, SchemaProblem::Nullable),
            "then" | "else" => needs("if")?,
            "minContains" | "maxContains" => needs("contains")?,
            "properties" | "patternProperties" | "additionalProperties" => {}
            "items" | "prefixItems" | "additionalItems" => {}
            // zod copies the name of a registered schema here.
            "id" if value.as_str().is_some() => {}
            _ if ANNOTATIONS.contains(&keyword) || keyword.starts_with("x-") => {}
            _ => return refuse(value, SchemaProblem::UnknownKeyword),
        }
        Ok(())
    }

    fn members(&mut self, schema: JsonValue<'d>, rules: &mut Vec<Constraint>) -> Result<()> {
        let mut named = Vec::new();
        let mut patterns = Vec::new();
        let listed = self.given(schema, "properties").map(members).transpose();
        let listed = self.or_skip(listed)?;
        let mut knows_all_names = listed.is_some();
        for (name, value) in listed.flatten().into_iter().flatten() {
            let schema = self.subschema(value);
            named.push((name.name().to_owned(), schema));
            if value.get("const").is_some()
                || value.get("enum").is_some_and(|e| e.items().count() == 1)
            {
                rules.push(Constraint::Tag { name: name.index, schema });
            }
        }
        let listed = self.given(schema, "patternProperties").map(members).transpose();
        for (pattern, value) in self.or_skip(listed)?.flatten().into_iter().flatten() {
            let pattern = self.pattern(pattern);
            match self.or_skip(pattern)? {
                Some(pattern) => patterns.push((pattern, self.subschema(value))),
                None => knows_all_names = false,
            }
        }
        let others = self.optional(schema, "additionalProperties").filter(|_| knows_all_names);
        if !named.is_empty() || !patterns.is_empty() || others.is_some() {
            let names = || named.iter().map(|(name, _)| name.clone());
            self.declared.extend(names());
            let mut folded: Vec<_> = names().map(|name| (fold(&name).collect(), name)).collect();
            folded.sort();
            rules.push(Constraint::Members(Members { named, folded, patterns, others }));
        }
        Ok(())
    }

    /// Draft 7 spells `prefixItems` and `items` as a list under `items` and `additionalItems`.
    fn items(&mut self, schema: JsonValue<'d>, rules: &mut Vec<Constraint>) -> Result<()> {
        let old = schema.get("items").filter(|items| matches!(items.node(), Node::Array { .. }));
        let prefix = self.given(schema, "prefixItems");
        let (prefix, rest) = match (old, prefix, self.given(schema, "additionalItems")) {
            (Some(list), None, rest) => (Some(list), rest),
            (Some(list), Some(_), _) => {
                return refuse(list, SchemaProblem::MustBe("one schema beside prefixItems"));
            }
            (None, _, Some(rest)) if self.skipped.is_none() => {
                return refuse(rest, SchemaProblem::AdditionalItemsAlone);
            }
            (None, prefix, _) => (prefix, self.given(schema, "items")),
        };
        if prefix.is_some() || rest.is_some() {
            let prefix = prefix.map(|list| self.list(list)).transpose()?.unwrap_or_default();
            rules.push(Constraint::Items { prefix, rest: rest.map(|rest| self.subschema(rest)) });
        }
        Ok(())
    }

    fn pattern(&mut self, value: JsonValue) -> Result<Pattern> {
        Pattern::new(text(value)?, &mut self.automata_room)
            .or_else(|problem| refuse(value, problem.into()))
    }

    fn reference(&mut self, value: JsonValue<'d>) -> Result<SubschemaId> {
        let pointer = text(value)?.strip_prefix('#').filter(|p| p.is_empty() || p.starts_with('/'));
        let Some(pointer) = pointer else {
            return refuse(value, SchemaProblem::ExternalReference);
        };
        let pointer = percent_decode_str(pointer).decode_utf8_lossy();
        let target = pointer.split('/').skip(1).try_fold(self.root, |at, step| {
            let step = step.replace("~1", "/").replace("~0", "~");
            at.get(&step).or_else(|| at.items().nth(step.parse().ok()?))
        });
        target.map_or_else(
            || refuse(value, SchemaProblem::DanglingReference),
            |at| Ok(self.subschema(at)),
        )
    }
}

/// Finds the subschemas that would be applied to one value for ever. It removes those that are known
/// to end, as a topological sort does, and any that remains leads into a loop.
#[expect(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "every id indexes `subschemas`, and each count is lowered once for each time that it was raised"
)]
fn find_loops(subschemas: &[Vec<Constraint>]) -> Vec<SubschemaId> {
    let mut users = vec![Vec::new(); subschemas.len()];
    let mut waiting = vec![0usize; subschemas.len()];
    for (id, rules) in subschemas.iter().enumerate() {
        for used in rules.iter().flat_map(Constraint::in_place) {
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
    (0..subschemas.len()).filter(|id| waiting[*id] > 0).collect()
}

fn refuse<T>(value: JsonValue, problem: SchemaProblem) -> Result<T> {
    Err(SchemaError { path: value.path(), problem })
}

fn text(value: JsonValue<'_>) -> Result<&str> {
    value.as_str().map_or_else(|| refuse(value, SchemaProblem::MustBe("a string")), Ok)
}

fn number(value: JsonValue) -> Result<f64> {
    match value.node() {
        Node::Number { value, .. } => Ok(value),
        _ => refuse(value, SchemaProblem::MustBe("a number")),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the number is whole, and the cast saturates")]
fn count(value: JsonValue) -> Result<usize> {
    match number(value)? {
        count if count >= 0.0 && is_integer(count) => Ok(count as usize),
        _ => refuse(value, SchemaProblem::MustBe("a whole number, zero or more")),
    }
}

fn items(value: JsonValue<'_>) -> Result<impl Iterator<Item = JsonValue<'_>>> {
    match value.node() {
        Node::Array { .. } => Ok(value.items()),
        _ => refuse(value, SchemaProblem::MustBe("an array")),
    }
}

fn members(value: JsonValue<'_>) -> Result<impl Iterator<Item = (JsonValue<'_>, JsonValue<'_>)>> {
    match value.node() {
        Node::Object { .. } => Ok(value.members()),
        _ => refuse(value, SchemaProblem::MustBe("an object")),
    }
}

fn names(value: JsonValue) -> Result<Index> {
    items(value)?.try_for_each(|name| text(name).map(drop))?;
    Ok(value.index)
}

fn types(value: JsonValue) -> Result<u8> {
    let bit = |name: JsonValue| match TYPES.iter().position(|known| Some(*known) == name.as_str()) {
        Some(position) => Ok(1 << position),
        None => refuse(name, SchemaProblem::UnknownType),
    };
    match value.node() {
        Node::Array { len: 1.., .. } => value.items().try_fold(0, |all, name| Ok(all | bit(name)?)),
        _ => bit(value),
    }
}
