//! The exit status for errors in building, booting and keeping a VM.

use std::error::Error as StdError;

use anchorite_broker::Error as BrokerError;
use anchorite_dispatch::admission::Rejection;
use anchorite_engine::recipe::BuildError;
use anchorite_firmware::FirmwareError;
use anchorite_image::LayoutError;
use anchorite_launcher::Error as LaunchError;

use super::{Status, of_io};

pub fn of_type(error: &(dyn StdError + 'static)) -> Option<Status> {
    (error.downcast_ref().map(of_broker))
        .or(error.downcast_ref().map(of_launch))
        .or(error.downcast_ref().map(of_firmware))
        .or(error.downcast_ref().map(of_engine))
        .or(error.downcast_ref().and_then(of_layout))
        .or(error.is::<Rejection>().then_some(Status::Refused))
}

fn of_broker(error: &BrokerError) -> Status {
    match error {
        BrokerError::Refused(_) | BrokerError::Damaged(_) => Status::Refused,
        BrokerError::Later(_) => Status::Unreachable,
        BrokerError::Local(error) => Status::of(error),
        BrokerError::Link(error) => of_io(error),
    }
}

fn of_launch(error: &LaunchError) -> Status {
    match error {
        LaunchError::Missing { .. } | LaunchError::Start(_) => Status::Unreachable,
        LaunchError::Read { cause, .. }
        | LaunchError::Write { cause, .. }
        | LaunchError::Listen { cause, .. } => of_io(cause),
        _ => Status::BadInput,
    }
}

fn of_firmware(error: &FirmwareError) -> Status {
    match error {
        FirmwareError::Fetch(_) | FirmwareError::MissingTool(_) => Status::Unreachable,
        FirmwareError::Io { cause, .. } => of_io(cause),
        FirmwareError::NoCache => Status::BadInput,
        _ => Status::Refused,
    }
}

fn of_engine(error: &BuildError) -> Status {
    match error {
        BuildError::Io { cause, .. } => of_io(cause),
        BuildError::NoCache => Status::BadInput,
        BuildError::WrongSource { .. } => Status::Refused,
        _ => Status::Unreachable,
    }
}

fn of_layout(error: &LayoutError) -> Option<Status> {
    match error {
        LayoutError::Io { cause, .. } => Some(of_io(cause)),
        _ => None,
    }
}
