//! Generated schemas and values, judged by this crate and by the `jsonschema` crate.

use anchorite_schema::Schema;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Map, Value, json};

const NAMES: [&str; 4] = ["a", "b", "ab", "é\n"];
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const PATTERNS: [&str; 5] = ["^a", "b$", "^[a-b]+$", r"\W", "^(ab|b)?$"];

fn number() -> impl Strategy<Value = Value> {
    prop_oneof![(-2..5).prop_map(Value::from), (-4..9).prop_map(|n| json!(f64::from(n) / 2.0))]
}

fn object(inner: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    btree_map(select(&NAMES[..]), inner, 0..4).prop_map(|members| json!(members))
}

fn values() -> BoxedStrategy<Value> {
    let words = select(vec![json!(null), json!(true), json!(false), json!(""), json!("😀\"")]);
    let leaf = prop_oneof![words, number(), select(&NAMES[..]).prop_map(Value::from)];
    let nest = |inner: BoxedStrategy<Value>| {
        prop_oneof![inner.clone(), vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)]
    };
    leaf.prop_recursive(3, 20, 3, nest).boxed()
}

/// One of `names`, with a value.
fn keyword(
    names: &'static str,
    value: impl Strategy<Value = Value> + 'static,
) -> BoxedStrategy<Value> {
    let name = select(Vec::from_iter(names.split(' ')));
    (name, value).prop_map(|(name, value)| json!({ name: value })).boxed()
}

fn merged(keywords: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let members = |part: Value| part.as_object().unwrap().clone();
    vec(keywords, 1..4)
        .prop_map(move |parts| Map::from_iter(parts.into_iter().flat_map(members)).into())
}

fn schemas() -> impl Strategy<Value = Value> {
    let names = || subsequence(&NAMES[..], 0..3).prop_map(Value::from);
    let sizes = "minLength maxLength minItems maxItems minProperties maxProperties";
    let plain = prop_oneof![
        keyword("type", subsequence(&TYPES[..], 1..5).prop_map(Value::from)),
        keyword("const", values()),
        keyword("enum", vec(values(), 1..5).prop_map(Value::from)),
        keyword("minimum maximum exclusiveMinimum exclusiveMaximum", number()),
        keyword("multipleOf", select(vec![json!(0.5), json!(1.5), json!(2)])),
        keyword(sizes, (0..4).prop_map(Value::from)),
        keyword("pattern", select(&PATTERNS[..]).prop_map(Value::from)),
        keyword("required", names()),
        keyword("dependentRequired", object(names())),
        keyword("uniqueItems", any::<bool>().prop_map(Value::from)),
    ];
    let leaf = prop_oneof![1 => any::<bool>().prop_map(Value::from), 4 => merged(plain.clone())];
    leaf.prop_recursive(3, 60, 3, move |inner| {
        let one = "not items contains propertyNames additionalProperties unevaluatedItems \
                   unevaluatedProperties";
        let patterns = btree_map(select(&PATTERNS[..]), inner.clone(), 1..3);
        let branches = [inner.clone(), inner.clone(), inner.clone()];
        merged(prop_oneof![
            1 => plain.clone(),
            4 => keyword(one, inner.clone()),
            3 => keyword("allOf anyOf oneOf prefixItems", vec(inner.clone(), 1..4).prop_map(Value::from)),
            2 => keyword("properties dependentSchemas", object(inner.clone())),
            1 => keyword("patternProperties", patterns.prop_map(|patterns| json!(patterns))),
            1 => branches.prop_map(|[a, b, c]| json!({"if": a, "then": b, "else": c})),
            1 => (inner, 0..3, 0..3).prop_map(|(s, min, max)| {
                json!({"contains": s, "minContains": min, "maxContains": max})
            }),
            1 => keyword("items additionalProperties", Just(json!({"$ref": "#"}))),
        ])
    })
}

#[test]
fn verdicts_agree_with_the_jsonschema_crate() {
    let seed = RngSeed::Fixed(1);
    let config =
        Config { cases: 600, rng_seed: seed, failure_persistence: None, ..Config::default() };
    let counts = [const { std::cell::Cell::new(0) }; 2];
    proptest!(config, |(schema in schemas(), values in vec(values(), 20))| {
        let theirs = jsonschema::draft202012::new(&schema).unwrap();
        let ours = Schema::compile(&schema.to_string()).unwrap();
        for value in values {
            let verdict = ours.check(&format!("{value:#}"));
            prop_assert_eq!(verdict.is_ok(), theirs.is_valid(&value), "{} {} {:?}", schema, value, verdict);
            counts[usize::from(verdict.is_ok())].update(|count| count + 1);
        }
    });
    assert!(counts.iter().all(|count| count.get() > 2000), "{counts:?}");
}
