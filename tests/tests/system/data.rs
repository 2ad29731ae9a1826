//! Importing, exporting, deleting and seeding data, in the booted guest.

use std::fmt::Write as _;
use std::fs;
use std::time::{Duration, Instant};

use anchorite_client::{ImportMode, Principal};
use anchorite_project::test_state::TestState;
use anchorite_tests::{Project, assert_has, compile_c};
use anchorite_wire::owner::Request;
use serde_json::json;

use crate::block_on;

fn declare(project: &Project, name: &str, more: &str) {
    project.append(
        "anchorite.toml",
        &format!("[collections.{name}]\nlabel = \"CONFIDENTIAL\"\n{more}"),
    );
}

fn get(project: &Project, collection: &str, key: &str) -> String {
    project.anchorite(&["data", "get", collection, key]).ok()
}

fn events(project: &Project, kind: &str) -> usize {
    project.log().iter().filter(|record| record["event"].get(kind).is_some()).count()
}

/// Imports this many customers and five transactions for each, and adds them up after a restart.
fn import_and_add_up(customers: u64) -> Duration {
    let project = Project::starter();
    declare(&project, "customers", "size_mib = 8");
    declare(&project, "transactions", "size_mib = 32");
    project.write("total.wasm", compile_c("tests/tools/total.c"));
    project
        .anchorite(&["tool", "add", "total", "total.wasm", "--allow", "fs.read=transactions"])
        .ok();
    let mut text = "id;name;city\r\n".to_owned();
    (0..customers).for_each(|id| write!(text, "{id:06};Customer {id};Zürich\r\n").unwrap());
    project.write("customers.csv", text);
    let (month, cents) = (|id: u64| 1 + id % 12, |id: u64| id * 7919 % 100_000);
    let all = 0..5 * customers;
    let mut text = "id,customer,cents\n".to_owned();
    for id in all.clone() {
        writeln!(text, "2027-{:02}/{id},{:06},{}", month(id), id / 5, cents(id)).unwrap();
    }
    project.write("transactions.csv", text);

    let booted = project.boot();
    let started = Instant::now();
    for (name, rows) in [("customers", customers), ("transactions", all.end)] {
        let import = ["data", "import", name, &format!("{name}.csv"), "--key-column", "id"];
        assert_eq!(project.json(&import)["rows"], rows);
    }
    let took = started.elapsed();
    booted.stop();

    let _booted = project.boot();
    let customer = r#"{"id":"000042","name":"Customer 42","city":"Zürich"}"#;
    assert_eq!(get(&project, "customers", "000042"), customer);
    for (from, before, months) in [("2027-03", "2027-04", 3..4), ("", "", 1..13)] {
        let within = all.clone().filter(|&id| months.contains(&month(id)));
        let expected = format!("{} {}", within.clone().count(), within.map(cents).sum::<u64>());
        let range = json!({ "collection": "transactions", "from": from, "before": before });
        assert_eq!(project.call("agent", "total", range).ok().trim(), expected);
    }
    assert!(project.log().len() < 50);
    took
}

#[test]
#[ignore = "slow"]
fn slow_a_hundred_and_twenty_thousand_rows_import_in_under_a_minute() {
    let took = import_and_add_up(20_000);
    println!("the imports took {took:.1?}");
    assert!(took < Duration::from_secs(60));
}

#[test]
fn rows_in_several_parts_survive_a_restart_and_one_call_reads_them_all() {
    import_and_add_up(2000);
}

#[test]
fn a_fault_stores_nothing_and_an_export_gives_back_every_byte() {
    let project = Project::starter();
    declare(&project, "people", "size_mib = 1");
    declare(&project, "copy", "");
    let _booted = project.boot();
    let import = |text: &str, more: &[&str]| {
        project.write("rows.csv", text);
        project.anchorite(&[&["data", "import", "people", "rows.csv"], more].concat())
    };
    let by_id = ["--key-column", "id"];
    import("id,name\n1,a\n", &[]).fails(2, &["\"id\", \"name\"", "--key-column"]);
    import("id,name\n1,a\n,b\n1,c\n", &by_id).fails(2, &["line 3: its key is empty", "line 4"]);
    let many = String::from_iter((0..9000).map(|id| format!("{id}\n")));
    import(&format!("id\n{many}"), &by_id).fails(1, &["size_mib = 2"]);
    import("id\n", &["--key-column", "id", "--replace"]).fails(2, &["has no rows"]);
    assert_eq!(project.anchorite(&["data", "export", "people"]).ok(), "");

    import("id,name\n0,a\n", &by_id).ok();
    import("id,name\n1,a\n2,b\n", &["--key-column", "id", "--replace"]).ok();
    project.write("binary", b"\xff\0\r\n");
    project.anchorite(&["data", "put", "people", "binary", "--file", "binary"]).ok();
    assert_eq!(project.json(&["data", "export", "people", "--out", "all.jsonl"])["rows"], 3);
    assert_eq!(project.json(&["data", "import", "copy", "all.jsonl"])["rows"], 3);
    assert_eq!(project.anchorite(&["data", "export", "copy"]).ok(), project.read("all.jsonl"));
    assert_eq!(project.json(&["data", "get", "copy", "binary"])["value_hex"], "ff000d0a");

    assert_eq!(project.json(&["data", "delete", "copy", "1"])["deleted"], 1);
    project.anchorite(&["data", "delete", "copy", "1"]).fails(1, &["has no key", "undo history"]);
    assert_eq!(project.json(&["data", "delete", "copy", "--all"])["deleted"], 2);
    let header = r#"{"format":"sqlite","version":1,"bytes":9}"#;
    project.anchorite(&["data", "put", "people", "sqlite", header]).ok();
    assert_eq!(project.json(&["data", "export", "people", "--out", "all.jsonl"])["rows"], 4);
    // One more is the seed of the starter project.
    assert_eq!(events(&project, "import"), 3 + 1);
}

