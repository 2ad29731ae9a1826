//! Schemas that come from a server: keywords that cannot be enforced, and integers of 64 bits.

use anchorite_schema::Schema;

/// Each line is a schema, arguments that fit it and arguments that do not, with ` | ` between.
#[track_caller]
fn assert_tells_apart(table: &str) {
    for line in table.trim().lines() {
        let [schema, good, bad] = *Vec::from_iter(line.split(" | ")) else { panic!("{line}") };
        let schema = Schema::compile_leniently(schema).unwrap().0.with_wide_integers();
        assert_eq!(schema.check(good), Ok(()), "{line}");
        assert!(schema.check(bad).is_err(), "{line}");
    }
}

#[test]
fn a_keyword_that_is_skipped_leaves_the_others_enforced() {
    assert_tells_apart(
        r##"
        {"type":"string","enum":["a"],"nullable":true} | null | "b"
        {"type":"string","nullable":false} | "a" | null
        {"type":"string","optional":true,"$schema":"http://json-schema.org/draft-04/schema#"} | "a" | 1
        {"pattern":"a(?=b)","maxLength":1} | "c" | "ab"
        {"minimum":1,"exclusiveMinimum":true} | 2 | 0
        {"properties":{"a":{"type":"str","required":true},"b":{"type":"null"}}} | {"a":1} | {"b":1}
        {"properties":null,"required":null,"items":null,"type":"object"} | {} | []
        {"items":{"$ref":"other.json"},"maxItems":1} | [1] | [1,2]
        {"$ref":"#","type":"string"} | "a" | 1
        {"not":{"type":"string","note":1}} | 1 | "a"
        "##,
    );
    let (_, skipped) = Schema::compile_leniently(r#"{"items":{"odd":1,"nullable":true}}"#).unwrap();
    assert_eq!(Vec::from_iter(skipped.iter().map(|it| &it.path)), ["$.items.odd"]);
}

#[test]
fn a_keyword_that_is_skipped_refuses_nothing_that_it_would_have_allowed() {
    assert_tells_apart(
        r#"
        {"type":"array","not":{"items":{"pattern":"(a)\\1"}}} | ["b"] | 1
        {"oneOf":[{"type":"string","pattern":"(a)\\1"},{"const":"b"}]} | "b" | 1
        {"type":"string","if":{"pattern":"(a)\\1"},"then":false} | "b" | 1
        {"contains":{"pattern":"(a)\\1"},"maxContains":1} | ["aa","b"] | []
        {"type":"object","patternProperties":{"(a)\\1":{}},"additionalProperties":false} | {"aa":1} | 1
        "#,
    );
}

#[test]
fn integers_of_64_bits_are_compared_exactly() {
    assert_tells_apart(
        r#"
        {"type":"integer"} | 18446744073709551615 | 18446744073709551616
        {"type":"integer"} | -9223372036854775808 | -9223372036854775809
        {"const":9007199254740993} | 9007199254740993 | 9007199254740992
        {"const":1152921504606846976} | 1152921504606846976 | 1.152921504606847e18
        {"enum":[1152921504606846977,1152921504606846979]} | 1152921504606846979 | 1152921504606846978
        {"maximum":9223372036854775807} | 9223372036854775807 | 9223372036854775808
        {"exclusiveMinimum":-9007199254740993} | -9007199254740992 | -9007199254740993
        {"multipleOf":10} | 1152921504606846980 | 1152921504606846976
        {"uniqueItems":true} | [9007199254740992,9007199254740993] | [9007199254740993,9007199254740993]
        "#,
    );
    let schema = Schema::compile(r#"{"maximum":9007199254740993}"#).unwrap().with_wide_integers();
    let refusal = schema.check("9007199254740994").unwrap_err().to_string();
    assert_eq!(refusal, "$ must be at most 9007199254740993 (maximum)");
}
