//! What is refused, and in which words.

use anchorite_schema::Schema;
use serde_json::json;

fn verdict(schema: &str, arguments: &str) -> String {
    Schema::compile(schema)
        .unwrap()
        .check(arguments)
        .map_or_else(|e| e.to_string(), |()| "ok".into())
}

/// Each line is a schema, arguments and the start of the verdict, with ` | ` between.
#[track_caller]
fn assert_verdicts(table: &str) {
    for line in table.trim().lines() {
        let [schema, arguments, expected] = *Vec::from_iter(line.trim().split(" | ")) else {
            panic!("{line}")
        };
        let found = verdict(schema, arguments);
        assert!(found.starts_with(expected), "{line}\n{found}");
    }
}

#[test]
fn a_violation_names_the_path_and_the_rule() {
    assert_verdicts(
        r#"
        {"type": ["string", "null"]} | 1 | $ must be of type null or string, not number
        {"items": {"properties": {"a b": {"minimum": 2}}}} | [{}, {"a b": 1}] | $[1]["a b"] must be at least 2 (minimum)
        {"required": ["a", "b"]} | {"a": 1} | $ must have the property "b" (required)
        {"properties": {"a": {}}, "additionalProperties": false} | {"b": 1} | $.b is not allowed; the properties are ["a"]
        {"propertyNames": {"maxLength": 1}} | {"éé": 1} | $["éé"] (the name) must have at most 1 characters, not 2
        {"enum": ["x", 1, {"a": [null]}]} | "y" | $ must be one of ["x", 1, {"a": [null]}] (enum)
        {"uniqueItems": true} | [{"a": 1, "b": 2}, 3, {"b": 2.0, "a": 1}] | $ must not repeat an item, as [2] does
        {"oneOf": [{"const": "a"}, {"const": "b"}]} | "c" | $ must be one of ["a", "b"]
        {"oneOf": [{}, true]} | 1 | $ must fit exactly one alternative, not 2
        {"anyOf": [{"minimum": 2}, {"maximum": 0}]} | 1 | $ fits none of 2 alternatives (anyOf)
        {"dependencies": {"a": ["b"]}} | {"a": 1} | $ must have the property "b", since it has "a"
        {"multipleOf": 0.01} | 19.99 | ok
        {"multipleOf": 0.01} | 19.999 | $ must be a multiple of 0.01
        true | {"a": 1,} | $ is not valid JSON
        "#,
    );
}

#[test]
fn text_that_parsers_read_differently_is_refused_under_any_schema() {
    assert_verdicts(
        r#"
        true | {"a": [{"b": 1, "c": 2, "\u0062": 3}]} | $.a[0] has the key "b" twice
        true | {"a": "\ud800"} | $.a has half of a surrogate pair
        true | ["\udc00\ud800"] | $[0] has half of a surrogate pair
        true | {"\ud800\u0041": 1} | $[""] (the name) has half of a surrogate pair
        true | {"a\u0000b": 1} | $["a\0b"] (the name) has a NUL
        true | {"a": "\ud83d\ude00\u0000"} | ok
        true | [9007199254740991, -9007199254740991, 6.02e23, 3.14159265358979323846, -0] | ok
        true | [1, 9007199254740993] | $[1] is an integer of 2^53 or more
        true | 1e999 | $ is too large for a double
        true | 1e-999 | $ has more digits than a double keeps
        true | 1.00000000000000000001 | $ has more digits than a double keeps
        {"maximum": 0.5} | 0.50000000000000000001 | $ has more digits than a double keeps
        {"not": {"const": 0.5}} | 0.50000000000000000001 | $ has more digits than a double keeps
        {"maximum": 0.5} | 0.50000000000000000000 | ok
        {"maximum": 18446744073709551615} | 1 | ok
        {"properties": {"ask": {"maximum": 1}}} | {"ASK": 2} | $.ASK (the name) differs only in letter case from the property "ask"
        {"not": {"properties": {"ask": {}}}} | {"a\u017fk": 2} | $["aſk"] (the name) differs only
        {"allOf": [{"properties": {"x": {}}}, {"properties": {"X": {}}}]} | {"x": 1, "X": 2} | ok
        true | {} {} | $ is not valid JSON
        true | NaN | $ is not valid JSON
        "#,
    );
    assert!(verdict("true", "\u{feff}{}").contains("not valid JSON"));
}

