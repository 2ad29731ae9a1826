//! Decides whether a new schema accepts all that an old one does, for the changes that servers make.
//!
//! The question is hard in general, so the answer is no wherever these few rules do not show that it does.

use serde_json::{Map, Value};

/// The most pairs of values that are compared, and the most pairs of subschemas in progress at once.
const STEPS: usize = 50_000;
const DEPTH: usize = 64;

/// Keywords that demand something, and that are compared only for being the same.
const OPAQUE: &str = "const pattern multipleOf uniqueItems prefixItems additionalItems contains minContains \
    maxContains patternProperties propertyNames dependencies dependentRequired dependentSchemas not if then \
    else unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef";
const LOWER_BOUNDS: &str = "minimum exclusiveMinimum minLength minItems minProperties";
const UPPER_BOUNDS: &str = "maximum exclusiveMaximum maxLength maxItems maxProperties";
/// The other keywords that demand something. Any keyword in none of these lists is a note.
const OTHERS: &str =
    "type enum required properties additionalProperties items allOf anyOf oneOf $ref";

static ANYTHING: Value = Value::Bool(true);

/// Both schemas are in normal form.
///
/// It departs from JSON Schema in taking a schema's `properties` for all the arguments that there are. So a
/// new optional one breaks nothing, and one that has gone does, since the server might ignore it.
pub(super) fn accepts_all(old: &Value, new: &Value) -> bool {
    let mut comparison = Comparison { roots: [old, new], steps: STEPS, open: Vec::new() };
    comparison.accepts(old, new, None)
}

