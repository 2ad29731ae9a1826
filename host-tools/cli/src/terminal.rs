//! Readies the terminal on standard output for drawing.

use std::io;

use anyhow::{Context as _, Result};
use terminal_size::{Height, Width, terminal_size_of};

/// Returns its columns and rows.
pub fn for_drawing() -> Result<(usize, usize)> {
    #[cfg(windows)]
    anyhow::ensure!(
        anstyle_query::windows::enable_ansi_colors() == Some(true),
        "this console cannot draw frames\n  help: use Windows Terminal, or write files with --out"
    );
    let (Width(columns), Height(rows)) = terminal_size_of(io::stdout())
        .context("cannot tell the terminal's size\n  help: write files with --out")?;
    Ok((columns.into(), rows.into()))
}