#[test]
fn an_export_of_several_pages_is_of_one_moment_though_writes_go_on() {
    let project = Project::starter();
    declare(&project, "busy", "");
    let booted = project.boot();
    let endpoint = project.endpoint(&booted);
    let connect = async || {
        let key = TestState::of(&project.root).owner_key().unwrap();
        Principal::connect(&endpoint, key).await.unwrap()
    };
    block_on(async {
        let (mut reader, mut writer) = (connect().await, connect().await);
        // These put "a" and "z" on different pages.
        let filling = ["m", "n"].map(|key| (key.into(), vec![0; 1_100_000]));
        writer.import("busy", filling, ImportMode::Merge, |_, _| ()).await.unwrap();
        let both = |turn: u32| ["a", "z"].map(|key| (key.into(), turn.to_le_bytes().into()));
        writer.import("busy", both(0), ImportMode::Merge, |_, _| ()).await.unwrap();
        // At any moment "a" is equal to "z" or one ahead, while an export reads "z" later than "a".
        let write = async {
            for (key, value) in (1..).flat_map(both) {
                let put = Request::Put { collection: "busy".into(), key, value: Vec::into(value) };
                writer.ask(&put).await.unwrap();
            }
        };
        let read = async {
            let mut turn = 0;
            while turn < 6 {
                let objects = reader.export("busy").await.unwrap().objects;
                let [a, z] =
                    ["a", "z"].map(|key| u32::from_le_bytes(objects[key][..].try_into().unwrap()));
                assert!(objects.len() == 4 && (a == z || a == z + 1), "{a} {z}");
                turn = a;
            }
        };
        tokio::select! { () = write => (), () = read => () }
    });
}

#[test]
fn seeds_are_folders_or_rows_and_the_next_boot_goes_on_after_a_faulty_one() {
    let project = Project::starter();
    fs::create_dir_all(project.root.join("data/files/2027/.hidden")).unwrap();
    project.write("data/files/2027/.hidden/k", "left out");
    project.write("data/files/2027/k", "nested");
    project.write("data/files/list.csv", "id\n1\n");
    project.write("data/people.csv", "id;name\n01;a\n01;b\n");
    declare(&project, "files", "seed = \"data/files\"");
    declare(&project, "people", "seed = { file = \"data/people.csv\", key_column = \"id\" }");
    let database = "seed = { tables.t = { file = \"data/files/list.csv\" } }";
    let folder = "seed = \"data/files/2027\"";
    declare(&project, "books", database);
    declare(&project, "papers", folder);
    project.anchorite(&["run", "--port", "0"]).fails(2, &["cannot seed people", "line 3"]);

    // As if these two had been filled by imports, and each then got a seed of the other kind.
    for (name, old, new) in [("books", database, folder), ("papers", folder, database)] {
        fs::remove_file(TestState::of(&project.root).path("seeded").join(name)).unwrap();
        let heading = format!("{name}]\nlabel = \"CONFIDENTIAL\"\n");
        project.edit("anchorite.toml", &format!("{heading}{old}"), &format!("{heading}{new}"));
    }

    project.edit("data/people.csv", "01;b", "02;b");
    project.write("data/files/2027/k", "changed");
    let _booted = project.boot();
    assert_eq!(project.json(&["data", "list", "files"])["keys"], json!(["2027/k", "list.csv"]));
    assert_eq!(get(&project, "files", "2027/k"), "nested");
    assert_eq!(get(&project, "files", "list.csv"), "id\n1\n");
    assert_eq!(get(&project, "people", "02"), r#"{"id":"02","name":"b"}"#);
    assert_eq!(project.json(&["data", "list", "papers"])["keys"], json!(["k"]));
    let books = project.json(&["data", "list", "books"]);
    assert_eq!(books["keys"], json!(["sqlite", "sqlite/00000000"]));
}

#[test]
fn what_is_said_of_a_seeds_columns_is_in_a_seeds_terms() {
    let project = Project::starter();
    let seed = "{ tables.t = { file = \"t.csv\" } }";
    project.edit("anchorite.toml", "\"data/records\"", seed);
    project.write("t.csv", "due day;fee\n01/02/2026;1,50\n01/03/2026;open\n01/04/2026;open\n");
    let read = || project.anchorite(&["tool", "try", "read_record", r#"{"id": "1"}"#]);
    let said = read().fails(2, &["types = { \"due day\" = \"TYPE\" }", "day-first"]).err;
    assert!(!said.contains("--type"), "{said}");

    project.edit("anchorite.toml", "csv\" }", "csv\", types = { \"due day\" = \"day-first\" } }");
    assert_has(&read().err, &["the column \"fee\" of t is TEXT", "would misread"]);
    project.edit("anchorite.toml", "day-first", "date");
    read().fails(2, &["\"due day\"", "the types are"]);
}
