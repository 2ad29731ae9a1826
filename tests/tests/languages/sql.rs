//! SQL in the booted guest, through the commands that a user types. Python's SQLite is the reference.

use std::fmt::Write as _;
use std::process::Command;
use std::time::{Duration, Instant};

use anchorite_tests::{Project, Ran, guide};
use serde_json::{Value, json};

const QUERIES: &str = "
-- name: customer
-- Looks up one customer.
-- param id text
SELECT * FROM customers WHERE id = :id;

-- name: month
-- Sums a month.
-- param month text
SELECT count(*), round(sum(amount), 2) FROM transactions WHERE day LIKE :month || '%';
";

/// Runs a query on the database that Python makes of the same CSV files, and on the export.
const REFERENCE: &str = r#"
import csv, json, sqlite3, sys
own = sqlite3.connect(":memory:")
own.execute("CREATE TABLE customers (id TEXT PRIMARY KEY, name TEXT, card INTEGER)")
own.execute("CREATE TABLE transactions (id INTEGER PRIMARY KEY, customer TEXT, day TEXT, amount REAL, memo TEXT)")
for table in ("customers", "transactions"):
    names, *rows = csv.reader(open(table + ".csv", encoding="utf-8"))
    own.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(names))})", rows)
exported = sqlite3.connect("shop.sqlite")
assert exported.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
for table in ("customers", "transactions"):
    everything = f"SELECT * FROM {table} ORDER BY id"
    assert own.execute(everything).fetchall() == exported.execute(everything).fetchall()
print(json.dumps([own.execute(sql).fetchall() for sql in sys.argv[1:]]))
"#;

#[test]
fn the_guide_prints_what_it_shows() {
    // The first `tool add` compiles the engine, and has something to say of that.
    shop(8);
    guide::type_page("docs/guides/sql.md");
}