struct Comparison<'a> {
    roots: [&'a Value; 2],
    steps: usize,
    /// The pairs in progress, outermost first.
    open: Vec<[&'a Value; 2]>,
}

impl<'a> Comparison<'a> {
    /// With `kind`, only the old schema's values of that type count.
    fn accepts(&mut self, old: &'a Value, new: &'a Value, kind: Option<&'a Value>) -> bool {
        let [old_root, new_root] = self.roots;
        let (old, new) = (self.resolve(old, old_root), self.resolve(new, new_root));
        // A recursive schema comes back to a pair, which holds if all else does.
        if self.open.iter().any(|&[a, b]| std::ptr::eq(a, old) && std::ptr::eq(b, new)) {
            return true;
        }
        if !self.spend(weight(old).saturating_add(weight(new))) || self.open.len() == DEPTH {
            return false;
        }
        self.open.push([old, new]);
        let accepts = self.accepts_resolved(old, new, kind);
        self.open.pop();
        accepts
    }

    fn accepts_resolved(
        &mut self,
        old: &'a Value,
        new: &'a Value,
        kind: Option<&'a Value>,
    ) -> bool {
        if *old == false || *new == false {
            return *old == false;
        }
        if let Some(each) = only_alternatives(old) {
            return each.iter().all(|old| self.accepts(old, new, kind));
        }
        if let Some(any) = only_alternatives(new) {
            let mut some_accepts = |kind| any.iter().any(|new| self.accepts(old, new, kind));
            return match list(old, "type") {
                types @ [_, _, ..] if kind.is_none() => types.iter().map(Some).all(some_accepts),
                _ => some_accepts(kind),
            };
        }
        let types = kind.map_or(list(old, "type"), std::slice::from_ref);
        let only_null = matches!(types, [only] if only == "null");
        let keeps_properties = properties(old).all(|(name, old)| {
            let new = new.get("properties").and_then(|new| new.get(name));
            only_null || new.is_some_and(|new| self.accepts(old, new, None))
        });
        keeps_properties
            && demands(new).all(|(keyword, demand)| match keyword.as_str() {
                "type" => {
                    let allows = |kind: &Value| {
                        let allowed = list(new, "type");
                        allowed.contains(kind)
                            || (kind == "integer" && allowed.iter().any(|it| it == "number"))
                    };
                    let choices = list(old, "enum");
                    match types {
                        [] => !choices.is_empty() && choices.iter().all(|it| allows(&type_of(it))),
                        _ => types.iter().all(allows),
                    }
                }
                "enum" => old.get("enum").is_some() && self.is_within(list(old, "enum"), demand),
                _ => self.meets(old, keyword, demand),
            })
    }

    /// Whether all that `old` accepts meets one keyword of the new schema.
    fn meets(&mut self, old: &'a Value, keyword: &str, demand: &'a Value) -> bool {
        let before = old.get(keyword);
        let bounds = before.and_then(Value::as_f64).zip(demand.as_f64());
        let alternatives = || demand.as_array().into_iter().flatten();
        match keyword {
            "properties" => true,
            "required" => {
                let names = demand.as_array().map(Vec::as_slice).unwrap_or_default();
                self.is_within(names, before.unwrap_or(&ANYTHING))
            }
            "additionalProperties" if before.is_none() && self.lists_its_properties(old) => true,
            "items" | "additionalProperties" if !demand.is_array() => {
                self.accepts(before.unwrap_or(&ANYTHING), demand, None)
            }
            "allOf" => alternatives()
                .all(|new| list(old, keyword).iter().any(|old| self.accepts(old, new, None))),
            "anyOf" | "oneOf" if before.is_some() => list(old, keyword)
                .iter()
                .all(|old| alternatives().any(|new| self.accepts(old, new, None))),
            _ if bounds.is_some_and(|(old, new)| new < old) => is_among(keyword, LOWER_BOUNDS),
            _ if bounds.is_some_and(|(old, new)| new > old) => is_among(keyword, UPPER_BOUNDS),
            _ => before.is_some_and(|before| self.is_same(keyword, before, demand)),
        }
    }

    /// Follows `$ref` for as long as it is all that a schema demands, and steps are left.
    fn resolve(&mut self, mut schema: &'a Value, root: &'a Value) -> &'a Value {
        for _ in 0..8 {
            let Some(pointer) = schema.get("$ref").and_then(Value::as_str) else { break };
            let may_follow = self.spend(weight(schema).saturating_add(pointer.len() / 16))
                && only(schema, "$ref").is_some();
            match pointer.strip_prefix('#').filter(|_| may_follow).and_then(|it| root.pointer(it)) {
                Some(target) => schema = target,
                None => break,
            }
        }
        schema
    }

    fn lists_its_properties(&self, old: &Value) -> bool {
        let [root, _] = self.roots;
        old.get("properties").is_some() || std::ptr::eq(old, root)
    }

    /// A reference is the same only if all that it could lead to is.
    fn is_same(&mut self, keyword: &str, before: &Value, now: &Value) -> bool {
        let [old_root, new_root] = self.roots;
        let text = now.to_string();
        let refers = keyword == "$ref" || text.contains("\"$ref\"");
        let has_same_targets =
            || ["$defs", "definitions"].iter().all(|it| old_root.get(it) == new_root.get(it));
        self.spend(if refers { STEPS / 256 } else { text.len() / 16 })
            && before == now
            && (!refers || has_same_targets())
    }

    fn is_within(&mut self, some: &[Value], all: &Value) -> bool {
        // Both are in the same order, so one pass finds them all.
        let mut rest = all.as_array().into_iter().flatten();
        self.spend(all.as_array().map_or(0, Vec::len))
            && some.iter().all(|one| rest.any(|other| other == one))
    }

    fn spend(&mut self, steps: usize) -> bool {
        self.steps = self.steps.saturating_sub(steps);
        self.steps > 0
    }
}

fn only_alternatives(schema: &Value) -> Option<&Vec<Value>> {
    only(schema, "anyOf").or_else(|| only(schema, "oneOf"))?.as_array()
}

/// The value of `keyword`, if the schema demands nothing else.
fn only<'a>(schema: &'a Value, keyword: &str) -> Option<&'a Value> {
    schema.get(keyword).filter(|_| demands(schema).all(|(other, _)| other == keyword))
}

fn demands(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let lists = [OTHERS, LOWER_BOUNDS, UPPER_BOUNDS, OPAQUE];
    let keywords = schema.as_object().into_iter().flatten();
    keywords.filter(move |(keyword, _)| lists.iter().any(|list| is_among(keyword, list)))
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default()
}

fn type_of(value: &Value) -> Value {
    Value::from(match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    })
}

/// The steps that looking at a schema's own keywords takes.
fn weight(schema: &Value) -> usize {
    schema.as_object().map_or(0, Map::len).saturating_add(list(schema, "type").len()).max(1)
}

fn is_among(keyword: &str, words: &str) -> bool {
    words.split(' ').any(|word| word == keyword)
}
