//! What a tool costs in each language, alone and as one of twenty that each have a source file.

use std::fs;

use anchorite_tests::{Project, toolchains};
use serde_json::{Value, json};

use crate::figures::{Figure, heading, interleaved, milliseconds};
use crate::load::{Load, Work};

const MANY: usize = 20;
/// The least RAM is found to within this.
const STEP_MIB: u32 = 16;

const QUERY: &str = "-- name: greet
-- Greets someone by name.
-- param name text: Who to greet.
SELECT 'Hello, ' || name AS greeting FROM people WHERE name = :name;
";

/// Writes the source of the tool with this number, and gives the arguments of its `tool add`.
type Write = fn(&Project, usize) -> Vec<String>;

const LANGUAGES: [(&str, Write); 5] = [
    ("C", c),
    ("Python", |project, number| vec![from_template(project, "python", number)]),
    ("TypeScript", |project, number| vec![from_template(project, "typescript", number)]),
    ("a component", component),
    ("SQL", sql),
];

pub fn compare() {
    let columns = [
        "Language",
        "Tools",
        "A call, ms",
        "QEMU's CPU in it",
        "Boot file, MiB",
        "Default RAM, MiB",
        "Least RAM, MiB",
        "`run`, ms",
        "QEMU's CPU in it",
    ];
    heading("Languages, under emulation", &columns);
    for (language, write) in LANGUAGES {
        let project = Project::starter();
        project.edit("anchorite.toml", r#""echo", "post_note", "read_record""#, "");
        project.write("people.csv", "name,city\nworld,Earth\n");
        let seed = "seed.tables.people = { file = \"people.csv\", key_column = \"name\" }";
        project
            .append("anchorite.toml", &format!("[collections.people]\nlabel = \"PUBLIC\"\n{seed}"));
        for number in 1..=MANY {
            let (name, arguments) = (format!("greet_{number}"), write(&project, number));
            let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
            project.anchorite(&[&["tool", "add", &name], &arguments[..]].concat()).ok();
            if number == 1 || number == MANY {
                println!("| {language} | {number} | {} |", measure(&project, number));
            }
        }
    }
}

/// The figures of a project whose last tool has this number.
fn measure(project: &Project, number: usize) -> String {
    let built = project.json(&["build"]);
    let boot_file = fs::metadata(project.root.join(built["image"].as_str().unwrap())).unwrap();
    let size = Figure::of([boot_file.len() as f64 / f64::from(1 << 20)]);

    // The first boot also stores the seeds.
    let booted = project.boot();
    let qemu = fs::read_to_string(format!("/proc/{}/cmdline", booted.qemu_pid)).unwrap();
    let default =
        qemu.split('\0').skip_while(|word| *word != "-m").nth(1).unwrap().parse().unwrap();
    let cell = project.new_cell(&format!("bench-{number}"));
    let (tool, arguments) = (format!("greet_{number}"), json!({ "name": "world" }));
    let mut load =
        Load::brief(Work::in_cell(&cell, &tool, arguments.clone(), &greeting(number)), 1);
    let (before, mut calls) = (cpu_ms(booted.qemu_pid), 0);
    let [latencies] = interleaved([&mut || {
        let round = load.round();
        calls += round.calls();
        round.percentile(50)
    }]);
    let call = Figure::of(latencies);
    let call_cpu = Figure::of([(cpu_ms(booted.qemu_pid) - before) / calls as f64]);
    drop(booted.stop());

    let boot_once = |_| {
        let mut booted = None;
        let took = milliseconds(|| booted = Some(project.boot()));
        (took, cpu_ms(booted.as_ref().unwrap().qemu_pid))
    };
    let (boot, boot_cpu): (Vec<_>, Vec<_>) = (0..3).map(boot_once).unzip();
    let [boot, boot_cpu] = [boot, boot_cpu].map(Figure::of);
    let least = least_ram(project, default, &tool, &arguments);
    format!("{call} | {call_cpu} | {size} | {default} | {least} | {boot} | {boot_cpu}")
}

/// The processor time that a process has used, which other work on the machine hardly changes.
fn cpu_ms(pid: u32) -> f64 {
    /// Linux counts it in hundredths of a second, in the 12th and 13th fields after the name.
    const MS_PER_TICK: f64 = 10.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    fields.map(|ticks| ticks.parse::<f64>().unwrap() * MS_PER_TICK).sum()
}

/// The least RAM in which the VM boots and answers a call.
fn least_ram(project: &Project, enough: u32, tool: &str, arguments: &Value) -> u32 {
    let config = project.read("anchorite.toml");
    let serves = |mib: u32| {
        project.write("anchorite.toml", format!("memory_mib = {mib}\n{config}"));
        let mut run = project.start(&["run", "--json", "--port", "0"]);
        if let Some(refusal) = run.next_json()["error"].as_str() {
            assert!(refusal.contains("memory") || refusal.contains("RAM"), "{refusal}");
            return false;
        }
        project.call("default", tool, arguments.clone()).ok();
        true
    };
    // With much less than this the firmware would hang, and not refuse.
    let (mut too_few, mut steps) = (96 / STEP_MIB, enough.div_ceil(STEP_MIB));
    while steps - too_few > 1 {
        let middle = steps.midpoint(too_few);
        *(if serves(middle * STEP_MIB) { &mut steps } else { &mut too_few }) = middle;
    }
    project.write("anchorite.toml", config);
    steps * STEP_MIB
}

/// No two tools say the same, so that none can share another's code. It is as long for every number.
fn greeting(number: usize) -> String {
    format!("Hi {number:02}")
}

/// A copy of the language's template, beside it, with a greeting of its own.
fn from_template(project: &Project, language: &str, number: usize) -> String {
    if number == 1 {
        let new = project.json(&["tool", "new", "greet", "--language", language]);
        let commands = new["commands"].as_array().unwrap().iter().flat_map(Value::as_str);
        for command in commands.filter(|command| !command.starts_with("anchorite ")) {
            toolchains::run(&project.root, command);
        }
        project.write("template", new["source"].as_str().unwrap());
    }
    let template = project.read("template");
    let (stem, extension) = template.rsplit_once('.').unwrap();
    let copy = format!("{stem}_{number}.{extension}");
    project.write(&copy, project.read(&template).replace("Hello", &greeting(number)));
    copy
}

fn c(project: &Project, number: usize) -> Vec<String> {
    let source = from_template(project, "c", number);
    toolchains::run(
        &project.root,
        &format!("clang --target=wasm32-wasi -O2 -s {source} -o c.wasm"),
    );
    vec!["c.wasm".into()]
}

fn component(project: &Project, number: usize) -> Vec<String> {
    let (text, file) = (include_str!("../greet.wat"), format!("greet_{number}.wasm"));
    project.write(&file, wat::parse_str(text.replace("Hello", &greeting(number))).unwrap());
    vec![file]
}

fn sql(project: &Project, number: usize) -> Vec<String> {
    let file = format!("greet_{number}.sql");
    project.write(&file, QUERY.replace("Hello", &greeting(number)));
    vec![file, "--allow".into(), "fs.read=people".into()]
}
