//! The `anchorite` command.

// Some shared helpers serve only the commands that the client lacks.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

mod client_build;
mod commands;
mod failure;
mod logins;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod old_glibc;
mod output;
mod target;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::output::Output;

/// Runs an AI agent's tools in a confidential VM, under labels, with a log that proves what happened
#[derive(Parser)]
#[command(
    name = "anchorite",
    version,
    after_help = "Exit status: 0 done, 1 refused or failed verification, 2 bad usage or input, 3 could not reach something"
)]
struct Arguments {
    /// Print one JSON object on one line, also on a refusal
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    if cfg!(windows) {
        // Its main thread has an eighth of the stack that Linux and macOS give.
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(parse_and_run);
        return match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => Output { json: false }.fail(&error.into()),
        };
    }
    parse_and_run()
}

fn parse_and_run() -> ExitCode {
    let Arguments { json, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return bad_usage(&error),
    };
    let output = Output { json };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(command.run(output));
        // A thread may be blocked on standard input.
        runtime.shutdown_background();
        result
    };
    run().map_or_else(|error| output.fail(&error), |()| ExitCode::SUCCESS)
}

fn bad_usage(error: &clap::Error) -> ExitCode {
    let output = Output { json: std::env::args_os().any(|argument| argument == "--json") };
    if let Some(lack) = client_build::explain(error) {
        return output.fail(&lack);
    } else if !(output.json && error.use_stderr()) {
        error.exit();
    }
    let message = error.render().to_string();
    output.fail(&anyhow::anyhow!("{}", message.trim_start_matches("error: ").trim_end()))
}
