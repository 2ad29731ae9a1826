//! Child processes that cannot outlive this one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Starts a child that is killed when this process ends, however it ends. The child has a process
/// group of its own, so a terminal's Ctrl-C reaches only us.
pub fn spawn_tied(mut command: Command) -> io::Result<Child> {
    let parent = getpid();
    before_exec(command.process_group(0), move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that died before that call will send no signal.
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH) }
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).map_err(io::Error::other)?;
    child.recv().map_err(io::Error::other)?
}

/// Leaves `file` open in this child alone, and returns its number there.
pub(crate) fn inherit(command: &mut Command, file: impl Into<OwnedFd>) -> i32 {
    let file = file.into();
    let number = file.as_raw_fd();
    before_exec(command, move || fcntl_setfd(&file, FdFlags::empty()));
    number
}

type Request = (Command, Sender<io::Result<Child>>);

/// Linux sends the death signal when the spawning thread ends, so that thread must never end.
static SPAWNER: LazyLock<Sender<Request>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<Request>();
    std::thread::spawn(move || {
        for (mut command, reply) in requests {
            let child = command.spawn();
            // The command holds the child's ends of its pipes.
            drop(command);
            let _ = reply.send(child);
        }
    });
    sender
});

#[allow(unsafe_code, reason = "std has no safe way to make a system call between fork and exec")]
fn before_exec(
    command: &mut Command,
    step: impl Fn() -> Result<(), Errno> + Send + Sync + 'static,
) {
    // SAFETY: both steps in this file only make system calls. They take no lock and allocate nothing.
    unsafe { command.pre_exec(move || Ok(step()?)) };
}
