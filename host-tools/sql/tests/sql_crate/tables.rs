//! The types that columns get, and what an import refuses.

use std::fs;

use anchorite_sql::table::{Table, Type};
use anchorite_sql::{Database, layout};
use serde_json::json;

use crate::rig::{Collection, assert_has, open};

#[test]
fn a_column_gets_the_type_that_keeps_its_values() {
    for (cells, stored) in [
        ("1|-20||N/A", "1|-20|NULL|NULL"),
        ("007|12", "'007'|'12'"),
        ("+4930123|+3312", "'+4930123'|'+3312'"),
        ("9007199254740993|1", "9007199254740993|1"),
        ("12345678901234567890|1", "'12345678901234567890'|'1'"),
        ("12E3|7", "'12E3'|'7'"),
        ("1012.3|1e3", "1012.3|1000.0"),
        ("12|14|12b", "'12'|'14'|'12b'"),
        ("NA|US| x ", "'NA'|'US'|' x '"),
        ("12.50|3|-0.1|1.5e-07", "12.5|3.0|-0.1|1.5e-07"),
        ("1.234,56|7|1.000", "1234.56|7.0|1000.0"),
        ("$1,234.56|($5.00)|-$2|1,00,000", "1234.56|-5.0|-2.0|100000.0"),
        ("1\u{a0}234,5 €|12,25-|\u{2212}3", "1234.5|-12.25|-3.0"),
        (" $1,234.50 | $(5.00)| $ (6.00)| $-   | $ - ", "1234.5|-5.0|-6.0|0.0|0.0"),
        (" -   € | -   € |(5,25) €", "0.0|0.0|-5.25"),
        ("1 234,50 zł|7 zł", "1234.5|7.0"),
        ("12,50 kr.|kr. 3", "12.5|3.0"),
        ("12 CHF|CHF 1'200", "12|1200"),
        ("1,5 kg|12kg|N/A|-0,25 kg", "1.5|12.0|NULL|-0.25"),
        ("12 m²|1 200 m²", "12|1200"),
        ("MXN 1,200.50|MXN -3", "1200.5|-3.0"),
        ("-฿12.50|(฿3.00)", "-12.5|-3.0"),
        ("12 Main St|14 Main St", "'12 Main St'|'14 Main St'"),
        ("12b|14b", "'12b'|'14b'"),
        ("007 kg|012 kg", "'007 kg'|'012 kg'"),
        ("E11.9|E10.1", "'E11.9'|'E10.1'"),
        ("INV 123|INV 124", "'INV 123'|'INV 124'"),
        ("1,234,567|1,000", "1234567|1000"),
        ("7%|12.5 %|0", "7.0|12.5|0.0"),
        ("1.2.10|1.3.11", "'1.2.10'|'1.3.11'"),
        ("10.0.0.1|192.168.1.1", "'10.0.0.1'|'192.168.1.1'"),
        ("2024-02-29|2024-01-05T10:00:00Z", "'2024-02-29'|'2024-01-05T10:00:00Z'"),
        ("2024-01-05T10:00:00|2024-01-05 9:00", "'2024-01-05 10:00:00'|'2024-01-05 09:00:00'"),
        ("01/02/2024|13/02/2024|2024-03-01", "'2024-02-01'|'2024-02-13'|'2024-03-01'"),
        ("1/2/2024 12:07 AM|2/13/2024 5:07:09 pm", "'2024-01-02 00:07:00'|'2024-02-13 17:07:09'"),
        ("1.2.2024|5-Jan-2024|March 3, 2024", "'2024-02-01'|'2024-01-05'|'2024-03-03'"),
    ] {
        assert_eq!(column(cells, None).as_deref(), Ok(stored), "{cells}");
    }
}

