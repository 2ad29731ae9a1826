//! Shows on a terminal how far an import has come.

use std::io::{self, IsTerminal as _, Write as _};

/// One line on standard error, which is cleared when this is dropped.
pub struct Progress {
    collection: String,
    is_shown: bool,
}

impl Progress {
    pub fn new(collection: &str) -> Self {
        Self { collection: collection.escape_debug().to_string(), is_shown: false }
    }

    /// Says that `done` of `all` bytes have been sent.
    pub fn show(&mut self, done: usize, all: usize) {
        let mut terminal = io::stderr();
        if terminal.is_terminal() {
            self.is_shown = true;
            let percent = (100 * done).checked_div(all).unwrap_or(100);
            let mib = all as f64 / f64::from(1 << 20);
            _ = write!(
                terminal,
                "\rImporting into {}: {percent}% of {mib:.1} MiB",
                self.collection
            );
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            _ = write!(io::stderr(), "\r\u{1b}[K");
        }
    }
}
