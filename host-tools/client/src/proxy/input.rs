//! Reads lines from standard input.

#[cfg(target_os = "linux")]
mod polled;
#[cfg(not(target_os = "linux"))]
mod threaded;

use std::io;

#[cfg(target_os = "linux")]
use self::polled::Source;
#[cfg(not(target_os = "linux"))]
use self::threaded::Source;

pub struct Input(Source);

impl Input {
    pub fn new() -> Self {
        Self(Source::new())
    }

    /// The next line, of which all past `limit` bytes is dropped.
    pub async fn line(&mut self, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let line = self.0.part(limit).await?;
        let is_cut = |part: &[u8]| part.len() == limit && !part.ends_with(b"\n");
        if is_cut(&line) {
            while is_cut(&self.0.part(limit).await?) {}
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }
}
