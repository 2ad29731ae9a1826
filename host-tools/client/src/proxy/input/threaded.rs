//! Reads standard input on another thread, since Windows can poll no pipe and macOS no terminal.

use std::io;

use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, BufReader, Stdin};

pub struct Source(BufReader<Stdin>);

impl Source {
    pub fn new() -> Self {
        Self(BufReader::with_capacity(256 << 10, tokio::io::stdin()))
    }

    /// Up to the end of a line, or `limit` bytes.
    pub async fn part(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut part = Vec::new();
        (&mut self.0).take(limit as u64).read_until(b'\n', &mut part).await?;
        Ok(part)
    }
}
