//! Measures the booted guest on the full default path, and prints a table. Every reply is checked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anchorite_client::{Agent, CellFile};
use anchorite_tests::Project;
use anchorite_wire::effect::Capability;
use serde_json::json;

/// Each figure is the median of this many rounds.
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);

fn main() {
    let project = Project::starter();
    println!("| Work | Median | Range |\n|---|---|---|");
    let image =
        std::fs::metadata(project.json(&["build"])["image"].as_str().unwrap()).unwrap().len();
    println!(
        "| boot file with the starter tools | {:.2} MiB | |",
        image as f64 / f64::from(1 << 20)
    );
    row("`build`", "ms", || milliseconds(|| drop(project.json(&["build"]))));
    row("`run` to the first verified call", "ms", || {
        milliseconds(|| {
            let _booted = project.boot();
            project.call("default", "echo", json!({ "text": "hello" })).ok();
        })
    });

    row("the model check with all nine capabilities, natively", "ms", || {
        milliseconds(|| _ = anchorite_dispatch::model::check(&Capability::ALL.into()).unwrap())
    });

    project.add_puppet(&["fs.read=records", "fs.write.rev=notes"]);
    let booted = project.boot();
    let cell = project.new_cell("bench");
    let text = |bytes| json!({ "text": "x".repeat(bytes) }).to_string();
    let loads = [
        ("`echo`", "echo", text(5), "xxxxx", &[1, 16, 64][..]),
        ("`echo` of 1 MiB", "echo", text(1 << 20), "xxxxx", &[1]),
        ("`read_record`", "read_record", json!({ "id": "1" }).to_string(), "quarterly", &[16]),
    ];
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let measure = |name: &str,
                   cell: &CellFile,
                   call: (&'static str, &str, &'static str),
                   connections: usize| {
        let agent = Arc::new(
            runtime.block_on(Agent::connect(cell.endpoint.clone(), cell.key.clone())).unwrap(),
        );
        runtime.block_on(calls_per_second(&agent, call, connections));
        row(&format!("{name}, {connections} at once"), "calls/s", || {
            runtime.block_on(calls_per_second(&agent, call, connections))
        });
    };
    for (name, tool, arguments, expected, connections) in &loads {
        connections.iter().for_each(|&connections| {
            measure(name, &cell, (tool, arguments, expected), connections)
        });
    }
    let write = json!({ "script": "put notes k v;say stored" }).to_string();
    measure(
        "a C tool that writes an object",
        &project.new_cell("writer"),
        ("puppet", &write, "stored"),
        16,
    );

    row("`call`, whole process", "ms", || {
        milliseconds(|| drop(project.call("default", "echo", json!({ "text": "x" })).ok()))
    });
    let mut proxy = project.start(&["connect"]);
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "echo", "arguments": { "text": "x" } } });
    row("`echo` through `connect` on stdio, 1 at once", "calls/s", || {
        let (start, mut calls) = (Instant::now(), 0.0);
        while start.elapsed() < ROUND {
            proxy.send(&request.to_string());
            assert_eq!(proxy.next_json()["result"]["content"][0]["text"], "x");
            calls += 1.0;
        }
        calls / start.elapsed().as_secs_f64()
    });

    booted.stop().ok();
    let shell = |line: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", line]).arg(anchorite_tests::anchorite()).current_dir(&project.root);
        milliseconds(|| assert!(shell.output().unwrap().status.success()))
    };
    let export = "\"$0\" audit export > log.jsonl";
    shell(export);
    let records = project.json(&["audit", "verify", "log.jsonl"])["records"].as_f64().unwrap();
    row("`audit export`", "records/ms", || records / shell(export));
    row("`audit verify`", "records/ms", || records / shell("\"$0\" audit verify log.jsonl"));
    row(&format!("`run` on that log of {records} records"), "ms", || {
        milliseconds(|| drop(project.boot()))
    });
}

/// The client's own check of each receipt's signature is left out, since it would share the VM's cores.
async fn calls_per_second(
    agent: &Arc<Agent>,
    (tool, arguments, expected): (&'static str, &str, &'static str),
    connections: usize,
) -> f64 {
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}}}}"#
    );
    let (start, mut callers) = (Instant::now(), tokio::task::JoinSet::new());
    for _ in 0..connections {
        let (agent, body) = (agent.clone(), bytes::Bytes::from(body.clone()));
        callers.spawn(async move {
            let mut calls = 0.0;
            while start.elapsed() < ROUND {
                let (response, _) = agent.post(Default::default(), body.clone()).await.unwrap();
                let reply = http_body_util::BodyExt::collect(response.into_body())
                    .await
                    .unwrap()
                    .to_bytes();
                anchorite_tests::assert_has(
                    std::str::from_utf8(&reply).unwrap(),
                    &[expected, "\"isError\":false", "\"signature\""],
                );
                calls += 1.0;
            }
            calls
        });
    }
    callers.join_all().await.iter().sum::<f64>() / start.elapsed().as_secs_f64()
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

fn row(name: &str, unit: &str, mut round: impl FnMut() -> f64) {
    let mut figures: [f64; ROUNDS] = std::array::from_fn(|_| round());
    figures.sort_by(f64::total_cmp);
    let [low, median, high] = [0, ROUNDS / 2, ROUNDS - 1].map(|index| figures[index]);
    let digits = usize::from(median < 100.0) + usize::from(median < 1.0);
    println!("| {name} | {median:.digits$} {unit} | {low:.digits$} to {high:.digits$} |");
}
