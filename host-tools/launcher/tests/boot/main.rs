//! Boots the kernel's self-test under emulation, through the launcher and the boot-file writer.

#[path = "../../../../image/guest/compile.rs"]
mod compile;
mod file;
mod kernel;
mod launch;
mod network;

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anchorite_launcher::{Accelerator, TestBoot, Vm};
use tempfile::TempDir;

/// Only a hung test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const EMULATED: Accelerator = Accelerator::Tcg { reason: "tests behave the same everywhere" };

static SELFTEST: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    compile::compile(workspace, target, "selftest").unwrap()
});

/// A boot of the self-test named by `hints`, from a folder with an awkward name.
fn plan(hints: &str, policy: &[u8]) -> (TestBoot, TempDir) {
    let folder = TempDir::with_prefix("a,b é=").unwrap();
    let boot_file = folder.path().join("boot, file.efi");
    std::fs::write(&boot_file, anchorite_image::boot_file(&SELFTEST, policy).unwrap()).unwrap();
    let plan = TestBoot {
        boot_file,
        firmware: None,
        hints: hints.into(),
        memory_mib: 128,
        listen: ANY_PORT,
        broker: ANY_PORT,
    };
    (plan, folder)
}

struct Guest {
    vm: Vm,
    console: Receiver<String>,
}

impl Guest {
    fn run(hints: &str) -> Self {
        Self::start(&plan(hints, b"policy").0)
    }

    fn start(plan: &TestBoot) -> Self {
        let mut vm = plan.start_with(&EMULATED).unwrap();
        Self { console: vm.take_console().unwrap(), vm }
    }

    /// The next line, or `None` once QEMU has ended.
    fn line(&self) -> Option<String> {
        match self.console.recv_timeout(PATIENCE) {
            Ok(line) => Some(line.strip_prefix("anchorite: ").unwrap_or(&line).into()),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the guest hangs"),
        }
    }

    fn lines_until_stopped(&self) -> Vec<String> {
        std::iter::from_fn(|| self.line()).collect()
    }

    fn connect(&self) -> TcpStream {
        connect(self.vm.address())
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}
