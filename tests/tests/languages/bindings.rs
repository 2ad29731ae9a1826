//! Tools read their cell's bindings: in the booted guest, in `tool try`, and in a manifest's cases.

use std::net::TcpListener;

use anchorite_project::tools::parse_manifest;
use anchorite_tests::{Project, assert_has};
use serde_json::json;

const PYTHON: &str = r#"
from anchorite import binding, store, tool

@tool
def account() -> str:
    """Reads the account of the cell's customer."""
    customer = binding("customer")
    if customer is None:
        return "nobody"
    return f"{binding('email')}: {store.get('accounts', customer)!r}"
"#;

const TYPESCRIPT: &str = r#"
import { binding, tool } from "anchorite";

export const whose = tool({
  description: "Names the cell's customer.",
  input: { type: "object", properties: { topic: { type: "string" } } },
  run: () => binding("customer") ?? "nobody",
});
"#;

const SQL: &str = "
-- name: orders
-- Lists the orders of the cell's customer.
-- param customer integer from $customer
SELECT item FROM orders WHERE customer = :customer;
";

const COLLECTIONS: &str = r#"
[collections.accounts]
label = "CONFIDENTIAL"
per = "customer"
seed = "data/accounts"

[collections.shop]
label = "CONFIDENTIAL"
seed.tables.orders.file = "orders.csv"
"#;

const CASE: &str = r#"
[[cases]]
name = "names the customer"
arguments = "{}"
bindings = { customer = "007" }
result = "007"
"#;

/// The starter project, with the collections and the tool `whose`.
fn desk() -> Project {
    let project = Project::starter();
    std::fs::create_dir(project.root.join("data/accounts")).unwrap();
    project.write("data/accounts/4711", "gold");
    project.write("data/accounts/42", "silver");
    project.write("orders.csv", "customer,item\n4711,kettle\n42,lamp\n");
    project.append("anchorite.toml", COLLECTIONS);
    project.write("whose.ts", TYPESCRIPT);
    project.anchorite(&["tool", "add", "whose", "whose.ts"]).ok();
    project
}

fn sign_as_tested(project: &Project) {
    project.append("tools/whose.toml", CASE);
    project.anchorite(&["tool", "sign", "whose", "--level", "tested"]).ok();
}

#[test]
fn each_cell_gets_its_own_answers_in_python_typescript_and_sql() {
    let project = desk();
    // The guest runs the case as it boots.
    sign_as_tested(&project);
    project.write("account.py", PYTHON);
    project
        .anchorite(&["tool", "add", "account", "account.py", "--allow", "fs.read=accounts"])
        .ok();
    project.write("orders.sql", SQL);
    project.anchorite(&["tool", "add", "orders", "orders.sql", "--allow", "fs.read=shop"]).ok();
    let _booted = project.boot();

    let call = |cell, tool| project.call(cell, tool, json!({}));
    for (id, account, item) in [("4711", "gold", "kettle"), ("42", "silver", "lamp")] {
        let (customer, email) = (format!("customer={id}"), format!("email={id}@example.com"));
        project.anchorite(&["cell", "new", id, "--bind", &customer, "--bind", &email]).ok();
        assert_eq!(call(id, "account").ok(), format!("{id}@example.com: b'{account}'\n"));
        assert_eq!(call(id, "whose").ok(), format!("{id}\n"));
        assert_eq!(call(id, "orders").json()["rows"], json!([[item]]));
    }
    project.call("4711", "orders", json!({ "customer": 42 })).fails(1, &["do not fit the schema"]);

    project.anchorite(&["cell", "new", "unbound"]).ok();
    assert_eq!(call("unbound", "account").ok(), "nobody\n");
    assert_eq!(call("unbound", "whose").ok(), "nobody\n");
    call("unbound", "orders").fails(1, &["needs a cell with the binding customer"]);
}

#[test]
fn a_case_gives_bindings_and_the_signature_covers_them() {
    let project = desk();
    sign_as_tested(&project);
    project.edit("tools/whose.toml", r#"customer = "007""#, r#"customer = "7""#);
    project.anchorite(&["tool", "test", "whose"]).fails(1, &["0 of 1 cases passed"]);
    project.anchorite(&["tool", "check", "whose"]).fails(1, &["manifest has changed"]);
    project.edit("tools/whose.toml", "{ customer", "{ Customer");
    project.anchorite(&["tool", "test", "whose"]).fails(2, &["bindings of its case", "Customer"]);
}

/// Releases whose cases had no bindings signed these digests.
#[test]
fn a_manifest_whose_cases_have_no_bindings_keeps_its_digest() {
    let text = r#"
        version = 1
        abi = 1
        description = "Echoes."
        schema = '{"type": "object"}'
        cases = [{ name = "a", arguments = "{}", result = "b", effects = [{ op = "get", target = "c" }] }]
    "#;
    for (more, digest) in [
        ("", "0eb0881db47fb48b03bac5f071f92481ea5afa66a8fba964bd0edf44be2dd80a"),
        ("whole_result = true", "128e0e40b07fa71182a6fd282ecec1a6160c48ca0ac79626cc7e70c6cb9dad3b"),
    ] {
        let manifest = parse_manifest("echo", &format!("{text}{more}")).unwrap();
        assert_eq!(manifest.digest().to_string(), digest);
    }
}

#[test]
fn a_tried_call_is_bound_to_one_subject_or_may_read_all() {
    let project = desk();
    let whose = |more: &[&str]| project.anchorite(&[&["tool", "try", "whose"], more].concat());
    assert_eq!(whose(&["--bind", "customer=007"]).ok(), "007\n");
    assert_eq!(whose(&[]).ok(), "nobody\n");
    whose(&["--bind", "customer"]).fails(2, &["NAME=VALUE"]);
    whose(&["--bind", "a=1", "--bind", "a=2"]).fails(2, &["bound twice"]);

    project.add_puppet(&["fs.read=accounts"]);
    let script = json!({ "script": "get accounts 42" }).to_string();
    let read =
        |more: &[&str]| project.anchorite(&[&["tool", "try", "puppet", &script], more].concat());
    assert_has(&read(&["--bind", "customer=42"]).ok(), &["silver"]);
    read(&["--bind", "customer=4711"]).fails(1, &["customer:4711"]);
    assert_has(&read(&[]).ok(), &["silver"]);
}

/// It could otherwise send them to a destination that may not learn them.
#[test]
fn a_call_that_writes_down_from_fixed_lists_gets_no_bindings() {
    let (project, server) = (desk(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    project.append(
        "anchorite.toml",
        &format!(
            "[destinations.help]\ncapability = \"net.egress\"\nurl = \"https://localhost:{port}\"\n\
             accepts = \"PUBLIC\"\nreturns = \"PUBLIC\""
        ),
    );
    let add = ["tool", "add", "whose", "whose.ts", "--replace", "--allow", "net.egress=help"];
    project.anchorite(&add).ok();
    sign_as_tested(&project);
    let lists = "[declassify.whose]\narguments = { topic = [\"refunds\"] }\ncalls = 1";
    project.append("anchorite.toml", lists);
    let _booted = project.boot();
    project.anchorite(&["cell", "new", "job", "--bind", "customer=4711"]).ok();
    for (topic, expected) in [("refunds", "nobody\n"), ("other", "4711\n")] {
        let arguments = json!({ "topic": topic });
        let tried = ["tool", "try", "whose", &arguments.to_string(), "--bind", "customer=4711"];
        assert_eq!(project.anchorite(&tried).ok(), expected);
        assert_eq!(project.call("job", "whose", arguments).ok(), expected);
    }
}
