//! The broker of a test boot, in a process of its own. It reads the launch's token from standard input,
//! and prints its address once it listens.

use std::io::{self, BufRead as _, Write as _};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anchorite_broker::{Admits, Broker};
use anchorite_project::files::{self, with_help};
use anchorite_project::test_state::{INSTANCE, START_AGAIN, TestState};
use anchorite_wire::keys::Secret;
use anyhow::{Context as _, Result, bail};
use tokio::net::TcpListener;

use crate::logins::TEST_BROKER;
use crate::output::{Failure, Status};

pub const NAME: &str = "test-broker";

/// The broker's process, which ends when this is dropped.
pub struct Process {
    pub child: Child,
    pub address: SocketAddr,
}

impl Process {
    pub fn start(token: &Secret) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([NAME, "--json"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = anchorite_launcher::spawn_tied(command).context("cannot start the broker")?;
        let mut process = Self { child, address: (Ipv4Addr::LOCALHOST, 0).into() };
        let (mut input, output) = process
            .child
            .stdin
            .take()
            .zip(process.child.stdout.take())
            .context("both are piped")?;
        writeln!(input, "{}", token.0)?;
        let line = io::BufReader::new(output).lines().next().transpose()?.unwrap_or_default();
        let Ok(address) = line.parse() else { bail!(process.failure(&line)?) };
        process.address = address;
        Ok(process)
    }

    /// The error that the broker printed as `line` before it ended, with its exit status.
    fn failure(&mut self, line: &str) -> io::Result<Failure> {
        let ended = self.child.wait()?;
        let is_its = |status: &Status| ended.code() == Some(*status as i32);
        let status = [Status::Refused, Status::BadInput].into_iter().find(is_its);
        let printed = serde_json::from_str::<serde_json::Value>(line).unwrap_or_default();
        let silent = format!("the broker stopped at once ({ended})");
        let message = printed["error"].as_str().unwrap_or(&silent);
        Ok(Failure::new(status.unwrap_or(Status::Unreachable), message))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Whatever it has acknowledged is durable, so it needs no warning.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub async fn serve() -> Result<()> {
    let token = Secret(io::stdin().lines().next().context("no token was given")??.parse()?);
    let state = TestState::of(Path::new(""));
    let home = state.home()?;
    // `run` should say what is wrong now, and not have its guest wait for a repair.
    home.read(INSTANCE).map_err(|error| with_help(error, START_AGAIN))?;
    // Only the owner starts a test boot, so that is leave enough after `instance stop`.
    home.start(INSTANCE)?;
    home.ensure_keyring()?;
    let broker = Broker::new(home, Admits::TestBoot(token), super::broker::say)?;
    // A team's console is given this address, so it stays the same if it can.
    let last = files::read_text(&state.path(TEST_BROKER)).unwrap_or_default();
    let port = last.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(0);
    let https = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
    };
    files::write_private(&state.path(TEST_BROKER), format!("https://{}", https.local_addr()?))?;
    tokio::spawn(broker.clone().serve_https(https, vec![Ipv4Addr::LOCALHOST.to_string()])?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    writeln!(io::stdout(), "{}", listener.local_addr()?)?;
    match broker.serve(listener).await {}
}
