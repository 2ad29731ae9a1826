//! Gives each error its exit status, by its type.

#[cfg(feature = "full")]
mod full;

use std::error::Error as StdError;
use std::fmt::Display;
use std::io::{self, ErrorKind};

use anchorite_airgap::Error as AirGapError;
use anchorite_auditor::export::Error as ExportError;
use anchorite_client::Error as ClientError;
use anchorite_project::files::WithHelp;
#[cfg(unix)]
use rustix::io::Errno;
use serde_json::{Value, json};

/// The exit status of a command that did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// A check or a policy said no.
    Refused = 1,
    /// The user must change an argument, or a file that it names.
    BadInput = 2,
    /// A peer, a program, a disk or another part of the system failed. The same command may succeed later.
    Unreachable = 3,
}

/// An error that names its own exit status, and what `--json` adds to its message.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub status: Status,
    pub message: String,
    pub fields: Value,
}

impl Status {
    /// The status for `error`. The outermost cause whose type has a status decides.
    ///
    /// The other errors are the commands' own complaints about arguments, and those of parsers.
    pub fn of(error: &anyhow::Error) -> Self {
        // This also finds a failure that was added as context, which the chain of causes hides.
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.status;
        }
        error.chain().find_map(of_type).unwrap_or(Self::BadInput)
    }
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string(), fields: json!({}) }
    }

    #[must_use]
    pub fn with(self, fields: Value) -> Self {
        Self { fields, ..self }
    }
}

fn of_type(error: &(dyn StdError + 'static)) -> Option<Status> {
    #[cfg(feature = "full")]
    if let Some(status) = full::of_type(error) {
        return Some(status);
    }
    let is_internal = error.is::<getrandom::Error>()
        || error.is::<tokio::task::JoinError>()
        || error.is::<std::fmt::Error>();
    (error.downcast_ref().map(of_io))
        .or(error.downcast_ref().map(of_client))
        .or(error.downcast_ref().map(of_export))
        .or(error.downcast_ref().map(of_air_gap))
        .or(error.downcast_ref().map(of_advice))
        .or(is_internal.then_some(Status::Unreachable))
}

/// An I/O error is bad input only if it says that a path, an address or some content is wrong.
fn of_io(error: &io::Error) -> Status {
    match error.kind() {
        ErrorKind::NotFound
        | ErrorKind::PermissionDenied
        | ErrorKind::AlreadyExists
        | ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::DirectoryNotEmpty
        | ErrorKind::ReadOnlyFilesystem
        | ErrorKind::InvalidFilename
        | ErrorKind::AddrInUse
        | ErrorKind::AddrNotAvailable
        | ErrorKind::InvalidInput
        | ErrorKind::InvalidData
        | ErrorKind::UnexpectedEof => Status::BadInput,
        // A path that is a loop of links, or that names a socket. These have no stable kind.
        #[cfg(unix)]
        _ if matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NXIO)) => {
            Status::BadInput
        }
        // The system never gives this kind: it wraps another error, or a complaint about a file.
        ErrorKind::Other => {
            error.get_ref().and_then(|inner| of_type(inner)).unwrap_or(Status::BadInput)
        }
        _ => Status::Unreachable,
    }
}

fn of_client(error: &ClientError) -> Status {
    match error {
        ClientError::Refused(_) | ClientError::Unverified(_) => Status::Refused,
        ClientError::BadInput(_) => Status::BadInput,
        ClientError::Unreachable(_) => Status::Unreachable,
    }
}

fn of_export(error: &ExportError) -> Status {
    match error {
        ExportError::Damage(_) => Status::Refused,
        ExportError::UnknownRecord | ExportError::StartsPastTheEnd { .. } => Status::BadInput,
        ExportError::NotAnExport | ExportError::Aborted(_) | ExportError::Cut => {
            Status::Unreachable
        }
        ExportError::Io(error) => of_io(error),
    }
}

/// The help names what the user must change, unless the system has failed.
fn of_advice(error: &WithHelp) -> Status {
    match Status::of(&error.cause) {
        Status::Unreachable => Status::Unreachable,
        Status::Refused | Status::BadInput => Status::BadInput,
    }
}

fn of_air_gap(error: &AirGapError) -> Status {
    match error {
        AirGapError::BadInput(_) => Status::BadInput,
        AirGapError::Export(error) => of_export(error),
        AirGapError::Io(error) => of_io(error),
    }
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use anchorite_broker::Error as BrokerError;
    use anchorite_launcher::Error as LaunchError;
    use anchorite_project::files::with_help;
    use anyhow::{Error, anyhow};

    use super::*;

    #[test]
    fn a_fault_of_the_system_is_not_bad_input_however_it_is_wrapped() {
        for (errno, status) in [
            (Errno::NOSPC, Status::Unreachable),
            (Errno::IO, Status::Unreachable),
            (Errno::MFILE, Status::Unreachable),
            (Errno::PIPE, Status::Unreachable),
            (Errno::NOENT, Status::BadInput),
            (Errno::ACCESS, Status::BadInput),
            (Errno::LOOP, Status::BadInput),
            (Errno::ADDRINUSE, Status::BadInput),
        ] {
            let cause = || io::Error::from(errno);
            let wrapped: [Error; 7] = [
                Error::new(cause()).context("cannot write a file"),
                io::Error::other(cause()).into(),
                BrokerError::Local(Error::new(cause()).context("cannot write a file")).into(),
                ExportError::Io(cause()).into(),
                AirGapError::Export(ExportError::Io(cause())).into(),
                with_help(cause(), "free some space").context("cannot write a file"),
                LaunchError::Write { path: "a".into(), cause: cause() }.into(),
            ];
            for error in wrapped {
                assert_eq!(Status::of(&error), status, "{error:#}");
            }
        }
        assert_eq!(Status::of(&getrandom::Error::UNEXPECTED.into()), Status::Unreachable);
        assert_eq!(Status::of(&anyhow!("--since must come before --until")), Status::BadInput);
    }
}
