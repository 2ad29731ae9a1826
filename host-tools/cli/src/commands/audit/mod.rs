//! `audit`: exporting the log, checking and reading an export, and carrying one across an air gap.

mod airgap;
mod check;
mod events;
mod export;
#[cfg(not(feature = "full"))]
mod no_storage;
mod servers;
mod show;
mod source;
mod verify;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context as _, Result};

use crate::output::Output;

const BUFFER: usize = 1 << 16;

#[derive(clap::Subcommand)]
pub enum Audit {
    /// Write the log to standard output as JSON Lines, from storage or through the VM
    Export(export::Export),
    /// Check an export, offline
    Verify(verify::Verify),
    /// Tell what was done to a subject, or by a cell or one of its calls, from a verified export
    Show(show::Show),
    /// Test arguments or a result that a client kept against its receipt
    Check(check::Check),
    /// As the auditor: make the key for one audit, and print the challenge that the export must answer
    Challenge(airgap::NewKey),
    /// Show an export as QR frames that only the auditor who challenged can read
    Qr(airgap::Qr),
    /// As the auditor: rebuild an export from pictures of its frames, and check it
    Scan(airgap::Scan),
}

impl Audit {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Export(command) => command.run(output).await,
            Self::Verify(command) => command.run(output),
            Self::Show(command) => command.run(output).await,
            Self::Check(command) => command.run(output),
            Self::Challenge(command) => command.run(output),
            Self::Qr(command) => command.run(output).await,
            Self::Scan(command) => command.run(output),
        }
    }
}

/// A file, or for `-` standard input.
fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).with_context(|| unreadable(path))?;
    Ok(Box::new(BufReader::with_capacity(BUFFER, file)))
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
