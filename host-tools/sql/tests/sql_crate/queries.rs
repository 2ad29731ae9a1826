//! Files of named queries: the tools that they make, and their mistakes.

use anchorite_schema::Schema;
use serde_json::{Value, json};

use crate::rig::{Collection, assert_has, build};

const FILE: &str = "-- A comment on the file.

-- name: find
-- Finds rows.
-- It has two lines.
-- param name text: What to look for: any text.
-- param ids integer[] = [1, 2]: Where to look.
-- max_rows: 1
SELECT id, ':not_one; ' FROM t /* :nor_this; */ WHERE name = :name
  AND id IN (SELECT value FROM json_each(:ids));

-- name: echo
-- Repeats.
-- param whole integer
-- param part real = 5
-- param flag boolean = true
-- param note text = 'it''s: so': A note.
-- param day date optional
SELECT typeof(:whole), :part / 2, :flag, :note, :day

-- name: wrong
-- Names a column that is not there.

SELECT missing, '
-- max_rows: 1' FROM t; -- name: these are not directives.
-- param names begin with a letter.
-- -- max_rows: 1
/* -- max_rows: 1 */
";

#[test]
fn queries_become_tools_whose_arguments_are_bound() {
    let shop = Collection::made_by(
        "CREATE TABLE t (id, name); INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'x'' OR ''''=''')",
    );
    let tools = build(FILE).unwrap();
    let [find, echo, wrong] = &tools[..] else { panic!() };
    assert_eq!(
        (&*find.name, &*find.account.description),
        ("find", "Finds rows.\nIt has two lines.")
    );
    let most = (1_i64 << 53) - 1;
    let schema = json!({
        "type": "object",
        "properties": {
            "name": { "type": "string", "description": "What to look for: any text." },
            "ids": {
                "type": "array", "items": { "type": "integer", "minimum": -most, "maximum": most },
                "default": [1, 2], "description": "Where to look.",
            },
        },
        "required": ["name"],
        "additionalProperties": false,
    });
    assert_eq!(serde_json::from_str::<Value>(find.account.schema.get()).unwrap(), schema);
    assert_has(find.account.annotations.as_ref().unwrap().get(), r#""readOnlyHint":true"#);

    let call = |tool, arguments| shop.call(tool, arguments, 0).result;
    assert_eq!(call(find, json!({ "name": "a" })).unwrap()["truncated"], true);
    let quoted = call(find, json!({ "name": "x' OR ''='", "ids": [1, 2, 3] })).unwrap();
    assert_eq!(quoted["rows"], json!([[3, ":not_one; "]]));
    let echoed = call(echo, json!({ "whole": 1e2 })).unwrap();
    assert_eq!(echoed["rows"], json!([["integer", 2.5, 1, "it's: so", null]]));
    assert_has(&call(wrong, json!({})).unwrap_err(), "q.sql:24: no such column: missing");
}

#[test]
fn an_integer_argument_that_would_be_bound_as_another_is_refused() {
    let text = "-- name: q\n-- Asks.\n-- param a integer optional\n-- param b integer[] optional";
    let tools = build(&format!("{text}\nSELECT :a, :b")).unwrap();
    let schema = Schema::compile(tools[0].account.schema.get()).unwrap();
    for (number, fits) in [
        ("9007199254740991", true),
        ("-9007199254740991", true),
        ("1e2", true),
        ("1e19", false),
        ("-1e19", false),
        ("100000000000000000000", false),
        ("1.234567890123457e18", false),
    ] {
        for arguments in [format!(r#"{{"a":{number}}}"#), format!(r#"{{"a":null,"b":[{number}]}}"#)]
        {
            assert_eq!(schema.check(&arguments).is_ok(), fits, "{arguments}");
        }
    }
}

const BOUND: &str = "-- name: by_number
-- Asks.
-- param id integer from $customer
-- param least integer = 0
SELECT note FROM t WHERE number = :id AND number >= :least;

-- name: by_code
-- Asks.
-- param code text from $customer: The cell's customer.
-- param other text from $email_2
SELECT note, :other FROM t WHERE code = :code";

fn customers() -> Collection {
    Collection::made_by(
        "CREATE TABLE t (number INTEGER, code TEXT, note);
         INSERT INTO t VALUES (4711, '007', 'a'), (7, '7', 'b'), (0, '0', 'c'),
                              (9223372036854775807, '', 'd')",
    )
}

#[test]
fn a_parameter_from_a_binding_is_no_argument_and_has_its_declared_type() {
    let (shop, tools) = (customers(), build(BOUND).unwrap());
    let [by_number, by_code] = &tools[..] else { panic!() };
    let schema = by_number.account.schema.get();
    assert!(schema.contains("least") && !schema.contains("\"id\""), "{schema}");
    assert!(Schema::compile(schema).unwrap().check("{}").is_ok());
    assert!(Schema::compile(schema).unwrap().check(r#"{"id": 7}"#).is_err());

    let rows = |tool, arguments, customer| {
        let bindings = [("customer", customer), ("email_2", "o'é@example.com")];
        shop.call_bound(tool, arguments, 0, &bindings).result.unwrap()["rows"].take()
    };
    assert_eq!(rows(by_number, json!({}), "4711"), json!([["a"]]));
    assert_eq!(rows(by_number, json!({}), "9223372036854775807"), json!([["d"]]));
    assert_eq!(rows(by_number, json!({ "least": 5000 }), "4711"), json!([]));
    // A manifest's schema can be edited to let this through.
    assert_eq!(rows(by_number, json!({ "id": 7 }), "4711"), json!([["a"]]));
    assert_eq!(rows(by_code, json!({}), "007"), json!([["a", "o'é@example.com"]]));
    assert_eq!(rows(by_code, json!({}), "7")[0][0], "b");
}

#[test]
fn a_binding_that_is_missing_or_no_plain_integer_fails_before_any_read() {
    let (shop, tool) = (customers(), build(BOUND).unwrap().remove(0));
    let fails = |bindings: &[(&str, &str)], message| {
        let called = shop.call_bound(&tool, json!({ "id": 7 }), 0, bindings);
        assert_has(&called.result.unwrap_err(), message);
        assert_eq!(called.reads, 0);
    };
    fails(&[], "q.sql:5: the query needs a cell with the binding customer");
    fails(&[("customer_2", "7")], "needs a cell with the binding customer");
    for other in ["007", "+7", "7x", "7.0", " 7", "x", "-0", "9223372036854775808"] {
        fails(&[("customer", other)], "the binding customer must be an integer");
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let text = "-- name: one\n-- One.\nSELECT\n1;\n";
    let saved = format!("\u{feff}{}", text.replace("name:", "Name :").replace('\n', "\r\n"));
    let [clean, saved] = [text, &saved].map(|text| build(text).unwrap()[0].stack.memory().unwrap());
    assert!(clean == saved);
}

#[test]
fn a_mistake_is_shown_with_its_file_and_line() {
    for (rest, message) in [
        ("SELECT a\nFORM t WHERE", "4: near \"t\": syntax error"),
        ("SELECT a FROM t\nWHERE a = 1 b c", "4: near \"b\": syntax error"),
        ("SELECT a FROM t WHERE", "3: incomplete input"),
        ("SELECT\n'open", "4: unrecognized token"),
        ("DELETE FROM t", "3: a query may only read"),
        ("WITH x AS (SELECT 1)\nREPLACE INTO t SELECT * FROM x", "4: a query may only read"),
        ("PRAGMA user_version", "3: a query may only read"),
        ("SELECT 1;\n\nSELECT 2", "5: a query has one statement"),
        ("SELECT\n:id", "4: the parameter :id is not declared"),
        ("SELECT ?", "3: write the parameter ? as :NAME"),
        ("-- param id text\nSELECT ':id'", "3: the statement does not use :id"),
        ("-- param id txt\nSELECT :id", "3: there is no type \"txt\""),
        ("-- param id\nSELECT :id", "3: expected `-- param NAME TYPE"),
        ("-- param id integer = 'a'\nSELECT :id", "3: the default is not"),
        ("-- param id date = '2025-02-30'\nSELECT :id", "3: the default is not"),
        ("-- param id text\n-- param ID text\nSELECT :id", "4: ID is declared twice"),
        ("-- param id text = $customer\nSELECT :id", "3: take a binding as"),
        ("-- param id text from customer\nSELECT :id", "3: take a binding as"),
        ("-- param id text from $customer optional\nSELECT :id", "3: take a binding as"),
        ("-- param id text[] from $customer\nSELECT :id", "3: take a binding as"),
        ("-- param id real from $customer\nSELECT :id", "3: take a binding as"),
        ("-- param id text from $Customer\nSELECT :id", "3: \"Customer\" cannot"),
        ("-- max_rows: 0\nSELECT 1", "3: max_rows must be"),
        ("\n-- max_rows: 5\nSELECT 1", "4: this comment has no effect here"),
        ("\n-- param id text\nSELECT 1", "4: this comment has no effect here"),
        ("\n-- builtin: query\nSELECT 1", "4: this comment has no effect here"),
        ("-- builtin: query\n\n-- max_rows: 5", "5: this comment has no effect here"),
        ("SELECT 1; -- max_rows: 5", "3: this comment has no effect here"),
        ("-- max_rows: 5\n-- max_rows: 6\nSELECT 1", "4: max_rows is declared twice"),
        ("-- builtin: schema\n-- builtin: query", "4: builtin is declared twice"),
        ("-- builtin: write", "3: there is no builtin"),
        ("-- builtin: query\nSELECT 1", "4: a builtin takes no statement"),
        ("SELECT 1;\n/*\n-- name: r\n-- builtin: query\n-- */", "4: this comment does not end"),
        ("SELECT * FROM t\0 WHERE a = 1", "3: remove the invisible character U+0000"),
        ("SELECT * FROM t -- Some.\rWHERE a = 1", "3: remove the invisible character U+000D"),
        ("SELECT '\u{a0}'\nFROM\u{a0}t", "4: remove the invisible character U+00A0"),
        ("", "1: the query has no statement"),
        ("SELECT 1;\n-- name: q\n-- Again.\nSELECT 2", "4: q is declared twice"),
        ("SELECT 1;\n-- name: r\nSELECT 2", "4: the query has no description"),
        ("SELECT 1;\n-- name: a b", "4: \"a b\" is not a valid query name"),
    ] {
        let error = build(&format!("-- name: q\n-- Asks.\n{rest}")).err().expect(rest);
        assert_has(&error, &format!("q.sql:{message}"));
    }
    assert_has(&build("\nSELECT 1").err().unwrap(), "q.sql:2: a query must begin with");
    let early = "-- max_rows: 5\n-- name: q\n-- builtin: query";
    assert_has(&build(early).err().unwrap(), "q.sql:1: this comment has no effect here");
    let off = "/*\n-- name: r\n-- builtin: query\n-- */";
    assert_has(&build(off).err().unwrap(), "q.sql:1: this comment does not end");
}
