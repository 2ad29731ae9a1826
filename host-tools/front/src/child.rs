//! A process with its pipes, and how it is ended together with whatever it has started.

use std::io;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, BufReader};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

/// How long a process has to end after its input closes, and again after SIGTERM.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

/// The leader of a process group. Dropping it kills the group.
pub(crate) struct Child {
    process: process::Child,
    is_reaped: bool,
}

pub(crate) struct Pipes {
    pub input: pipe::Sender,
    pub output: Lines,
    pub errors: Lines,
}

pub(crate) struct Lines(BufReader<pipe::Receiver>);

impl Child {
    pub(crate) fn start(mut command: Command) -> io::Result<(Self, Pipes)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let process = anchorite_launcher::spawn_tied(command)?;
        let mut child = Self { process, is_reaped: false };
        let process::Child { stdin, stdout, stderr, .. } = &mut child.process;
        let lines = |end| pipe::Receiver::from_owned_fd(end).map(BufReader::new).map(Lines);
        let pipes = Pipes {
            input: pipe::Sender::from_owned_fd(stdin.take().expect("it is piped").into())?,
            output: lines(stdout.take().expect("it is piped").into())?,
            errors: lines(stderr.take().expect("it is piped").into())?,
        };
        Ok((child, pipes))
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits for it to exit. It is not reaped, so its group's number stays its own.
    pub(crate) async fn exited(&self) {
        let Ok(mut some_child_ended) = signal(SignalKind::child()) else { return };
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while matches!(waitid(WaitId::Pid(Pid::from_child(&self.process)), options), Ok(None)) {
            some_child_ended.recv().await;
        }
    }

    /// Ends it in the steps that MCP gives for stdio. The first, closing its input, is the caller's.
    pub(crate) async fn end(mut self) -> io::Result<ExitStatus> {
        for next in [Signal::TERM, Signal::KILL] {
            _ = timeout(GRACE, self.exited()).await;
            self.signal(next);
        }
        self.exited().await;
        self.is_reaped = true;
        self.process.wait()
    }

    fn signal(&self, signal: Signal) {
        _ = kill_process_group(Pid::from_child(&self.process), signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.signal(Signal::KILL);
            _ = self.process.wait();
        }
    }
}

impl Lines {
    /// The next line with its line feed, or the next `most` bytes of a longer one.
    pub(crate) async fn next(&mut self, most: usize) -> Option<String> {
        let mut line = Vec::new();
        (&mut self.0).take(most as u64).read_until(b'\n', &mut line).await.ok()?;
        let line = String::from_utf8(line)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        Some(line).filter(|line| !line.is_empty())
    }
}