#[test]
fn an_agent_gets_native_sqlites_answers_from_120_000_rows() {
    let project = shop(32);
    write_rows(&project, 20_000, 100_000, 0);
    project.write("ask.sql", QUERIES);
    project.anchorite(&["tool", "add", "ask", "ask.sql", "--allow", "fs.read=shop"]).ok();
    let _booted = project.boot();

    let started = Instant::now();
    assert_eq!(import(&project, "customers", &[]).json()["rows"], 20_000);
    assert_eq!(import(&project, "transactions", &["--index", "day"]).json()["rows"], 100_000);
    println!("the import took {:?}", started.elapsed());
    assert!(started.elapsed() < Duration::from_secs(60), "{:?}", started.elapsed());

    import(&project, "customers", &[]).fails(2, &["already a table", "--replace"]);
    project
        .anchorite(&["data", "put", "shop", "sqlite/0", "v"])
        .fails(2, &["holds a SQL database"]);
    project.write("due.csv", "id,due day\n1,01/02/2026\n");
    import(&project, "due", &[]).fails(2, &["--type 'due day=TYPE'", "day-first"]);
    let no_table = ["data", "import", "shop", "customers.csv", "--key-column", "id", "--replace"];
    project.anchorite(&no_table).fails(2, &["holds a SQL database", "--table"]);
    let mixing = ["data", "import", "records", "customers.csv", "--table", "t", "--replace"];
    project.anchorite(&mixing).fails(2, &["plain object"]);

    let quarter = "SELECT t.id, name, day, amount FROM transactions t JOIN customers c ON c.id = customer \
         WHERE day BETWEEN '2025-04-01' AND '2025-06-30' AND memo LIKE '%refund%' AND amount > 4000 \
         ORDER BY t.id";
    let answers = [
        rows(&project, "ask_customer", json!({ "id": "012345" })),
        rows(&project, "shop_query", json!({ "sql": quarter, "max_rows": 5000 })),
        rows(&project, "ask_month", json!({ "month": "2025-03" })),
    ];
    assert!(answers.iter().all(|rows| rows[0].is_array()), "{answers:?}");

    project.anchorite(&["data", "export", "shop", "--out", "shop.sqlite"]).ok();
    let mut python = Command::new("python3");
    python.current_dir(&project.root).args(["-c", REFERENCE]).args([
        "SELECT * FROM customers WHERE id = '012345'",
        quarter,
        "SELECT count(*), round(sum(amount), 2) FROM transactions WHERE day LIKE '2025-03%'",
    ]);
    assert_eq!(json!(answers), serde_json::from_str::<Value>(&Ran::of(python, b"").ok()).unwrap());

    let log = project.log();
    for (tool, most) in [("ask_customer", 3), ("shop_query", 12), ("ask_month", 8)] {
        assert!((1..=most).contains(&reads(&log, tool)), "{tool}: {}", reads(&log, tool));
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_database_of_200_mb_serves_under_default_limits() {
    let project = shop(256);
    write_rows(&project, 20_000, 500_000, 360);
    project.write("ask.sql", QUERIES);
    project.anchorite(&["tool", "add", "ask", "ask.sql", "--allow", "fs.read=shop"]).ok();
    let _booted = project.boot();
    import(&project, "customers", &[]).ok();
    import(&project, "transactions", &["--index", "day"]).ok();

    assert_eq!(rows(&project, "ask_customer", json!({ "id": "012345" }))[0][0], "012345");
    let scanned = rows(&project, "ask_month", json!({ "month": "2025-03" }));
    let sql = "SELECT count(*), round(sum(amount), 2) FROM transactions \
               WHERE day BETWEEN '2025-03-01' AND '2025-03-31'";
    assert_eq!(rows(&project, "shop_query", json!({ "sql": sql })), scanned);
    let log = project.log();
    for (tool, most) in [("ask_customer", 4), ("ask_month", 150), ("shop_query", 400)] {
        assert!((1..=most).contains(&reads(&log, tool)), "{tool}: {}", reads(&log, tool));
    }
}

/// A project with the collection `shop` and the ready tools for it.
fn shop(size_mib: u32) -> Project {
    let project = Project::starter();
    let collection = format!("[collections.shop]\nlabel = \"CONFIDENTIAL\"\nsize_mib = {size_mib}");
    project.append("anchorite.toml", &collection);
    project.anchorite(&["tool", "new", "shop", "--language", "sql"]).ok();
    let add = ["tool", "add", "shop", "tools/shop/tools.sql", "--allow", "fs.read=shop"];
    project.anchorite(&add).ok();
    project
}

/// The transactions are in no order of date or customer, and each memo has `padding` more bytes.
fn write_rows(project: &Project, customers: u32, transactions: u32, padding: usize) {
    let mut random = fastrand::Rng::with_seed(18);
    let mut text = String::from("id,name,card\n");
    for id in 1..=customers {
        writeln!(text, "{id:06},\"Müller, {}\",{}", random.u32(..), random.u64(..1 << 52)).unwrap();
    }
    project.write("customers.csv", &text);

    let padding = "x".repeat(padding);
    text = String::from("id,customer,day,amount,memo\n");
    for id in 1..=transactions {
        let customer = random.u32(1..=customers);
        let day = format!("2025-{:02}-{:02}", random.u8(1..=12), random.u8(1..=28));
        let amount = format!("{}.{:02}", random.i32(-500..5000), random.u8(..100));
        let memo = random.choice(["card payment", "refund of an order", "transfer"]).unwrap();
        writeln!(text, "{id},{customer:06},{day},{amount},{memo}{padding}").unwrap();
    }
    project.write("transactions.csv", &text);
}

fn import(project: &Project, table: &str, options: &[&str]) -> Ran {
    let file = format!("{table}.csv");
    let usual = ["data", "import", "shop", &file, "--table", table, "--key-column", "id", "--json"];
    project.anchorite(&[&usual, options].concat())
}

fn rows(project: &Project, tool: &str, arguments: Value) -> Value {
    let started = Instant::now();
    let result: Value =
        serde_json::from_str(&project.call("default", tool, arguments).ok()).unwrap();
    println!("{tool} took {:?}", started.elapsed());
    assert_eq!(result["truncated"], false);
    result["rows"].clone()
}

fn reads(log: &[Value], tool: &str) -> usize {
    log.iter().filter(|record| record["event"]["effect"]["tool"] == tool).count()
}
