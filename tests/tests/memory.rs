//! The starter project in a VM of 128 MiB.

use anchorite_audit::record::End;
use anchorite_client::{Agent, CellFile, Principal};
use anchorite_project::test_state::TestState;
use anchorite_tests::tee::{Deployment, Launched};
use anchorite_tests::{Booted, Project, Ran, assert_has, eventually};
use anchorite_wire::fixed::hash;
use anchorite_wire::keys::Secret;
use anchorite_wire::limits::PAYLOAD_BYTES;
use anchorite_wire::owner::{Reply, Request, Terms};
use anchorite_wire::policy::Tee;
use anchorite_wire::virtual_key::VirtualKey;
use futures_util::future::join_all;
use serde_json::{Value, json};

const MIB: u32 = 128;
/// The longest text that fits in `{"text":""}`.
const LONGEST: usize = PAYLOAD_BYTES - 11;

#[tokio::test]
async fn the_largest_payloads_snapshots_exports_and_a_restart_fit_in_128_mib() {
    let project = Project::starter();
    set_memory(&project, MIB);
    let booted = project.boot();
    let agents = join_all(["a", "b", "c"].map(|name| agent(project.new_cell(name)))).await;
    let mut owner = owner(&project, &booted).await;
    let mut cells = agents.len();
    let full = loop {
        let secret = hash(&[&cells.to_be_bytes()]);
        let terms = Terms { name: format!("idle{cells}"), ..Terms::default() };
        match owner
            .new_cell(
                terms,
                Default::default(),
                &VirtualKey { id: secret.id(), secret: Secret(secret) },
            )
            .await
        {
            Ok(_) => cells += 1,
            Err(refusal) => break refusal.to_string(),
        }
    };
    assert!((512..4096).contains(&cells), "{cells}");
    assert_has(&full, &[&format!("no room for more than these {cells} cells")]);
    let tools = Some((0..40_000).map(|n| format!("{n:x}")).collect());
    let (terms, secret) = (Terms { tools, ..Terms::default() }, hash(&[]));
    let many = owner
        .new_cell(
            terms,
            Default::default(),
            &VirtualKey { id: secret.id(), secret: Secret(secret) },
        )
        .await;
    assert_has(&many.unwrap_err().to_string(), &["may have 131072 bytes"]);

    // Its JSON form is six times as long.
    let record = "\u{1}".repeat(PAYLOAD_BYTES);
    put(&mut owner, "large", &record).await;
    let plain = "x".repeat(LONGEST);
    let mixed = "\"é\\\n\u{8}\u{c}\r\t\u{1f}🦀\u{7f}".repeat(40_000);
    let mut work = vec![
        (0, "post_note", json!({ "text": plain }), None),
        (1, "read_record", json!({ "id": "large" }), Some(&*record)),
        (2, "read_record", json!({ "id": "large" }), Some(&*record)),
        (0, "echo", json!({ "text": plain }), Some(&*plain)),
        (1, "echo", json!({ "text": plain }), Some(&*plain)),
        (2, "echo", json!({ "text": mixed }), Some(&*mixed)),
    ];
    work.extend((0..30).map(|n| (n % 3, "echo", json!({ "text": "small" }), Some("small"))));
    let calls = work.iter().map(async |(agent, tool, arguments, result)| {
        let text = call(&agents[*agent], tool, &arguments.to_string()).await;
        assert!(result.is_none_or(|result| result == text), "{tool}");
    });
    let writes = async {
        for _ in 0..3 {
            put(&mut owner, "large", &record).await;
        }
    };
    let export = project.command(&["audit", "export"]);
    let export = tokio::task::spawn_blocking(|| Ran::of(export, b"").ok());
    tokio::join!(join_all(calls), writes, export).2.unwrap();
    let stored = || project.json(&["instance", "list", "--test"])["instances"][0].take();
    eventually("the broker has a snapshot", || stored()["snapshot"].as_u64());
    booted.stop();

    let _booted = project.boot();
    assert_eq!(project.json(&["cell", "list"])["cells"].as_array().unwrap().len(), cells);
    assert!(project.anchorite(&["data", "get", "records", "large"]).ok() == record);
    let started = |record: &Value| record["event"]["call"]["call"].as_u64() > Some(0);
    assert_eq!(project.log().into_iter().filter(started).count(), work.len());
}