#[test]
fn a_column_that_would_take_a_guess_is_refused_until_it_has_a_type() {
    use Type::{DayFirst, DecimalComma, DecimalPoint, MonthFirst, Text};
    for (cells, message, told, stored) in [
        ("5|1,234", "\"1,234\" on line 3, where the mark", DecimalPoint, "5|1234"),
        ("1.234", "where the mark", DecimalComma, "1234"),
        ("01/02/2024", "the day or the month", MonthFirst, "'2024-01-02'"),
        ("01.02.2024|01.13.2024", "is not a date", MonthFirst, "'2024-01-02'|'2024-01-13'"),
        ("31/01/24|31/01/70", "no century", DayFirst, "'2024-01-31'|'1970-01-31'"),
        ("1.234,56|1,234.56", "on line 3 is not written as", Text, "'1.234,56'|'1,234.56'"),
        ("1.5|2.5|soon", "\"soon\" on line 4", Text, "'1.5'|'2.5'|'soon'"),
        ("13/01/2024|01/13/2024", "on line 3 is not a date", Text, "'13/01/2024'|'01/13/2024'"),
        ("2023-02-28|2023-02-29", "on line 3 is not a date", Text, "'2023-02-28'|'2023-02-29'"),
        ("$5|€5", "more than one unit", DecimalPoint, "5|5"),
        ("1,500 kg|2 kg", "where the mark", DecimalComma, "1.5|2.0"),
        ("1,5 kg|500 g", "\"500 g\" on line 3 is not written as", Text, "'1,5 kg'|'500 g'"),
        ("1.5k|2.5k|300", "\"300\" on line 4 is not written as", Text, "'1.5k'|'2.5k'|'300'"),
        ("7%|0.5", "more than one unit", Text, "'7%'|'0.5'"),
        ("1.1|1.10", "zeros may matter", DecimalPoint, "1.1|1.1"),
        ("0.50000000000000000001", "more digits", DecimalPoint, "0.5"),
    ] {
        let error = column(cells, None).expect_err(cells);
        assert_has(&error, message);
        assert_eq!(column(cells, Some(told)).as_deref(), Ok(stored), "{cells}");
    }
    assert_has(&column("1|soon", Some(DecimalPoint)).unwrap_err(), "\"soon\" on line 3 is not of");
    assert_has(&column("1 kg|5 g", Some(DecimalPoint)).unwrap_err(), "on line 2 is not of");
    assert_eq!(column("R12.50|R3", Some(DecimalPoint)).as_deref(), Ok("12.5|3.0"));
}

#[test]
fn the_schema_says_why_a_column_with_numbers_is_text() {
    let misread = "sum and comparisons would misread amounts such as that on line";
    for (cells, definition) in [
        ("1,5 kg|2 kg", "REAL -- in kg; read with a decimal comma".into()),
        ("open|1.234,50|open", format!("TEXT -- not numbers, because of line 2; {misread} 3")),
        ("$5|open|open", format!("TEXT -- not numbers, because of line 3; {misread} 2")),
        ("1,5 kg|open|open", format!("TEXT -- not numbers, because of line 3; {misread} 2")),
        ("2 kg|500 g", format!("TEXT -- not numbers, because of line 3; {misread} 2")),
        ("MXN 500|MXN 20", format!("TEXT -- not numbers, because of line 2; {misread} 2")),
        ("R12.50|R3", format!("TEXT -- not numbers, because of line 2; {misread} 2")),
        ("SKU-1|SKU-2", "TEXT".into()),
        ("5|open|open", "TEXT -- not numbers, because of line 3".into()),
        ("1,5 k\ng|2,5 k\ng", "TEXT".into()),
        ("A1|Room 12|v1.2", "TEXT".into()),
    ] {
        let text = String::from_iter(cells.split('|').map(|cell| format!("x;\"{cell}\"\n")));
        let text = format!("b;c\n{text}");
        let made = add(Database::empty().unwrap(), "t.csv", &text, Table::default(), false);
        let schema: String = open(&made.unwrap().into_bytes().unwrap())
            .query_row("SELECT sql FROM sqlite_schema", [], |row| row.get(0))
            .unwrap();
        assert_has(&schema, &format!("\"c\" {definition}\n"));
    }
}

#[test]
fn the_rest_of_a_file_settles_a_column() {
    let text = "a;b;c;d\n1.234;0,5;01/02/2024;01/31/2024\n";
    let shop = stored(add(Database::empty().unwrap(), "t.csv", text, Table::default(), false));
    assert_eq!(shop.rows("SELECT * FROM t"), json!([[1234, 0.5, "2024-01-02", "2024-01-31"]]));

    for table in [
        Table { key_column: Some("item".into()), ..Table::default() },
        Table { types: vec![("item".into(), Type::Text)], ..Table::default() },
    ] {
        let added = add(Database::empty().unwrap(), "t.csv", "item;n\n1.2;1.000\n", table, false);
        assert_has(&added.err().unwrap(), "where the mark");
    }
}

