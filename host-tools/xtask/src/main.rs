//! The one entry point for development: `cargo xtask TASK`.

mod apt;
mod backports;
mod client;
mod demo;
mod dist;
mod fuzz;
mod hardware;
mod lint;
mod manual;
mod nitro_qemu;
mod programs;
mod setup;
mod shell;
mod trusted;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::shell::{cargo, run, tool};

const USAGE: &str = "usage: cargo xtask TASK
  demo           set up, build, boot the guest, make calls, and verify the log
  test [--full]  set up, and run the tests; --full adds the slow ones
  lint           set up, and run every formatter's check and linter
  manual         check the manual's links, and the tests and files that it cites; lint does so too
  advisories     look for known flaws in the dependencies, which needs the network
  trusted        count the lines and the crates in the guest
  bench [PART]   set up, and measure the booted guest beside its peers
  agentdojo [--suite NAME]
                 set up, and replay AgentDojo's tasks and attacks through the booted guest
  soak [SECONDS] set up, and send good and bad traffic to one VM; by default for 600 seconds
  fuzz [TARGET] [SECONDS]
                 run the fuzz targets; by default all of them, for 900 seconds in all
  dist [FOLDER]  set up, and write the release archive; by default into target/dist
  client TARGET [FOLDER]
                 write the client's wheel and npm package; by default into target/dist
  client --for-tests
                 set up, build the clients that the slow tests run, and lint that for macOS
  hardware       on a TEE host, an enclave's parent or with a cloud's VM: try everything, and report";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["demo"] => demo(),
        ["test"] => test(false),
        ["test", "--full"] => test(true),
        ["lint"] => lint::all(),
        ["manual"] => manual::check(),
        ["advisories"] => lint::advisories(),
        ["trusted"] => trusted::print(),
        ["soak"] => soak("600"),
        ["soak", seconds] => soak(seconds),
        ["fuzz", ref options @ ..] => fuzz::run(options),
        ["dist"] => dist(&shell::target().join("dist")),
        ["dist", folder] if !folder.starts_with('-') => dist(Path::new(folder)),
        ["client", "--for-tests"] => client::build::for_slow_tests(),
        ["client", target] => client(target, &shell::target().join("dist")),
        ["client", target, folder] if !folder.starts_with('-') => client(target, Path::new(folder)),
        ["bench", ref sections @ ..] => bench(sections),
        ["agentdojo", ref options @ ..] => agentdojo(options),
        ["hardware", ref options @ ..] => {
            given_or_built().and_then(|anchorite| hardware::run(&anchorite, options))
        }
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

fn demo() -> Result<()> {
    setup::for_running()?;
    demo::run(&release_build(&["--config", "host-tools/xtask/demo.toml"])?)?;
    println!("# Little of that command is optimised. For real work, run `cargo build --release`.");
    Ok(())
}

/// Begins the name of a test that needs the machine to itself.
const ALONE: &str = "::alone_";

fn test(full: bool) -> Result<()> {
    // This can ask for a password, which the compiler's output would bury.
    setup::packages_for_testing()?;
    std::thread::scope(|scope| {
        // The tests start the platform model, which Cargo would not build for them.
        let build = || run(&mut cargo(&["build", "--locked", "--workspace", "--bins", "--tests"]));
        let building = scope.spawn(build);
        setup::for_testing()?;
        building.join().expect("running Cargo does not panic")
    })?;
    if full {
        programs::linux()?;
        setup::for_enclave_machine()?;
        setup::for_slow_tests()?;
        client::build::for_slow_tests()?;
    }
    let is_set = |name| std::env::var_os(name).is_some_and(|folder| !folder.is_empty());
    let (vectors, wassette) = (is_set("ANCHORITE_VECTORS"), is_set("ANCHORITE_WASSETTE"));
    let lacking: &[&str] = if full && !wassette { &["--skip", "wassette::"] } else { &[] };
    let captures = is_set("ANCHORITE_CAPTURES");
    let lacking = &[lacking, if captures { &[] } else { &["--skip", "captures::"] }].concat()[..];
    let tests = |arguments: &[&str]| {
        let mut tests = cargo(&["test", "--locked", "--workspace", "--no-fail-fast"]);
        tests.args(arguments).env("ANCHORITE_ACCEL", "tcg");
        run(tests.envs(full.then_some(("ANCHORITE_FULL", "1"))))
    };
    // Many tests spend their time waiting, so one more runs than there are cores.
    let threads = format!("--test-threads={}", std::thread::available_parallelism()?.get() + 1);
    for selection in selections(full, vectors) {
        tests(&[&["--", &threads, "--skip", ALONE], lacking, *selection].concat())?;
    }
    tests(&["--tests", "--", "--test-threads=1", ALONE])?;
    if !vectors {
        eprintln!("warning: ANCHORITE_VECTORS is not set, so the tests that need it were ignored");
    }
    if !captures {
        eprintln!(
            "warning: ANCHORITE_CAPTURES is not set, so providers' real documents were not tested"
        );
    } else if !vectors {
        tests(&["--test", "attested", "--", "--ignored", "captures::"])?;
    }
    if full && !wassette {
        eprintln!("warning: ANCHORITE_WASSETTE is not set, so Wassette's examples were not tested");
    }
    demo::run(&shell::target().join("debug/anchorite"))
}

/// The test harness's arguments, for each of its runs.
///
/// A test is marked `#[ignore]` if it needs recorded evidence, or if it is slow. The harness cannot
/// select by the reason, so the name of a slow test also begins with `slow_`.
fn selections(full: bool, vectors: bool) -> &'static [&'static [&'static str]] {
    const SLOW: &str = "::slow_";
    match (full, vectors) {
        (true, true) => &[&["--include-ignored"]],
        (false, true) => &[&["--include-ignored", "--skip", SLOW]],
        (true, false) => &[&[], &["--ignored", SLOW]],
        (false, false) => &[&[]],
    }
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

fn client(target: &str, folder: &Path) -> Result<()> {
    client::pack(client::Platform::of(target)?, folder)
}

fn bench(sections: &[&str]) -> Result<()> {
    setup::for_testing()?;
    programs::linux()?;
    let peers = ["--profile", "peer", "--package", "anchorite-peers", "--features", "servers"];
    run(cargo(&["build", "--locked"]).args(peers))?;
    let anchorite = release_build(&[])?;
    run(tool(&anchorite).args(["firmware", "build"]))?;
    let drivers = ["--package", "anchorite-bench", "--package", "anchorite-model", "--bins"];
    run(cargo(&["build", "--locked", "--release"]).args(drivers))?;
    let mut bench = tool(anchorite.with_file_name("anchorite-bench"));
    run(bench.args(sections).env("ANCHORITE", anchorite))
}

fn agentdojo(options: &[&str]) -> Result<()> {
    let mut python = tool(setup::for_agentdojo()?);
    python.env("PYTHONPATH", "host-tools/bench/agentdojo");
    run(python.args(["-m", "replay"]).arg(given_or_built()?).args(options))
}

/// The command that `ANCHORITE` names, or else a release build.
fn given_or_built() -> Result<PathBuf> {
    std::env::var_os("ANCHORITE").map_or_else(|| release_build(&[]), |given| Ok(given.into()))
}

fn release_build(options: &[&str]) -> Result<PathBuf> {
    eprintln!("Building anchorite and its guest. The first time, that takes some minutes.");
    run(cargo(&["build", "--locked", "--release"]).args(options))?;
    Ok(shell::target().join("release/anchorite"))
}
