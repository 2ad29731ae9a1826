//! `key`: the private keys of fixed principals and signers.

use std::path::PathBuf;

use anchorite_project::keys;
use anyhow::Result;
use serde_json::json;

use crate::output::{Output, note};

#[derive(clap::Subcommand)]
pub enum Key {
    /// Write a new private key, and print its public half for anchorite.toml
    New { file: PathBuf },
    /// Print the public half of a private key
    Show { file: PathBuf },
}

impl Key {
    pub fn run(self, output: Output) -> Result<()> {
        let (key, file) = match &self {
            Self::New { file } => (keys::create(file)?.public(), file.display()),
            Self::Show { file } => (keys::read(file)?.public(), file.display()),
        };
        if matches!(self, Self::New { .. }) && !output.json {
            note(format_args!("Wrote the private key to {file}."));
        }
        output.report(json!({ "key": key, "file": file.to_string() }), key)
    }
}
