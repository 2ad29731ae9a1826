//! Where this device keeps its sign-ins, and how a principal's file is read.

use std::env;
use std::path::{Path, PathBuf};

use anchorite_client::Credentials;
use anchorite_client::login::Login;
use anchorite_measurement::pins::Pins;
use anchorite_project::test_state::{INSTANCE, TestState};
use anchorite_project::{files, keys};
use anchorite_wire::name::check_name;
use anchorite_wire::policy::Tee;
use anyhow::{Context as _, Result, bail};

use crate::output::{Failure, Status};
use crate::target::SERVING;

/// The file in the test state that holds the address of the test broker's HTTPS port.
pub const TEST_BROKER: &str = "broker-url";

/// The file of the sign-in that commands use for the instance with these pins. A test boot's lies in its
/// project, and any other in the user's configuration folder.
pub fn path(pins: &Pins) -> Result<PathBuf> {
    if let Some(test) = test_state(pins) {
        return Ok(test.path("login.json"));
    }
    let instance = pins.instance.as_deref().unwrap_or(INSTANCE);
    check_name("instance", instance)?;
    let chosen = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let folder = chosen.or_else(|| Some(env::home_dir()?.join(".config")));
    let folder = folder.context("there is no home folder to keep a sign-in in")?;
    Ok(folder.join("anchorite/logins").join(format!("{instance}-{}.json", pins.broker.0)))
}

/// The sign-in at [`path`], if there is one.
pub fn find(pins: &Pins) -> Result<Option<Credentials>> {
    let path = path(pins).ok().filter(|path| path.exists());
    Ok(path.map(|path| read(&path)).transpose()?.map(Credentials::from))
}

pub fn read(path: &Path) -> Result<Login> {
    let text = files::text(path, files::read_secret(path)?)?;
    Login::parse(&text).with_context(|| path.display().to_string())
}

/// Reads what `--key` names: a sign-in, or a fixed principal's key.
pub fn credentials(path: &Path) -> Result<Credentials> {
    let bytes = files::read_secret(path)?;
    let is_json = files::text(path, bytes).is_ok_and(|text| text.trim_start().starts_with('{'));
    Ok(if is_json { read(path)?.into() } else { keys::read(path)?.into() })
}

/// The HTTPS port of the broker of this project's `run`, if the pins are for that.
pub fn test_broker(pins: &Pins) -> Result<Option<String>> {
    let Some(test) = test_state(pins) else { return Ok(None) };
    if !test.path(SERVING).exists() {
        let message =
            "this project is not running\n  help: start `anchorite run` in another terminal";
        bail!(Failure::new(Status::Unreachable, message));
    }
    files::read_text(&test.path(TEST_BROKER)).map(Some)
}

/// This project's test state, if the pins are for its test boots.
pub fn test_state(pins: &Pins) -> Option<TestState> {
    let state = TestState::of(Path::new(""));
    let is_ours =
        pins.tee == Tee::None && state.broker_key().is_ok_and(|key| key.public() == pins.broker);
    is_ours.then_some(state)
}
