//! What the engine lets through, how it writes values, and how much it reads.

use serde_json::{Value, json};

use crate::rig::{Collection, assert_has, build};

const SMALL: &str =
    "CREATE TABLE t (a INTEGER PRIMARY KEY, b); INSERT INTO t VALUES (1, 'x'), (2, 'y')";

#[test]
fn only_one_statement_that_reads_gets_through() {
    let shop = Collection::made_by(SMALL);
    for sql in [
        "DELETE FROM t",
        "UPDATE t SET b = 1 RETURNING a",
        "WITH x AS (SELECT 3) INSERT INTO t SELECT *, 0 FROM x RETURNING a",
        "DROP TABLE t",
        "CREATE TEMP TABLE u (a)",
        "ATTACH 'records' AS other",
        "VACUUM INTO 'copy'",
        "BEGIN",
        "PRAGMA writable_schema = ON",
        "PRAGMA hard_heap_limit = 100000000",
        "PRAGMA database_list",
    ] {
        assert_has(&shop.refusal(sql), "only a query that reads");
    }
    for sql in ["SELECT 1; SELECT 2", "SELECT 1; DELETE FROM t", "SELECT 1; nonsense"] {
        assert_has(&shop.refusal(sql), "one statement");
    }
    assert_has(&shop.refusal("SELECT 1\0; DELETE FROM t"), "NUL");
    assert_has(&shop.refusal("SELECT * FROM pragma_database_list"), "not authorized");
    assert_has(&shop.refusal("SELECT \"misspelt\" FROM t"), "no such column");
    assert_has(&shop.refusal("SELECT ?"), "takes 1 parameters, and 0");
    assert_has(&shop.refusal(" -- nothing"), "empty");

    assert_eq!(shop.rows("SELECT count(*) FROM t; -- the end"), json!([[2]]));
    assert_eq!(shop.rows("SELECT name FROM pragma_table_info('t')"), json!([["a"], ["b"]]));
    let bound = json!({ "sql": "SELECT ?, ?, ?", "parameters": ["'; --", 1.5, null] });
    assert_eq!(shop.ask(bound).result.unwrap()["rows"], json!([["'; --", 1.5, null]]));
}

#[test]
fn every_kind_of_value_comes_out_whole() {
    let shop = Collection::made_by(SMALL);
    for (sql, value) in [
        ("9007199254740991", json!(9_007_199_254_740_991_i64)),
        ("-9007199254740992", json!("-9007199254740992")),
        ("9223372036854775807", json!("9223372036854775807")),
        ("5.0", json!(5.0)),
        ("-1e999", json!("-Inf")),
        ("NULL", Value::Null),
        ("''", json!("")),
        ("x''", json!({ "hex": "" })),
        ("x'00ff'", json!({ "hex": "00ff" })),
        ("CAST(x'eda080' AS TEXT)", json!({ "hex": "eda080" })),
        ("'\"\\é😀' || char(0, 10, 31)", json!("\"\\é😀\0\n\u{1f}")),
        ("date('now')", json!("2023-11-14")),
    ] {
        assert_eq!(shop.rows(&format!("SELECT {sql}")), json!([[value]]), "{sql}");
    }
}

#[test]
fn a_result_says_when_it_was_cut() {
    let shop = Collection::made_by(SMALL);
    let ask = |sql, most| shop.ask(json!({ "sql": sql, "max_rows": most })).result.unwrap();
    assert_eq!(
        ask("SELECT a FROM t", 2),
        json!({ "columns": ["a"], "rows": [[1], [2]], "truncated": false })
    );
    for (cut, cause) in [
        (ask("SELECT a FROM t", 1), "limit of 1."),
        (ask("SELECT hex(zeroblob(150000)) FROM t", 9), "512 KiB"),
    ] {
        assert_eq!((cut["rows"].as_array().unwrap().len(), &cut["truncated"]), (1, &json!(true)));
        assert_has(cut["note"].as_str().unwrap(), cause);
    }
    let endless = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n";
    assert_eq!(shop.rows(endless).as_array().unwrap().len(), 200);
}

#[test]
fn each_call_has_its_own_random_numbers() {
    let shop = Collection::made_by(SMALL);
    let tools = build("-- name: dice\n-- Rolls.\nSELECT random()").unwrap();
    let [first, second] = [1, 2].map(|seed| shop.call(&tools[0], json!({}), seed).result.unwrap());
    assert_ne!(first, second);
}

#[test]
fn a_database_larger_than_the_tools_memory_takes_few_reads() {
    let shop = Collection::made_by(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, day, amount, memo);
         WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)
         INSERT INTO t SELECT i, i * 7919 % 365, i, zeroblob(2000) FROM n;
         CREATE INDEX by_day ON t (day)",
    );
    let bytes: usize = shop.0.values().map(Vec::len).sum();
    assert!(bytes > 80_000_000);
    let ask = |sql| shop.ask(json!({ "sql": sql }));

    let lookup = ask("SELECT amount FROM t WHERE id = 31234");
    assert_eq!(lookup.result.unwrap()["rows"], json!([[31234]]));
    assert!(lookup.reads <= 3 && lookup.bytes_read < 400_000);

    let month: i64 = (1..=40_000).filter(|i| (31..=59).contains(&(i * 7919 % 365))).sum();
    let scan = bytes / 1_600_000;
    for (sql, most) in [
        ("SELECT sum(amount) FROM t WHERE +day BETWEEN 31 AND 59", scan),
        // Through the index alone, this takes over a thousand.
        ("SELECT sum(amount) FROM t WHERE day BETWEEN 31 AND 59", 128 + 2 * scan),
    ] {
        let called = ask(sql);
        assert_eq!(called.result.unwrap()["rows"], json!([[month]]));
        assert!(called.reads <= most, "{sql}: {}", called.reads);
    }
}

#[test]
#[ignore = "slow"]
fn slow_the_default_limits_group_a_full_spreadsheet() {
    let shop = Collection::made_by(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, customer, day, amount);
         WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1048576)
         INSERT INTO t SELECT i, format('%06d', i * 7919 % 16384), '2025-01-01', 0.5 FROM n",
    );
    let sql = "SELECT customer, sum(amount) FROM t GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 1";
    assert_eq!(shop.rows(sql), json!([["000000", 32.0]]));
}

#[test]
fn views_and_full_text_search_work() {
    let shop = Collection::made_by(
        "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('red fox'), ('owl');
         CREATE VIEW foxes AS SELECT body FROM notes WHERE notes MATCH 'fox'",
    );
    assert_eq!(shop.rows("SELECT * FROM foxes"), json!([["red fox"]]));
}