#[test]
fn amounts_and_doubles_come_back_as_they_were_written() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut text = String::from("money;double\n");
    let mut expected = Vec::new();
    for _ in 0..200 {
        let (thousands, units, cents) = (random.u32(1..1000), random.u32(..1000), random.u8(..100));
        let double = (random.f64() - 0.5) * 10_f64.powi(random.i32(-300..300));
        text += &format!("{thousands}.{units:03},{cents:02} €;{double:e}\n");
        expected.push([format!("{thousands}{units:03}.{cents:02}").parse().unwrap(), double]);
    }
    let shop = stored(add(Database::empty().unwrap(), "t.csv", &text, Table::default(), false));
    assert_eq!(shop.rows("SELECT * FROM t"), json!(expected));
}

#[test]
fn json_keeps_its_own_types() {
    let text = r#"{"id": "12", "n": 1.234, "ok": true, "tags": ["a"], "s": "", "price": "9.50"}
                  {"id": "13", "n": 1e21, "ok": false, "big": 18446744073709551615}"#;
    let shop = stored(add(Database::empty().unwrap(), "t.jsonl", text, Table::default(), false));
    let rows = json!([
        ["12", 1.234, 1, "a", "", 9.5, null],
        ["13", 1e21, 0, null, null, null, "18446744073709551615"],
    ]);
    assert_eq!(shop.rows("SELECT id, n, ok, tags ->> 0, s, price, big FROM t"), rows);
}

#[test]
fn a_table_is_replaced_only_when_that_is_asked_and_others_stay() {
    let odd =
        Table { name: "a \"b\"; --".into(), indexes: vec!["x,\"y".into()], ..Table::default() };
    let two = || {
        let first = add(Database::empty().unwrap(), "t.csv", "a\n1\n", Table::default(), false);
        add(first.unwrap(), "u.csv", "\"x,\"\"y\",z\n2,3\n", odd.clone(), false).unwrap()
    };
    let upper = || Table { name: "T".into(), ..Table::default() };
    assert_has(&add(two(), "t.csv", "a\n5\n", upper(), false).err().unwrap(), "already a table");
    assert_has(&add(two(), "t.csv", "a\n", upper(), true).err().unwrap(), "no rows");
    let shop = stored(add(two(), "t.csv", "a\n5\n", upper(), true));
    assert_eq!(shop.rows(r#"SELECT * FROM t, "a ""b""; --""#), json!([[5, 2, 3]]));

    let notes = Collection::made_by("CREATE VIRTUAL TABLE notes USING fts5(body)");
    let notes = Database::from_bytes(&layout::join(notes.0).unwrap().unwrap()).unwrap();
    let inner = Table { name: "notes_content".into(), ..Table::default() };
    assert_has(&add(notes, "t.csv", "a\n5\n", inner, false).err().unwrap(), "already exists");
}

#[test]
fn a_key_must_be_there_and_unique() {
    for (text, key, message) in [
        ("id,a\n1,x\n1,y\n", "id", "line 3 has the same \"id\""),
        ("id,a\n1,x\n,y\n", "ID", "line 3 has no value"),
        ("id,a\n1,x\n", "nr", "there is no column \"nr\""),
    ] {
        let table = Table { key_column: Some(key.into()), ..Table::default() };
        let error = add(Database::empty().unwrap(), "t.csv", text, table, false).err().unwrap();
        assert_has(&error, message);
    }
}

/// Imports one column whose cells are between bars, and gives them back as SQL literals.
fn column(cells: &str, told: Option<Type>) -> Result<String, String> {
    let text = String::from_iter(cells.split('|').map(|cell| format!("x;\"{cell}\"\n")));
    let table =
        Table { types: Vec::from_iter(told.map(|it| ("c".into(), it))), ..Table::default() };
    let database = add(Database::empty().unwrap(), "t.csv", &format!("b;c\n{text}"), table, false)?;
    let sql = "SELECT group_concat(quote(c), '|') FROM t";
    Ok(open(&database.into_bytes().unwrap()).query_row(sql, [], |row| row.get(0)).unwrap())
}

/// The table is named `t` unless it has a name.
fn add(
    mut database: Database,
    file: &str,
    text: &str,
    mut table: Table,
    replace: bool,
) -> Result<Database, String> {
    let folder = tempfile::tempdir().unwrap();
    table.file = folder.path().join(file);
    fs::write(&table.file, text).unwrap();
    if table.name.is_empty() {
        table.name = "t".into();
    }
    database.add_table(&table, replace).map_err(|error| error.to_string())?;
    Ok(database)
}

#[track_caller]
fn stored(database: Result<Database, String>) -> Collection {
    Collection(layout::split(&database.unwrap().into_bytes().unwrap()).collect())
}
