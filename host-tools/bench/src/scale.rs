//! Inputs ten times larger than usual, and a long life.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use anchorite_client::{CellFile, Principal};
use anchorite_project::test_state::TestState;
use anchorite_tests::{Booted, Project, puppet};
use anchorite_wire::owner::Terms;
use serde_json::json;

use crate::figures::{Figure, heading, interleaved, milliseconds, report, row, thrice};
use crate::load::{Load, Work, runtime};
use crate::peers::{echo_in, timed};

const MILLION: usize = 1_000_000;

pub fn sizes() {
    heading("Large projects, under emulation", &["Work", "Result"]);
    let project = Project::starter();
    project.add_puppet(&[]);
    for number in 0..196 {
        project.write("variant.wasm", variant(number));
        project.anchorite(&["tool", "add", &format!("tool_{number}"), "variant.wasm"]).ok();
        if number == 15 {
            row("`build` with 20 tools", "ms", || timed(&project, &["build"]));
            boot_thrice("`run` with 20 tools", &project);
        }
    }
    thrice("`build` with 200 tools", "ms", || timed(&project, &["build"]));
    let _booted = boot_thrice("`run` with 200 tools", &project);

    let (runtime, cell) = (runtime(), project.new_cell("bench"));
    let key = TestState::of(&project.root).owner_key().unwrap();
    let mut owner = runtime.block_on(Principal::connect(&cell.endpoint, key)).unwrap();
    for number in 0..1000 {
        let CellFile { name, key, .. } =
            CellFile::new(&format!("cell-{number}"), cell.endpoint.clone()).unwrap();
        runtime
            .block_on(owner.new_cell(Terms { name, ..Terms::default() }, Default::default(), &key))
            .unwrap();
    }
    row("`cell list` with 1,000 cells", "ms", || timed(&project, &["cell", "list"]));
    let list =
        Work::mcp(&format!("{}/mcp", cell.endpoint.url), "tools/list", json!({}), "tool_195");
    let mut load = Load::brief(list.with_key_of(&cell), 16);
    row("`tools/list` of 200 tools, 16 at once", "calls/s", || load.round().per_second);
    let mut load = Load::brief(echo_in(&cell), 16);
    row("`echo` among 200 tools and 1,000 cells, 16 at once", "calls/s", || {
        load.round().per_second
    });

    let spin = Work::in_cell(
        &project.new_cell("spinner"),
        "puppet",
        json!({ "script": "spin 3000000;say done" }),
        "done",
    );
    let (mut quiet, mut disturbed) = (Load::new(echo_in(&cell), 4), Load::new(echo_in(&cell), 4));
    let mut beside_a_spinner = || {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut spinner = Load::brief(spin.clone(), 1);
                while !done.load(Relaxed) {
                    spinner.round();
                }
            });
            (disturbed.round().percentile(99), done.store(true, Relaxed)).0
        })
    };
    let [quiet, disturbed] =
        interleaved([&mut || quiet.round().percentile(99), &mut beside_a_spinner]);
    let added = disturbed.iter().zip(quiet).map(|(disturbed, quiet)| disturbed - quiet);
    report("what a spinning tool adds to others' p99", "ms", Figure::of(added));
}

pub fn least_ram() {
    heading("Memory, under emulation", &["Work", "Result"]);
    let project = Project::starter();
    let config = project.read("anchorite.toml");
    let serves = |mib: u32| {
        project.write("anchorite.toml", format!("memory_mib = {mib}\n{config}"));
        let mut run = project.start(&["run", "--json", "--port", "0"]);
        let serving = run.next_json();
        if let Some(refusal) = serving["error"].as_str() {
            assert!(refusal.contains("memory"), "{refusal}");
            return false;
        }
        Load::brief(echo_in(&project.new_cell(&format!("in-{mib}"))), 16).round();
        true
    };
    // Steps go down from plenty, because with far too little the firmware would hang and not refuse.
    let mut least = 256;
    assert!(serves(least));
    for step in [32, 8, 2] {
        while serves(least - step) {
            least -= step;
        }
    }
    report(
        "the least RAM in which the starter serves 16 at once",
        "MiB",
        Figure::of([least.into()]),
    );
}

pub fn long_run() {
    heading("A million calls, under emulation", &["Work", "Result"]);
    let project = Project::starter();
    let booted = project.boot();
    let (mut load, mut calls, mut resident) =
        (Load::new(echo_in(&project.new_cell("bench")), 256), 0, Vec::new());
    while calls < MILLION {
        calls += load.round().calls();
        resident.push(mib(booted.qemu_pid, "VmRSS:"));
    }
    let (early, late) = (resident[resident.len() / 10], resident[resident.len() - 1]);
    println!(
        "| QEMU's resident memory after a tenth of them, and after all | {early:.0} MiB, {late:.0} MiB |"
    );
    booted.stop().ok();

    boot_thrice("`run` on that log", &project);
    thrice("`audit export`", "ms", || timed(&project, &["audit", "export"]));
    fs::rename(project.root.join("out"), project.root.join("log.jsonl")).unwrap();
    let records = project.json(&["audit", "verify", "log.jsonl"])["records"].take();
    assert!(records.as_u64() > Some(MILLION as u64), "{records}");
}

/// Times `run`, and leaves the last boot serving.
pub fn boot_thrice(work: &str, project: &Project) -> Booted {
    let mut booted = None;
    thrice(work, "ms", || {
        drop(booted.take());
        milliseconds(|| booted = Some(project.boot()))
    });
    booted.unwrap()
}

/// A line of a process's status, or zero once it has ended.
pub fn mib(pid: u32, name: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim_end_matches("kB").trim().parse().ok());
    kib.unwrap_or(0.0) / 1024.0
}

/// The puppet with one of its words changed, so that no two tools can share their compiled code.
fn variant(number: u32) -> Vec<u8> {
    let mut module = puppet().to_vec();
    let at = module.windows(6).position(|word| word == b"garble").unwrap();
    module[at..at + 6].copy_from_slice(format!("{number:06}").as_bytes());
    module
}
