//! `completions`: the script with which a shell completes this command's words.

use anyhow::Result;
use clap::CommandFactory as _;
use clap_complete::Shell;
use serde_json::json;

use crate::Arguments;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, output: Output) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "anchorite", &mut script);
        output.data(|| json!({ "script": String::from_utf8_lossy(&script) }), &script, "")
    }
}