/// With `ANCHORITE_FULL`, the state is more than the small VM can even read.
#[tokio::test]
async fn a_vm_that_is_too_small_names_a_size_with_which_it_serves_and_loses_nothing() {
    let values = if std::env::var_os("ANCHORITE_FULL").is_some() { 44 } else { 12 };
    let (project, value) = (Project::starter(), "x".repeat(PAYLOAD_BYTES));
    let enough = |cause: &str| {
        set_memory(&project, MIB);
        let said = project.anchorite(&["run", "--port", "0"]).fails(1, &[cause]).err;
        let more = said.split(" MiB more memory").next().unwrap().rsplit(' ').next().unwrap();
        set_memory(&project, MIB + more.parse::<u32>().unwrap());
        project.boot()
    };
    project.edit("anchorite.toml", "size_mib = 4", "size_mib = 100");
    let booted = enough("this image needs");
    let stored = project.json(&["instance", "list", "--test"]);
    assert_eq!(stored["instances"][0]["epoch"], 1, "the refused boot fenced nothing: {stored}");
    let mut owner = owner(&project, &booted).await;
    for key in 1..=values {
        put(&mut owner, &format!("k{key}"), &value).await;
    }
    booted.stop();

    project.edit("anchorite.toml", "size_mib = 100", "size_mib = 4");
    let _booted = enough("with its stored state");
    assert_eq!(project.anchorite(&["data", "list", "records"]).ok().lines().count(), values + 1);
    assert!(project.anchorite(&["data", "get", "records", &format!("k{values}")]).ok() == value);
}

#[tokio::test]
async fn the_starter_serves_in_128_mib_on_the_snp_model() {
    serves_on(Tee::Snp).await;
}

#[tokio::test]
async fn the_starter_serves_in_128_mib_on_the_tdx_model() {
    serves_on(Tee::Tdx).await;
}

async fn serves_on(tee: Tee) {
    let deployment = Deployment::starter(tee);
    let mut launch = deployment.launch_command(&[]);
    launch.args(["--memory", &MIB.to_string()]);
    let vm = Launched::of(launch);
    let cell = deployment.host.project.read(&deployment.new_cell(&vm, "agent"));
    let (agent, text) = (agent(CellFile::parse(&cell).unwrap()).await, "x".repeat(LONGEST));
    let arguments = json!({ "text": text }).to_string();
    assert!(call(&agent, "echo", &arguments).await == text);
    call(&agent, "post_note", &arguments).await;
    assert_has(&deployment.anchorite(&vm, &["audit", "export"]).ok(), &["post_note"]);
}

fn set_memory(project: &Project, mib: u32) {
    let text = project.read("anchorite.toml");
    let rest = text.lines().filter(|line| !line.starts_with("memory_mib"));
    let rest = Vec::from_iter(rest).join("\n");
    project.write("anchorite.toml", format!("memory_mib = {mib}\n{rest}"));
}

async fn agent(cell: CellFile) -> Agent {
    Agent::connect(cell.endpoint, cell.key).await.unwrap()
}

async fn owner(project: &Project, booted: &Booted) -> Principal {
    let key = TestState::of(&project.root).owner_key().unwrap();
    Principal::connect(&project.endpoint(booted), key).await.unwrap()
}

async fn put(owner: &mut Principal, key: &str, value: &str) {
    let (collection, key, value) = ("records".into(), key.into(), Vec::from(value).into());
    assert!(matches!(owner.ask(&Request::Put { collection, key, value }).await, Ok(Reply::Done)));
}

/// On a loaded host a request can wait too long for its turn. It has then done nothing.
async fn call(agent: &Agent, tool: &str, arguments: &str) -> String {
    for _ in 0..10 {
        let reason = match agent.call(tool, arguments, None, |_| ()).await {
            Ok(called) if called.end == End::Succeeded => return called.text,
            Ok(called) => called.text,
            Err(error) => error.to_string(),
        };
        assert_has(&reason, &["hold the memory"]);
    }
    panic!("{tool} never got its turn")
}
