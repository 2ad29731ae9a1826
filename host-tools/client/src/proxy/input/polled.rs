//! Reads standard input on the runtime's own thread.
//!
//! Tokio's reader wakes another thread for each read. Making the descriptor non-blocking would
//! change it for every process that shares it, so it is polled before each read instead.

use std::io::{self, BufRead as _, BufReader, ErrorKind, Read, Stdin};
use std::os::fd::AsFd as _;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::unix::pipe::Receiver;

pub struct Source {
    reader: BufReader<Unblocked>,
    /// It is used only to learn when there is input, so it serves for a socket or a terminal too. It is made at the
    /// first wait, since a file never needs one and cannot have one.
    watched: Option<Receiver>,
}

impl Source {
    pub fn new() -> Self {
        Self { reader: BufReader::with_capacity(256 << 10, Unblocked(io::stdin())), watched: None }
    }

    /// Up to the end of a line, or `limit` bytes.
    pub async fn part(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut part = Vec::new();
        let mut reader = self.reader.by_ref().take(limit as u64);
        loop {
            match reader.read_until(b'\n', &mut part) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read.map(|_| part),
            }
            let watched = match &mut self.watched {
                Some(watched) => watched,
                none => {
                    let copy = io::stdin().as_fd().try_clone_to_owned()?;
                    none.insert(Receiver::from_owned_fd_unchecked(copy)?)
                }
            };
            watched.readable().await?;
            // This clears the readiness, so that the next wait is for new input.
            _ = watched.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
    }
}

/// Standard input, which fails with `WouldBlock` where a read would wait.
struct Unblocked(Stdin);

impl Read for Unblocked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default()))? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(rustix::io::read(&self.0, buffer)?),
        }
    }
}