#[test]
fn a_keyword_that_would_not_be_enforced_is_refused() {
    let cases = [
        (r#"{"properties": {"a": {"maxlength": 1}}}"#, "$.properties.a.maxlength is not a keyword"),
        (r#"{"$defs": {"unused": {"$dynamicRef": "x"}}}"#, "$dynamicRef is not a keyword"),
        (r#"{"$ref": "other.json"}"#, "nothing is fetched"),
        (r##"{"$ref": "#/$defs/gone"}"##, "points at nothing"),
        (r##"{"anyOf": [{"not": {"$ref": "#"}}]}"##, "loop of references"),
        (r#"{"items": {"$id": "x"}}"#, "only at the root"),
        (r#"{"$schema": "http://json-schema.org/draft-04/schema#"}"#, "must name JSON Schema"),
        (r#"{"type": "str"}"#, "must be one of null, boolean"),
        (r#"{"nullable": true}"#, "add \"null\""),
        (r#"{"required": true}"#, "must be an array"),
        (r#"{"exclusiveMinimum": true}"#, "must be a number"),
        (r#"{"maxItems": -1}"#, "whole number"),
        (r#"{"multipleOf": 0}"#, "above zero"),
        (r#"{"then": {}}"#, "no effect without \"if\""),
        (r#"{"additionalItems": false}"#, "no effect unless"),
        (r#"{"properties": {"a": "string"}}"#, "$.properties.a must be a schema"),
        (r#"{"type": "null", "type": "string"}"#, "twice"),
        (r#"{"pattern": "(a)\\1"}"#, "back-reference"),
        (r#"{"pattern": "a(?=b)"}"#, "look-around"),
        (r#"{"pattern": "^(?!a)b|c"}"#, "look-around"),
        (r#"{"pattern": "(?s)."}"#, "flags"),
        (r#"{"pattern": "("}"#, "unclosed group"),
        (r#"{"pattern": "(a{1000}){1000}"}"#, "too large"),
    ];
    for (schema, words) in cases {
        let error = Schema::compile(schema).unwrap_err().to_string();
        assert!(error.contains(words), "{schema}: {error}");
    }
    let noted = "\u{feff}{\r\n\"x-note\": 1, \"format\": \"uri\", \"default\": {\"any\": 1}}\r\n";
    assert_eq!(verdict(noted, "\"\""), "ok");
}

#[test]
fn patterns_mean_what_they_do_in_ecmascript() {
    let cases = [
        (r"^\d\w$", "1a", "١a"),
        (r"^a$", "a", "a\n"),
        (r"^.$", "😀", "\r"),
        (r"^\s$", "\u{feff}", "\u{85}"),
        (r"\bé|\bb", "aé", " é"),
        (r"^[a&&b[]$", "&", "c"),
        (r"^[+--]$", ",", "."),
        (r"^[+----A]$", ".", "B"),
        (r"^[\x30-\x39-a]$", "-", "A"),
        (r"^[.-\d]$", "-", "/"),
        (r"^[\w-.]$", "-", ","),
        (r"^[^]$|[]", "\n", "ab"),
        (r"^\<\/\cJ[\b]\u00e9$", "</\n\u{8}é", ""),
        (r"^\p{Lu}(?<rest>\P{Lu})$", "Éa", "ÉA"),
        (r"^(?!\.)(?!.*\.\.)[a-z.]+$", "a.b", "a..b"),
        (r"^(?=.*[)|])(?=a|b).{2}$", "b)", "c)"),
    ];
    for (pattern, good, bad) in cases {
        let schema = Schema::compile(&json!({ "pattern": pattern }).to_string()).unwrap();
        let matches = |text| schema.check(&json!(text).to_string()).is_ok();
        assert!(matches(good) && !matches(bad), "{pattern}");
    }
}

/// The files are what pydantic 2.14 (2020-12) and zod 4.6 (draft 7) wrote for the same model.
#[test]
fn schemas_from_pydantic_and_zod_are_enforced() {
    let cases = [
        (r#""note": null, "pet": {"kind": "dog", "name": "Rex"}, "point": [1, 2.5]"#, "ok"),
        (r#""note": "too long""#, "$.note must have at most 5 characters, not 8 (maxLength)"),
        (r#""note": 1"#, "$.note must be of type null or string, not number"),
        (r#""colour": "blue""#, r#"$.colour must be one of ["red", "green"] (enum)"#),
        (r#""pet": {"kind": "cat", "lives": 10}"#, "$.pet.lives must be at most 9 (maximum)"),
        (r#""pet": {"kind": "dog"}"#, r#"$.pet must have the property "name" (required)"#),
        (r#""pet": {"kind": "eel"}"#, r#"$.pet.kind must be one of ["cat", "dog"]"#),
        (r#""point": [1.5, 2]"#, "$.point[0] must be of type integer, not number"),
        (r#""counts": {"a": 0}"#, "$.counts.a must be more than 0 (exclusiveMinimum)"),
    ];
    for source in [include_str!("generated/pydantic.json"), include_str!("generated/zod.json")] {
        let schema = Schema::compile(source).unwrap();
        for (members, expected) in cases {
            let arguments =
                format!(r#"{{"id": "00000000-0000-0000-0000-000000000000", {members}}}"#);
            let found = schema.check(&arguments).map_or_else(|e| e.to_string(), |()| "ok".into());
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn schemas_from_schemars_are_enforced() {
    #[derive(schemars::JsonSchema, serde::Serialize)]
    #[serde(deny_unknown_fields)]
    struct Order {
        count: u8,
        #[serde(flatten)]
        delivery: Delivery,
        next: Option<Box<Order>>,
    }
    #[derive(schemars::JsonSchema, serde::Serialize)]
    #[serde(tag = "by")]
    enum Delivery {
        Post { street: String },
        Hand,
    }
    let next = Some(Box::new(Order { count: 2, delivery: Delivery::Hand, next: None }));
    let order = json!(Order { count: 1, delivery: Delivery::Post { street: "High".into() }, next });
    let schema = json!(schemars::schema_for!(Order)).to_string();
    let with = |key: &str, value| {
        let mut order = order.clone();
        order["next"][key] = value;
        verdict(&schema, &order.to_string())
    };
    assert_eq!(with("count", json!(255)), "ok");
    assert_eq!(with("count", json!(256)), "$.next.count must be at most 255 (maximum)");
    assert_eq!(with("street", json!("Low")), "$.next.street is not allowed here");
}
