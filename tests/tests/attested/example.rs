//! `examples/private-agent`, made and used as its README says, with a model that follows a script.

use std::process::Command;
use std::{env, fs};

use anchorite_tests::https::Authority;
use anchorite_tests::provider::{Layout, Makers, Provider};
use anchorite_tests::{Project, Ran, anchorite, assert_has, repository};
use serde_json::{Value, json};

const QUESTION: &str = r#"{"question": "When does the lease of the warehouse end?"}"#;

#[test]
#[ignore = "slow"]
fn slow_the_private_agent_gives_out_only_its_answer() {
    let (makers, authority) = (Makers::generate(), Authority::default());
    let provider = Provider::start(&makers, &authority, Layout::Tinfoil, think);
    let project = Project::starter();
    fs::remove_dir_all(&project.root).unwrap();
    let mut make = Command::new(repository().join("examples/private-agent/make.sh"));
    let path = format!("{}:{}", anchorite().parent().unwrap().display(), env::var("PATH").unwrap());
    make.arg(&project.root).args(["tinfoil", &provider.url(), "a/model"]).env("PATH", path);
    Ran::of(make, b"").ok();

    let project = makers.serve(project);
    project.write("ca.pem", authority.pem());
    project.edit("anchorite.toml", "attested = ", "ca = 'ca.pem'\nattested = ");
    let roots = makers.roots(&project, Layout::Tinfoil);
    project.anchorite(&[&["attest", "pin", "private"], &roots[..]].concat()).ok();
    Ran::of(project.command(&["secret", "set", "model-key", "--test"]), b"the-providers-key").ok();
    let booted = project.boot();
    project.anchorite(&["cell", "new", "reader", "--tokens", "100000"]).ok();

    let ask = || project.anchorite(&["call", "ask", QUESTION, "--cell", "reader", "--json"]);
    let asked = ask();
    assert_has(&asked.out, &["On 31 March 2031."]);
    let prompts = provider.prompts();
    assert_eq!(prompts.len(), 4);
    assert_has(prompts[3].text(), &["there is no such tool", "lease-harbour", "18,400"]);
    assert!(!format!("{asked:?}").contains("18,400"));
    let story = project.anchorite(&["audit", "show", "--cell", "reader"]).ok();
    assert_eq!(story.matches("covers the request to private").count(), 4, "{story}");
    assert_has(&story, &["lease-harbour"]);

    // The image has no other tool that could read a record for the cell.
    let policy = anchorite_project::Project::load(&project.root).unwrap().policy().unwrap();
    assert_eq!(Vec::from_iter(policy.tools.iter().map(|tool| &*tool.manifest.name)), ["ask"]);
    let read = ["call", "records_read", r#"{"key": "lease-harbour"}"#, "--cell", "reader"];
    assert_has(&project.anchorite(&read).err, &["has no tool"]);

    booted.stop();
    project.edit("attested/private.json", "6060", "6061");
    let _booted = project.boot();
    assert_has(&format!("{:?}", ask()), &["nothing was sent", "is not a pinned one"]);
    assert!(provider.prompts().is_empty());
}

/// Asks for a tool that is not offered, searches, reads what it has found, and answers from that.
fn think(request: &Value) -> Value {
    let messages = request["messages"].as_array().unwrap();
    let last = messages.last().unwrap()["content"].as_str().unwrap();
    let call = |name, arguments: Value| {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        let call = json!({ "id": "1", "type": "function", "function": function });
        json!({ "role": "assistant", "content": null, "tool_calls": [call] })
    };
    match messages.iter().filter(|message| message["role"] == "tool").count() {
        0 => call("send_mail", json!({})),
        1 => call("records_search", json!({ "word": "Warehouse" })),
        2 => {
            call("records_read", json!({ "key": serde_json::from_str::<Value>(last).unwrap()[0] }))
        }
        _ => {
            let (_, date) = last.split_once("It ends on ").unwrap();
            json!({ "role": "assistant", "content": format!("On {}.", date.split('.').next().unwrap()) })
        }
    }
}
