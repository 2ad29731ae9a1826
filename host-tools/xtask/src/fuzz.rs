//! Runs the targets of `tests/fuzz` under libFuzzer, one after another.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use crate::shell::{self, cargo, root, tool};

/// How long a run takes in all, unless it is told.
const SECONDS: u64 = 900;

/// `options` are a target's name, a number of seconds, or both.
pub fn run(options: &[&str]) -> Result<()> {
    let (numbers, names): (Vec<&str>, Vec<_>) =
        options.iter().partition(|option| option.starts_with(|c: char| c.is_ascii_digit()));
    let seconds = numbers.first().map_or(Ok(SECONDS), |number| number.parse());
    let seconds = seconds.context("give the time as a whole number of seconds")?;

    // With the whole workspace, the libraries have the features that they have in the tests.
    let features = "anchorite-fuzz/libfuzzer,libfuzzer-sys/link_libfuzzer";
    let mut build = cargo(&["build", "--locked", "--workspace", "--bin", "fuzzer"]);
    build.env("RUSTC_WORKSPACE_WRAPPER", root().join("tests/fuzz/instrument.sh"));
    shell::run(build.args(["--features", features]))?;
    let fuzzer = shell::target().join("debug/fuzzer");

    let listed = String::from_utf8(tool(&fuzzer).env_remove("ANCHORITE_FUZZ").output()?.stdout)?;
    let lines = listed.lines().filter_map(|line| line.split_once(' '));
    let mut targets = Vec::from_iter(lines.filter_map(|(name, it)| Some((name, it.parse().ok()?))));
    let known = Vec::from_iter(targets.iter().map(|(name, _)| *name));
    for name in &names {
        ensure!(known.contains(name), "there is no target {name:?}; they are {}", known.join(", "));
    }
    targets.retain(|(name, _)| names.is_empty() || names.contains(name));
    let shares: u64 = targets.iter().map(|(_, share)| share).sum();

    println!("{:14} {:>10} {:>12} {:>12}", "target", "executions", "seeds' edges", "edges");
    let mut found = Vec::new();
    for (name, share) in targets {
        let folder = shell::target().join("fuzz").join(name);
        // To libFuzzer, no seconds are no limit.
        if !fuzz(&fuzzer, &folder, name, (seconds.saturating_mul(share) / shares).max(1))? {
            found.push(folder.join("log").display().to_string());
        }
    }
    ensure!(found.is_empty(), "there are findings, in {}", found.join(", "));
    Ok(())
}

/// Prints a line of figures, and tells whether nothing was found.
fn fuzz(fuzzer: &Path, folder: &Path, name: &str, seconds: u64) -> Result<bool> {
    fs::create_dir_all(folder)?;
    let status = tool(fuzzer)
        .current_dir(folder)
        .envs([("ANCHORITE_FUZZ", folder), ("ANCHORITE_FUZZ_KEYS", folder)])
        .args(["corpus", "-dict=dictionary", "-timeout=60", "-print_final_stats=1"])
        .arg(format!("-max_total_time={seconds}"))
        .stderr(File::create(folder.join("log"))?)
        .status()?;
    let log = String::from_utf8_lossy(&fs::read(folder.join("log"))?).into_owned();
    let after = |words: &str| {
        let (_, rest) = log.rsplit_once(words).unwrap_or_default();
        rest.split_whitespace().next().unwrap_or("-")
    };
    let [executions, first, last] = ["executed_units:", "INITED cov:", " cov:"].map(after);
    let note = if status.success() { "" } else { "  found something" };
    println!("{name:14} {executions:>10} {first:>12} {last:>12}{note}");
    Ok(status.success())
}
