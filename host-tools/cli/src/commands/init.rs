//! `init`: the starter project.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Init {
    /// The project's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Init {
    pub fn run(self, output: Output) -> Result<()> {
        anchorite_project::starter::init(&self.folder)?;
        let folder = self.folder.display().to_string();
        let text = format!(
            "Wrote the starter project to {folder}, with its private keys in .anchorite/keys. In that folder:\n  \
             anchorite run\nand, in another terminal:\n  anchorite call echo '{{\"text\": \"hello\"}}'"
        );
        output.report(json!({ "project": folder }), text)
    }
}
