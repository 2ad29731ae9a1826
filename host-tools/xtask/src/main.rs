//! The one entry point for development: `cargo xtask TASK`.

mod demo;
mod dist;
mod fuzz;
mod hardware;
mod lint;
mod programs;
mod setup;
mod shell;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::shell::{cargo, run, tool};

const USAGE: &str = "usage: cargo xtask TASK
  demo           set up, build, boot the guest, make calls, and verify the log
  test [--full]  set up, and run the tests; --full adds the slow ones
  lint           set up, and run every formatter's check and linter
  bench [PART]   set up, and measure the booted guest beside its peers
  soak [SECONDS] set up, and send good and bad traffic to one VM; by default for 600 seconds
  fuzz [TARGET] [SECONDS]
                 run the fuzz targets; by default all of them, for 900 seconds in all
  dist [FOLDER]  set up, and write the release archive; by default into target/dist
  hardware       on an SEV-SNP or TDX host: try everything, and write a report";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["demo"] => setup::for_running().and_then(|()| demo::run(&release_build()?)),
        ["test"] => test(false),
        ["test", "--full"] => test(true),
        ["lint"] => lint::all(),
        ["soak"] => soak("600"),
        ["soak", seconds] => soak(seconds),
        ["fuzz", ref options @ ..] => fuzz::run(options),
        ["dist"] => dist(&shell::target().join("dist")),
        ["dist", folder] if !folder.starts_with('-') => dist(Path::new(folder)),
        ["bench", ref sections @ ..] => bench(sections),
        ["hardware", ref options @ ..] => std::env::var_os("ANCHORITE")
            .map_or_else(release_build, |given| Ok(given.into()))
            .and_then(|anchorite| hardware::run(&anchorite, options)),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn test(full: bool) -> Result<()> {
    setup::for_testing()?;
    // The tests start the platform model, which Cargo would not build for them.
    run(&mut cargo(&["build", "--locked", "--workspace", "--bins", "--tests"]))?;
    let mut tests = cargo(&["test", "--locked", "--workspace", "--no-fail-fast"]);
    run(tests.env("ANCHORITE_ACCEL", "tcg").envs(full.then_some(("ANCHORITE_FULL", "1"))))?;
    demo::run(&shell::target().join("debug/anchorite"))
}

fn soak(seconds: &str) -> Result<()> {
    setup::for_testing()?;
    run(&mut cargo(&["build", "--locked", "--workspace", "--bins", "--test", "hostile"]))?;
    let mut soak = cargo(&["test", "--locked", "--workspace", "--test", "hostile", "soak"]);
    soak.envs([("ANCHORITE_ACCEL", "tcg"), ("ANCHORITE_SOAK_SECONDS", seconds)]);
    run(soak.args(["--", "--nocapture"]))
}

fn dist(folder: &Path) -> Result<()> {
    setup::for_packing()?;
    dist::write(folder)
}

fn bench(sections: &[&str]) -> Result<()> {
    setup::for_testing()?;
    programs::linux()?;
    let peers = ["--profile", "peer", "--package", "anchorite-peers", "--features", "servers"];
    run(cargo(&["build", "--locked"]).args(peers))?;
    let anchorite = release_build()?;
    run(tool(&anchorite).args(["firmware", "build"]))?;
    let drivers =
        ["--package", "anchorite-tests", "--package", "anchorite-model", "--bins", "--examples"];
    run(cargo(&["build", "--locked", "--release"]).args(drivers))?;
    let mut bench = tool(anchorite.with_file_name("examples").join("bench"));
    run(bench.args(sections).env("ANCHORITE", anchorite))
}

fn release_build() -> Result<PathBuf> {
    eprintln!("Building anchorite and its guest. The first time, that takes some minutes.");
    run(&mut cargo(&["build", "--locked", "--release"]))?;
    Ok(shell::target().join("release/anchorite"))
}
