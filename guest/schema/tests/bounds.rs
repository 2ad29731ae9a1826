//! The largest and most awkward arguments, against the bounds on memory, work and messages.

use anchorite_schema::{MAX_DEPTH, MAX_VALUES, SCRATCH_BYTES, Schema};
use anchorite_wire::limits::PAYLOAD_BYTES;
use serde_json::{Value, json};

/// The verdict, having checked what it allocated and how long its message is.
#[track_caller]
fn verdict(schema: &Value, arguments: &str) -> String {
    let schema = Schema::compile(&schema.to_string()).unwrap();
    let mut verdict = String::from("ok");
    let heap = allocation_counter::measure(|| {
        if let Err(violation) = schema.check(arguments) {
            verdict = violation.to_string();
        }
    });
    assert!(heap.bytes_max <= SCRATCH_BYTES as u64, "{}", heap.bytes_max);
    assert!(verdict.len() < 1000 && !verdict.contains(char::is_control), "{verdict}");
    verdict
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

fn nested(depth: usize, inside: &str) -> String {
    "[".repeat(depth) + inside + &"]".repeat(depth)
}

#[test]
fn arguments_may_reach_each_limit_but_not_pass_it() {
    let any = json!(true);
    let string = |bytes: usize| format!("\"\\n{}\"", "x".repeat(bytes - 4));
    assert_eq!(verdict(&any, &string(PAYLOAD_BYTES)), "ok");
    assert!(verdict(&any, &string(PAYLOAD_BYTES + 1)).contains("limit of 2097152 bytes"));
    assert_eq!(verdict(&any, &nested(MAX_DEPTH, "")), "ok");
    for depth in [MAX_DEPTH + 1, PAYLOAD_BYTES / 2] {
        assert!(verdict(&any, &nested(depth, "")).ends_with("[0] is nested more than 64 deep"));
    }
    let zeros = |count| nested(1, &list(count, |_| "0".into()));
    assert_eq!(verdict(&any, &zeros(MAX_VALUES - 1)), "ok");
    assert_eq!(verdict(&any, &zeros(MAX_VALUES)), "$ has more than 262144 values and keys");
}

#[test]
fn the_widest_object_is_checked_within_the_scratch_space() {
    let members = list(MAX_VALUES / 2 - 1, |n| format!(r#""\n{n:x}":"\t""#));
    let schema =
        json!({"patternProperties": {"[0-7]$": true}, "unevaluatedProperties": {"const": "\t"}});
    assert_eq!(verdict(&schema, &format!("{{{members}}}")), "ok");
}

#[test]
fn unique_items_is_not_quadratic() {
    let items = list(100_000, |n| format!("[{}]", n * 7919 % 100_003));
    let schema = json!({"uniqueItems": true});
    assert_eq!(verdict(&schema, &format!("[{items}]")), "ok");
    assert!(verdict(&schema, &format!("[{items},[7919.0]]")).contains("as [100000] does"));
}

#[test]
fn a_pattern_does_not_backtrack() {
    let text = format!("\"{}!\"", "a".repeat(1 << 20));
    assert!(verdict(&json!({"pattern": "^(a+)+$"}), &text).contains("must match"));
}

#[test]
fn references_do_not_multiply_the_work() {
    let branch = |limit| json!({"items": {"$ref": "#"}, "not": {"maxItems": limit}});
    let recursive = json!({"anyOf": [branch(5), branch(6), branch(7), {"items": {"$ref": "#"}, "type": "array"}]});
    assert_eq!(verdict(&recursive, &nested(60, "")), "ok");

    let mut doubling = json!({"$ref": "#/$defs/0", "$defs": {"60": {"type": "null"}}});
    for level in 0..60 {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        doubling["$defs"][level.to_string()] = json!({"allOf": [next, next]});
    }
    assert_eq!(verdict(&doubling, "null"), "ok");
}

#[test]
fn work_past_the_budget_is_refused_even_under_not() {
    let dear = json!({"items": {"anyOf": [{"allOf": vec![json!({"minimum": 0}); 30]}]}});
    let arguments =
        format!("[{},\"{}\\n\"]", list(MAX_VALUES - 2, |_| "0".into()), "x".repeat(1_500_000));
    assert!(verdict(&json!({"not": dear}), &arguments).contains("takes too long to check"));
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let mut chain = json!({"$ref": "#/$defs/0", "$defs": {"5000": true}});
    for level in 0..5000 {
        chain["$defs"][level.to_string()] =
            json!({"anyOf": [{"$ref": format!("#/$defs/{}", level + 1)}]});
    }
    assert!(verdict(&chain, "1").contains("takes too long to check"));
}

#[test]
fn a_message_is_short_whatever_it_quotes() {
    let name = "é\u{1b}".repeat(2000);
    let mut arguments = json!("x");
    for _ in 0..50 {
        arguments = json!({ &name: arguments });
    }
    let schema = json!({"additionalProperties": {"$ref": "#"}, "if": {"type": "string"}, "then": {"const": name}});
    assert!(verdict(&schema, &arguments.to_string()).ends_with("... (const)"));
}
