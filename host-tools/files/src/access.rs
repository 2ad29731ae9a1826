//! Who may open a file: by its mode on Unix, and by its access list on Windows.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Whatever the system gives a new file.
    Usual,
    /// For this user alone.
    Private,
}
