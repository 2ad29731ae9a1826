//! What the gateway makes of a server's definitions: their drift, their headers, and what agents see.

use anchorite_mcp::{
    Drift, ParamHeaderError, ParamHeaders, Sighting, ToolResult, definition, shown,
};
use serde_json::{Value, json};

fn taking(schema: &str) -> String {
    definition(&format!(r#"{{"inputSchema":{schema}}}"#)).unwrap()
}

/// Each line has an old schema and a new one, with ` | ` between.
#[track_caller]
fn assert_drifts(expected: Drift, table: &str) {
    for line in table.trim().lines() {
        let (old, new) = line.split_once(" | ").unwrap();
        assert_eq!(Drift::between(&taking(old), &taking(new)), expected, "{line}");
        let [old, new] = [old, new].map(|it| taking(&format!(r#"{{"properties":{{"p":{it}}}}}"#)));
        if !line.contains("$ref") {
            assert_eq!(Drift::between(&old, &new), expected, "in a property: {line}");
        }
    }
}

#[test]
fn spelling_is_no_drift() {
    assert_drifts(
        Drift::None,
        r#"
        {"required":["a","b"]} | {"required":["b","a"],"$schema":"x"}
        {"enum":[1,"a"]} | {"enum":["a",1.0]}
        {"const":"a","type":"string"} | {"enum":["a"],"type":["string"]}
        {"maximum":100} | {"maximum":1e2,"required":[],"properties":null,"additionalProperties":true}
        {"type":["null","string"]} | {"type":"string","nullable":true}
        {"anyOf":[{"type":"null"},{"minimum":1}]} | {"anyOf":[{"minimum":1},{"type":"null"}]}
        "#,
    );
    let hinted = r#"{"annotations":{"idempotentHint":false},"description":"a\n"}"#;
    assert_eq!(Drift::between(r#"{"description":"a"}"#, hinted), Drift::None);
}

#[test]
fn a_change_that_every_pinned_call_survives_is_compatible() {
    assert_drifts(
        Drift::Compatible,
        r##"
        {"description":"a"} | {"description":"b","x-mcp-header":"P"}
        {"properties":{"a":{}},"required":["a"]} | {"properties":{"a":{},"b":{"type":"string"}}}
        {"properties":{"a":{}}} | {"properties":{"a":{}},"additionalProperties":false}
        {"enum":["a","c"]} | {"enum":["c","b","a"],"type":"string"}
        {"type":"integer","minimum":1,"maximum":5} | {"type":"number","minimum":0,"maximum":6}
        {"type":"string","pattern":"a"} | {"anyOf":[{"type":"string"},{"type":"null"}]}
        {"type":["string","null"]} | {"anyOf":[{"type":"string"},{"type":"null"}]}
        {"anyOf":[{"type":"string"},{"type":"null"}]} | {"type":["string","null"]}
        {"items":{"type":"string"}} | {"items":{"$ref":"#/$defs/s"},"$defs":{"s":{"type":"string"}}}
        {"items":{"$ref":"#"}} | {"items":{"$ref":"#"},"title":"tree"}
        "##,
    );
}

#[test]
fn a_change_that_could_refuse_or_misread_a_pinned_call_is_breaking() {
    assert_drifts(
        Drift::Breaking,
        r##"
        {"properties":{"dry_run":{}}} | {"properties":{"dryRun":{}}}
        {"properties":{"description":{}}} | {}
        {"properties":{"a":{}}} | {"properties":{"a":{}},"required":["a"]}
        {"type":"number"} | {"type":"integer"}
        {"type":["string","null"]} | {"anyOf":[{"type":"string"},{"type":"number"}]}
        {"enum":["a","b"]} | {"enum":["a","c"]}
        {"type":"string"} | {"type":"string","enum":["a"]}
        {"maximum":5} | {"maximum":4}
        {"minLength":1} | {"minLength":2}
        {"pattern":"a"} | {"pattern":"b"}
        {"items":{}} | {"items":{"type":"string"}}
        {"not":{"$ref":"#/$defs/s"},"$defs":{"s":{"enum":[1]}}} | {"not":{"$ref":"#/$defs/s"},"$defs":{"s":{}}}
        "##,
    );
    let reads = r#"{"annotations":{"readOnlyHint":true}}"#;
    assert_eq!(Drift::between(reads, "{}"), Drift::Breaking);
    assert_eq!(Drift::between(reads, &reads.replace("true", r#""no""#)), Drift::Breaking);
    assert_eq!(Drift::between("{}", reads), Drift::Compatible);
}

#[test]
fn following_a_reference_counts_towards_the_limit_on_a_comparison() {
    let drift = |notes: usize| {
        let mut step = Value::from_iter((0..notes).map(|n| (format!("n{n}"), 0)));
        step["$ref"] = "#/$defs/end".into();
        let mut any = vec![json!({ "$ref": "#/$defs/step" }); 100];
        any.push(json!({ "type": "string" }));
        let defs = json!({ "step": step, "end": false });
        let listed = json!({ "items": { "anyOf": any }, "$defs": defs }).to_string();
        Drift::between(&taking(r#"{"items":{"type":"string"}}"#), &taking(&listed))
    };
    assert_eq!((drift(1), drift(2000)), (Drift::Compatible, Drift::Breaking));
}

#[test]
fn however_many_copies_a_server_lists_only_one_is_compared_in_full() {
    let [pinned, first, second] = ["a", "b", "c"].map(|it| json!({ "title": it }).to_string());
    let mut sighting = Sighting::Absent;
    assert_eq!(sighting.note(&pinned, r#"{"title":"a "}"#), None);
    assert_eq!(sighting, Sighting::AsPinned);
    assert_eq!(sighting.note(&pinned, &first).as_ref(), Some(&first));
    assert_eq!([&first, &pinned].map(|copy| sighting.note(&pinned, copy)), [None, None]);
    let Sighting::Changed(digest) = sighting else { panic!("{sighting:?}") };
    assert_eq!([&second, &first].map(|copy| sighting.note(&pinned, copy)), [None, None]);
    assert_eq!(sighting, Sighting::Unusable(digest));
}

#[test]
fn marked_arguments_become_headers_that_cannot_be_broken_out_of() {
    let schema = r#"{"properties":{"in":{"properties":{"a":{"x-mcp-header":"My-A"}}}}}"#;
    let headers = ParamHeaders::of(&taking(schema)).unwrap();
    let sent = |json: &str| headers.for_call(&format!(r#" {{"a":0,"in":{{"\u0061":{json}}}}}"#));
    for (json, expected) in [
        (r#""us west""#, "us west"),
        (r#""a\r\nb""#, "=?base64?YQ0KYg==?="),
        (r#"" a""#, "=?base64?IGE=?="),
        (r#""é""#, "=?base64?w6k=?="),
        (r#""""#, "=?base64??="),
        (r#""=?base64?a?=""#, "=?base64?PT9iYXNlNjQ/YT89?="),
        ("false", "false"),
        ("4.2e1", "42"),
        ("18446744073709551615", "18446744073709551615"),
    ] {
        assert_eq!(sent(json), Ok(vec![("mcp-param-my-a", expected.into())]), "{json}");
    }
    for json in ["null", "[1]", "{}"] {
        assert_eq!(sent(json), Ok(Vec::new()), "{json}");
    }
    assert_eq!(sent(&json!("a".repeat(9000)).to_string()), Err(ParamHeaderError::TooLong));
    for marks in [["a", "A"], ["a", "b\r\nhost"], ["a", ""]] {
        let [a, b] = marks.map(|mark| json!({ "x-mcp-header": mark }));
        let schema = json!({ "properties": { "a": a, "b": b } }).to_string();
        assert!(ParamHeaders::of(&taking(&schema)).is_err(), "{marks:?}");
    }
}

#[test]
fn agents_are_shown_a_definition_that_a_strict_client_takes() {
    let listed = json!({
        "title": 1, "annotations": { "title": null }, "outputSchema": {}, "icons": "a".repeat(1 << 17),
        "inputSchema": { "required": null, "properties": { "x-mcp-header": { "x-mcp-header": "A" } } },
    });
    let schema = json!({ "type": "object", "properties": { "x-mcp-header": {} } });
    assert_eq!(
        Value::from(shown(&definition(&listed.to_string()).unwrap())),
        json!({ "annotations": {}, "inputSchema": schema })
    );
}

#[test]
fn a_servers_result_may_lack_content_but_not_be_a_request_for_input() {
    let read = |json| ToolResult::from_server(json).map(|result| result.to_json());
    let kept = r#"{"content":[],"structuredContent":{"n":1},"isError":false}"#;
    assert_eq!(read(r#"{"content":null,"structuredContent":{"n":1}}"#).as_deref(), Some(kept));
    assert_eq!(read(r#"{"resultType":"input_required"}"#), None);
}
