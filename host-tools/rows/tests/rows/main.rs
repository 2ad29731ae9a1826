//! Files as people save them give the same objects, or a message that names the line and the cause.

use std::path::Path;

use anchorite_rows::{Error, Rows, export};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

fn open(name: &str, bytes: impl AsRef<[u8]>) -> Result<Rows, Error> {
    Rows::new(Path::new(name), bytes.as_ref().into())
}

/// Each object as `KEY VALUE` on a line, or the error's message.
fn objects(name: &str, bytes: impl AsRef<[u8]>) -> String {
    let line = |(key, value)| format!("{key} {}\n", String::from_utf8(value).unwrap());
    match open(name, bytes).and_then(|rows| rows.into_objects(Some("id"))) {
        Ok(objects) => objects.into_iter().map(line).collect(),
        Err(error) => error.to_string(),
    }
}

#[track_caller]
fn assert_refused(name: &str, cases: &[(&str, &str)]) {
    for (text, part) in cases {
        let message = objects(name, text);
        assert!(message.starts_with(name) && message.contains(part), "{text:?}: {message}");
    }
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn every_way_of_saving_a_sheet_gives_the_same_objects() {
    let expected =
        "007 {\"id\":\"007\",\"note\":\"a,b;\\n\\\"c\\\"\"}\n8 {\"id\":\"8\",\"note\":\"\"}\n";
    let clean = "id#note\n007#\"a,b;\n\"\"c\"\"\"\n8#\n";
    for separator in [",", ";", "\t", "|"] {
        for text in [
            clean.into(),
            clean.trim_end().into(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            format!("sep=#\n{clean}"),
            format!("\u{feff}\"sep=#\"\r\n{clean}"),
            format!("\n#\n{}\n# \n", clean.replace("\n8", "\n#\n\n8")),
            "id#note##\n007#\"a,b;\n\"\"c\"\"\"##\n8###\n".into(),
            "#id#note\n#007#\"a,b;\n\"\"c\"\"\"\n#8#\n".into(),
            "\"id\"#\"note\"\n\"007\"#\"a,b;\n\"\"c\"\"\"\n\"8\"#\"\"\n".into(),
            "id # note\n007 #\"a,b;\n\"\"c\"\"\"\n 8 # \n".into(),
        ] {
            let text = text.replace('#', separator);
            assert_eq!(objects("a.csv", &text), expected, "{text:?}");
        }
    }
}

#[test]
fn the_rows_decide_between_separators_that_are_both_in_the_header() {
    let expected = "1 {\"ID\":\"1\",\"sum, net\":\"2,5\"}\n2 {\"ID\":\"2\",\"sum, net\":\"3\"}\n";
    assert_eq!(objects("a.csv", "ID;sum, net\n1;2,5\n2;3\n"), expected);
    assert_refused("a.csv", &[("id;sum, net\n1;2,5\n", "both ',' and ';'")]);
}

#[test]
fn a_row_named_total_is_data_unless_it_is_the_last_and_has_a_gap() {
    for text in ["id,a\ntotal,\n1,x\n", "id,a\n1,x\ntotal,y\n"] {
        assert_eq!(objects("a.csv", text).lines().count(), 2, "{text}");
    }
}

#[test]
fn a_fault_of_a_sheet_is_named_with_its_line() {
    assert_refused(
        "a.csv",
        &[
            ("", "line 1: no row names the columns"),
            ("id,a\n1,\"x\ny\"\n\n1,z\n", "line 5: its key \"1\" is also that of line 2"),
            ("sep=;\r\nid;a\r\n;x\r\n", "line 3: its key is empty"),
            ("id,a\n1\n", "line 2: it has 1 cells, and line 1 names 2"),
            ("id,a\n1,x,y\n", "line 2: cell 3 has a value"),
            ("id,a\n1,\"x\n2,y\n", "line 2: the quote that opens cell 2"),
            ("id,a\n1,\"x\n2,\"y\"\n", "line 2: the quote that opens cell 2"),
            ("id,a\n1, \"x\"\n", "line 2: cell 2 has a space before"),
            ("id,a,b\n1,x,2\nTotal,,2\n,,\n", "line 3: this last row looks like a total"),
            ("id,a,a\n", "two columns are named \"a\""),
            ("id,a\n1,x\nid,a\n", "line 3: it repeats the names"),
            ("key,a\n", "no column \"id\"; its columns are \"key\", \"a\""),
            ("Report,\nid,a\n1,x\n", "remove any title"),
            (&format!("id\n{}\n", "k".repeat(257)), "line 2: its key has 257 bytes"),
            (&format!("id,a\n1,{}\n", "v".repeat(2 << 20)), "line 2: its value has"),
            (
                &format!("id,a\n{}", ",x\n".repeat(25)),
                "line 21: its key is empty or missing\n  and 5 more",
            ),
        ],
    );
    let utf16 = Vec::from_iter("id,a\n1,x\n".encode_utf16().flat_map(u16::to_le_bytes));
    assert!(objects("a.csv", utf16).contains("if the file is UTF-16"));
    assert!(objects("a.csv", b"id,a\n1,caf\xe9\n").contains("line 2: this is not text in UTF-8"));
}

#[test]
fn json_keeps_its_numbers_and_the_order_of_its_members() {
    let row = r#"{"z":1.10,"id":12345678901234567890123,"a":[1e400,"\" \\"]}"#;
    let expected = format!("12345678901234567890123 {row}\n");
    let spaced = row.replace(',', " ,\r\n\t").replace(':', ": ");
    for text in [row.into(), format!("\u{feff}\n{spaced}\r\n\r\n"), format!("[\n{row}\n]")] {
        assert_eq!(objects("rows", &text), expected, "{text}");
    }
}

#[test]
fn a_json_value_that_would_be_rounded_comes_as_its_text() {
    let text = "{\"a\":1.10,\"b\":-7}\n\n{\"c\":[1, 2],\"a\":0.12345678901234567890,\"b\":18446744073709551616}\n\
                {\"a\":1e400,\"b\":1e-400,\"c\":true}";
    let rows = open("a.jsonl", text).unwrap();
    assert_eq!(rows.columns(), ["a", "b", "c"]);
    let rows = Value::from_iter(rows.map(Result::unwrap).map(|row| json!([row.line, row.values])));
    let expected = json!([
        [1, [1.1, -7, null]],
        [3, ["0.12345678901234567890", "18446744073709551616", "[1,2]"]],
        [4, ["1e400", "1e-400", true]],
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn a_fault_of_json_lines_is_named_with_its_line() {
    assert_refused(
        "a.jsonl",
        &[
            ("{\"id\":1}\n\n{\"id\":2,\n{\"id\":3}\n", "line 3: this is not a JSON object"),
            ("{\"id\":1}\n7\n", "line 2: this is not a JSON object"),
            ("{\"id\":1}\n{\"id\":\"1\"}\n", "line 2: its key \"1\" is also that of line 1"),
            ("{\"id\":1}\n{\"a\":1}\n", "line 2: its key is empty or missing"),
            ("{\"id\":[1]}\n", "neither a string nor a number"),
            ("{\"id\":1,\"id\":2}\n", "the member \"id\" twice"),
            (&export::line("k", b"v"), "is an export"),
        ],
    );
    let later = open("a.jsonl", r#"{"anchorite_data":2,"new":1}"#).unwrap().into_objects(None);
    assert!(later.unwrap_err().to_string().contains("needs a later release"));
}

#[test]
fn an_export_of_format_1_is_read() {
    let text = "{\"anchorite_data\":1,\"key\":\"a\",\"value\":{\"n\":1.0}}\n\
                {\"anchorite_data\":1,\"key\":\"b\",\"text\":\"x\\r\\n\"}\n\
                {\"anchorite_data\":1,\"key\":\"c\",\"hex\":\"ff00\"}\n";
    let objects = open("a", text).unwrap().into_objects(None).unwrap();
    assert_eq!(open("a.csv", text).unwrap().into_objects(None).unwrap(), objects);
    assert!(objects.iter().map(|(_, value)| value).eq([&b"{\"n\":1.0}"[..], b"x\r\n", b"\xff\0"]));
    assert_eq!(
        String::from_iter(objects.iter().map(|(key, value)| export::line(key, value))),
        text
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_export_gives_back_every_byte(
        objects in btree_map(
            "(?s).{1,8}",
            prop_oneof![vec(any::<u8>(), 0..8), r#"[\[\]{}"\\ 1:,\r\n]{0,6}"#.prop_map(String::into_bytes)],
            0..8,
        )
    ) {
        let text = String::from_iter(objects.iter().map(|(key, value)| export::line(key, value)));
        let read = open("a.jsonl", text).unwrap().into_objects(None).unwrap();
        prop_assert_eq!(read, Vec::from_iter(objects));
    }

    #[test]
    fn whatever_a_csv_writer_writes_is_read_back(
        rows in vec(vec("[a\",;|\t\né]{0,5}", 2), 0..6),
        separator in proptest::sample::select(&b",;\t|"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["id", "x", "y"]).unwrap();
        let rows = Vec::from_iter(rows.into_iter().map(|cells| [vec!["1".to_owned()], cells].concat()));
        rows.iter().for_each(|cells| writer.write_record(cells).unwrap());
        let read = open("a.csv", writer.into_inner().unwrap()).unwrap();
        prop_assert_eq!(Value::from_iter(read.map(|row| row.unwrap().values)), json!(rows));
    }

    #[test]
    fn no_text_makes_a_reader_panic(text in "(sep=)?[a1\",;\t\r\n é{}\\[\\]:]{0,24}") {
        for name in ["a.csv", "a.jsonl"] {
            let lines = text.lines().count() + text.matches('\r').count();
            let rows = open(name, &text).into_iter().flatten();
            prop_assert!(rows.flatten().all(|row| row.line <= lines as u64));
        }
    }
}
