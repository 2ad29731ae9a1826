//! The traits that the kernel implements, and through which the gateway reaches everything outside it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

/// The TCP port on which the guest serves.
pub const PORT: u16 = 443;

/// The name of the fw_cfg file that holds the launcher's hints.
pub const HINTS_FILE: &str = "opt/anchorite/hints";

/// Where a disk holds the hints, on the partition of the boot file. The firmware does not measure it.
pub const HINTS_ON_DISK: &str = "HINTS.TXT";

/// The most bytes of hints that the guest takes, however they come.
pub const LARGEST_HINTS: usize = 64 * 1024;

/// A boxed future. It need not be `Send`, since the guest has one thread.
pub type Task<'a, T = ()> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// A TCP connection. Dropping it sends what was written, then closes it.
pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// A kind of confidential VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    /// AMD SEV-SNP.
    Snp,
    /// Intel TDX.
    Tdx,
    /// AWS Nitro Enclaves.
    Nitro,
}

/// The hardware's signed statement of what this guest is.
#[derive(Clone)]
pub struct Report {
    /// The SEV-SNP report, the TDX quote, or the enclave's attestation document.
    pub signed: Vec<u8>,
    /// The host's certificate table, which may be empty, or the firmware's event log.
    pub support: Vec<u8>,
}

/// Tasks, and the guest's one clock and one source of randomness.
pub trait Runtime {
    /// Runs `task` in the background. Tasks run in the order in which they were woken.
    fn spawn(&self, task: Task<'static>);

    /// The time since boot. It never goes back, but the host can stop it or speed it up.
    fn uptime(&self) -> Duration;

    /// Finishes when `duration` of uptime has passed. Dropping it frees its timer.
    fn sleep(&self, duration: Duration) -> Task<'static>;

    /// Fills `bytes` with randomness fit for keys.
    fn random(&self, bytes: &mut [u8]);
}

/// The whole machine.
pub trait Machine: Runtime {
    /// The policy that was built into the boot file, and so is measured.
    fn policy(&self) -> &'static [u8];

    /// The kind of confidential VM that this is, or `None` for an ordinary VM.
    fn hardware(&self) -> Option<Hardware>;

    /// Asks the hardware to sign `data`. It ends within a bounded time. Ask for one at a time.
    fn report(&self, data: [u8; 64]) -> Task<'_, io::Result<Report>>;

    /// The contents of [`HINTS_ON_DISK`] or [`HINTS_FILE`]. The host chooses them freely.
    fn hints(&self) -> &[u8];

    /// The next connection to [`PORT`].
    fn accept(&self) -> Task<'_, Box<dyn Stream>>;

    /// A few of the addresses that DNS has for `name`, and at least one. It first waits for the
    /// network to come up.
    fn resolve<'a>(&'a self, name: &'a str) -> Task<'a, io::Result<Vec<Ipv4Addr>>>;

    /// Opens a connection, first waiting for the network to come up.
    fn connect(&self, address: SocketAddr) -> Task<'_, io::Result<Box<dyn Stream>>>;

    /// The most connections that can be open at once. The machine keeps their buffers in reserve.
    fn connection_limit(&self) -> usize;

    /// The bytes of heap that are neither in use nor in the machine's reserve.
    fn free_memory(&self) -> usize;

    /// Writes a line to the console. The host reads it, so it must hold no data.
    fn say(&self, line: &str);
}

/// `N` random bytes.
pub fn random<const N: usize>(runtime: &dyn Runtime) -> [u8; N] {
    let mut bytes = [0; N];
    runtime.random(&mut bytes);
    bytes
}
