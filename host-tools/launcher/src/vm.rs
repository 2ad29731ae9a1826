//! The test boot: QEMU with no TEE, on a cable that leads only to this process.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use anchorite_machine::HINTS_FILE;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::child::inherit;
use crate::{Accelerator, Error, accelerator, cable, console, find_ovmf, find_qemu, spawn_tied};

/// Lines that nobody reads are dropped past this many, so that the guest never waits for us.
const UNREAD_LINES: usize = 1024;

/// A VM to start.
pub struct TestBoot {
    pub boot_file: PathBuf,
    /// `None` for the distribution's OVMF.
    pub firmware: Option<PathBuf>,
    /// Given to the guest through fw_cfg. They appear in no argument and on no disk.
    pub hints: Vec<u8>,
    pub memory_mib: u32,
    /// Connections to this address reach the guest's port. Port 0 takes any free port.
    pub listen: SocketAddr,
    /// Where the guest's connections to [`crate::BROKER_IN_GUEST`] lead.
    pub broker: SocketAddr,
}

/// A running VM. Dropping it kills QEMU and frees the port.
pub struct Vm {
    qemu: Arc<Mutex<Child>>,
    address: SocketAddr,
    console: Option<Receiver<String>>,
    cable: Option<JoinHandle<()>>,
}

impl TestBoot {
    /// Returns at once. Connections that are made before the guest is up wait for it.
    pub fn start(&self) -> Result<Vm, Error> {
        self.start_with(&accelerator(&find_qemu()?, &self.firmware()?)?)
    }

    /// Like [`TestBoot::start`], for a caller that has chosen the accelerator.
    pub fn start_with(&self, accelerator: &Accelerator) -> Result<Vm, Error> {
        let command = accelerator.command(&find_qemu()?, &self.firmware()?);
        let (boot_file, size) = open(&self.boot_file)?;
        // The firmware holds three copies of the file while it loads it.
        let needed = 80 + (3 * size).div_ceil(1 << 20);
        if u64::from(self.memory_mib) < needed {
            return Err(Error::TooLittleMemory { given: self.memory_mib, needed });
        }
        let listener = cable::listen(self.listen)
            .map_err(|cause| Error::Listen { address: self.listen, cause })?;
        self.launch(command, boot_file, listener).map_err(Error::Start)
    }

    fn firmware(&self) -> Result<PathBuf, Error> {
        let path = self.firmware.clone().map_or_else(find_ovmf, Ok)?;
        open(&path).map(|_| path)
    }

    fn launch(
        &self,
        mut command: Command,
        boot_file: File,
        listener: std::net::TcpListener,
    ) -> io::Result<Vm> {
        // QEMU gets the file that was checked, even if a new build replaces it meanwhile.
        let boot_file = inherit(&mut command, boot_file);
        command.args([
            "-m",
            &self.memory_mib.to_string(),
            "-kernel",
            &format!("/dev/fd/{boot_file}"),
        ]);
        if !self.hints.is_empty() {
            let mut hints = File::from(memfd_create("hints", MemfdFlags::CLOEXEC)?);
            hints.write_all(&self.hints)?;
            let hints = inherit(&mut command, hints);
            command.args(["-fw_cfg", &format!("name={HINTS_FILE},file=/dev/fd/{hints}")]);
        }
        let (our_end, their_end) = UnixStream::pair()?;
        let their_end = inherit(&mut command, their_end);
        let card = "virtio-net-pci,netdev=cable,iommu_platform=on,disable-legacy=on,romfile=";
        command.args(["-netdev", &format!("socket,id=cable,fd={their_end}")]);
        command.args(["-device", &format!("{card},host_mtu={}", cable::MTU)]);
        let ((serial, serial_end), (errors, errors_end)) = (io::pipe()?, io::pipe()?);
        command.stdout(serial_end).stderr(errors_end);

        let address = listener.local_addr()?;
        let cable = cable::Cable::new(our_end, listener, self.broker)?;
        let qemu = Arc::new(Mutex::new(spawn_tied(command)?));
        let (lines, console) = mpsc::sync_channel(UNREAD_LINES);
        let give_up = {
            let (qemu, lines) = (Arc::clone(&qemu), lines.clone());
            move |reason: String| {
                let _ = lines.try_send(format!("anchorite: stopped: {reason}"));
                let _ = lock(&qemu).kill();
            }
        };
        let (qemu_lines, cable_broke) = (lines.clone(), give_up.clone());
        thread::spawn(move || {
            console::lines(errors).for_each(|line| drop(qemu_lines.try_send(line)))
        });
        thread::spawn(move || {
            for line in console::lines(serial) {
                if line.starts_with("anchorite: ") {
                    let _ = lines.try_send(line);
                } else if line.contains("BdsDxe: ") {
                    // The firmware has gone on to other devices, and would end up in its shell.
                    return give_up("the firmware could not start the boot file".into());
                }
            }
        });
        let cable = thread::spawn(move || {
            if let Err(error) = cable.run() {
                cable_broke(format!("the VM's network failed: {error}"));
            }
        });
        Ok(Vm { qemu, address, console: Some(console), cable: Some(cable) })
    }
}

impl Vm {
    /// QEMU's process id.
    pub fn pid(&self) -> u32 {
        lock(&self.qemu).id()
    }

    /// The address that leads to the guest.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The guest's lines, which start with `anchorite: `, and QEMU's own messages. The channel
    /// closes once QEMU has ended. It can be taken once.
    pub fn take_console(&mut self) -> Option<Receiver<String>> {
        self.console.take()
    }

    /// How QEMU ended, if it has. A guest that stops itself gives success, and a line that says why.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        lock(&self.qemu).try_wait()
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let mut qemu = lock(&self.qemu);
        let ended = qemu.kill().and_then(|()| qemu.wait()).is_ok();
        drop(qemu);
        if let Some(cable) = self.cable.take().filter(|_| ended) {
            let _ = cable.join();
        }
    }
}

fn lock(qemu: &Mutex<Child>) -> MutexGuard<'_, Child> {
    qemu.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open(path: &Path) -> Result<(File, u64), Error> {
    let with_size = |file: File| match file.metadata()? {
        metadata if metadata.is_file() => Ok((file, metadata.len())),
        _ => Err(io::Error::other("it is not a file")),
    };
    File::open(path).and_then(with_size).map_err(|cause| Error::Read { path: path.into(), cause })
}
