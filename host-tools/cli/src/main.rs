//! The `anchorite` command.

mod commands;
mod failure;
mod logins;
mod old_glibc;
mod output;
mod target;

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
    let Arguments { json, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error)
            if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") =>
        {
            let message = error.render().to_string();
            return Output { json: true }
                .fail(&anyhow::anyhow!("{}", message.trim_start_matches("error: ").trim_end()));
        }
        Err(error) => error.exit(),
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
