//! Stands in for `nitro-cli` 1.5: its two commands' arguments, output, memory rules and exit statuses.

use std::fs::{self, File};
use std::io::{ErrorKind, Read as _, Write as _};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::hypervisor::{self, Request};
use super::settings::{CONSOLE_FILE, LOG_FILE, Lie, Settings, folder};

/// The first arguments that [`run`] takes. The last is the model's own, for the process that it leaves.
pub const COMMANDS: [&str; 3] = ["run-enclave", "terminate-enclave", HOLD];

const HOLD: &str = "hold-enclave";
const HEARTBEAT: u8 = 0xB7;
const HEARTBEAT_PORT: &str = "9000";
const ID_PREFIX: &str = "i-0123456789abcdef0-enc";
/// The huge pages that the parent has set aside.
const POOL_MIB: u64 = 4096;

/// Runs one of the [`COMMANDS`].
pub fn run(arguments: &[String]) -> ExitCode {
    let outcome = match arguments {
        [command, rest @ ..] if command == "run-enclave" => run_enclave(rest),
        [command, rest @ ..] if command == HOLD => {
            parse(rest).and_then(|request| hypervisor::hold(&request))
        }
        [_, option, id] if option == "--enclave-id" => terminate(id),
        _ => Err(anyhow::anyhow!("terminate-enclave takes --enclave-id")),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::from(error.downcast_ref::<Refusal>().map_or(2, |refusal| refusal.0))
}

/// One of `nitro-cli`'s numbered errors.
#[derive(Debug)]
struct Refusal(u8, &'static str);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "[ E{} ] {}", self.0, self.1)
    }
}

fn parse(arguments: &[String]) -> Result<Request> {
    let mut request = Request::default();
    let mut words = arguments.iter();
    while let Some(option) = words.next() {
        let mut value = || words.next().with_context(|| format!("{option} needs a value"));
        match option.as_str() {
            "--eif-path" => request.image = value()?.into(),
            "--enclave-name" => request.name = value()?.into(),
            "--enclave-cid" => request.cid = value()?.parse()?,
            "--cpu-count" => request.cpus = value()?.parse()?,
            "--memory" => request.memory_mib = value()?.parse()?,
            "--debug-mode" => request.debug = true,
            _ => bail!("unexpected argument {option}"),
        }
    }
    ensure!((4..u32::MAX).contains(&request.cid), "that CID is not for enclaves");
    ensure!(request.cpus > 0, "--cpu-count is required");
    Ok(request)
}

fn run_enclave(arguments: &[String]) -> Result<()> {
    let request = parse(arguments)?;
    let settings = Settings::from_environment()?;
    let factor = if settings.lie == Some(Lie::AnyRamWillDo) { 1 } else { 4 };
    let least = (factor * fs::metadata(&request.image)?.len()).max(64 << 20);
    ensure!(request.memory_mib << 20 >= least, Refusal(26, "Insufficient memory requested."));
    ensure!(
        request.memory_mib <= POOL_MIB && request.memory_mib.is_multiple_of(2),
        Refusal(27, "Insufficient memory available.")
    );

    fs::write(folder()?.join(CONSOLE_FILE), "")?;
    let port = folder()?.join(HEARTBEAT_PORT);
    let listener = UnixListener::bind(&port)?;
    let mut holder = Command::new(std::env::current_exe()?);
    holder.arg(HOLD).args(arguments).process_group(0);
    let mut holder = holder.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log()?).spawn()?;
    eprintln!("Started enclave with enclave-cid: {}", request.cid);
    let answered = answer_heartbeat(&listener, &mut holder, &settings);
    fs::remove_file(port)?;
    answered.inspect_err(|_| drop(holder.kill()))?;

    let id = format!("{ID_PREFIX}{:x}", holder.id());
    fs::write(folder()?.join(&id), "")?;
    let started = json!({
        "EnclaveName": request.name,
        "EnclaveID": id,
        "ProcessID": holder.id(),
        "EnclaveCID": request.cid,
        "NumberOfCPUs": request.cpus,
        "CPUIDs": Vec::from_iter(1..=request.cpus),
        "MemoryMiB": request.memory_mib,
    });
    println!("{started:#}");
    Ok(())
}

/// Gives up as soon as the guest has stopped, where the real program waits for its timeout.
fn answer_heartbeat(
    listener: &UnixListener,
    holder: &mut Child,
    settings: &Settings,
) -> Result<()> {
    const NO_HEARTBEAT: Refusal = Refusal(36, "Enclave boot failure.");
    let deadline = Instant::now() + Duration::from_mins(2);
    listener.set_nonblocking(true)?;
    let mut stream = loop {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            accepted => break accepted?.0,
        }
        let console = fs::read_to_string(folder()?.join(CONSOLE_FILE)).unwrap_or_default();
        let has_stopped = console.contains("stopped: ") && console.ends_with('\n');
        ensure!(!has_stopped && holder.try_wait()?.is_none(), NO_HEARTBEAT);
        ensure!(Instant::now() < deadline, NO_HEARTBEAT);
        std::thread::sleep(Duration::from_millis(10));
    };
    let mut byte = [0];
    ensure!(stream.read(&mut byte)? == 1 && byte == [HEARTBEAT], NO_HEARTBEAT);
    let lies = settings.lie == Some(Lie::WrongHeartbeat);
    Ok(stream.write_all(&[HEARTBEAT + u8::from(lies)])?)
}

/// Ends only a process that `run-enclave` has left for this folder.
fn terminate(id: &str) -> Result<()> {
    let unknown = Refusal(11, "Socket error.");
    ensure!(fs::remove_file(folder()?.join(id)).is_ok(), unknown);
    let pid = i32::from_str_radix(id.strip_prefix(ID_PREFIX).context("no such id")?, 16)?;
    kill_process(Pid::from_raw(pid).context("no such id")?, Signal::KILL)?;
    writeln!(log()?, "terminated {id}")?;
    println!("{:#}", json!({ "EnclaveID": id, "Terminated": true }));
    Ok(())
}

fn log() -> Result<File> {
    Ok(File::options().append(true).create(true).open(folder()?.join(LOG_FILE))?)
}
