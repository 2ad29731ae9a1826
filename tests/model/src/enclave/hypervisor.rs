//! Runs one enclave under QEMU, and serves its devices until it ends.

use std::os::fd::AsRawFd as _;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context as _, Result, bail};
use rustix::event::{Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::eif::Eif;
use super::loader;
use super::nsm::Nsm;
use super::settings::{CONSOLE_FILE, Entry, Settings, folder};
use super::vhost::Backend;
use super::vsock::Vsock;
use crate::variables::VENDOR_VARIABLE;
use crate::vendor::Vendor;

/// What `run-enclave` was asked for.
#[derive(Default)]
pub(super) struct Request {
    pub image: PathBuf,
    pub name: String,
    pub cid: u32,
    pub cpus: u32,
    pub memory_mib: u64,
    pub debug: bool,
}

/// Returns when the guest has stopped, or the test has removed its folder.
pub(super) fn hold(request: &Request) -> Result<()> {
    let settings = Settings::from_environment()?;
    let folder = folder()?;
    let mut qemu = Command::new(&settings.qemu);
    qemu.args([
        "-nodefaults",
        "-no-user-config",
        "-no-reboot",
        "-display",
        "none",
        "-accel",
        "tcg",
    ]);
    qemu.args(["-cpu", if settings.old_devices { "max,x2apic=off" } else { "max" }]);
    qemu.args(["-smp", &request.cpus.to_string(), "-m", &request.memory_mib.to_string()]);
    qemu.args(["-serial", &format!("file:{}", folder.join(CONSOLE_FILE).display())]);
    qemu.args(["-global", &format!("virtio-mmio.force-legacy={}", settings.old_devices)]);

    let mut inherited = Vec::new();
    let mut attach = |qemu: &mut Command, name: &str, configuration: Vec<u8>| -> Result<Backend> {
        let (ours, theirs) = UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        qemu.args(["-chardev", &format!("socket,id={name},fd={}", theirs.as_raw_fd())]);
        inherited.push(theirs);
        Ok(Backend::new(ours, configuration))
    };
    let backend = attach(&mut qemu, "vsock", u64::from(request.cid).to_le_bytes().into())?;
    let mut vsock = Vsock::new(backend, request.cid, folder.clone(), settings.lie);
    let mut nsm = None;
    let mut files = Vec::new();
    if settings.entry == Entry::QemuMachine {
        qemu.args(["-machine", "nitro-enclave,vsock=vsock", "-kernel"]).arg(&request.image);
    } else {
        let eif = Eif::read(&fs::read(&request.image)?)?;
        let vendor = env::var_os(VENDOR_VARIABLE).context(VENDOR_VARIABLE)?;
        let Vendor::Aws(aws) = Vendor::load(vendor.as_ref())? else {
            bail!("the vendor is not AWS")
        };
        let pcrs = if request.debug || settings.debug { [[0; 48]; 3] } else { eif.pcrs };
        let backend = attach(&mut qemu, "nsm", Vec::new())?;
        nsm = Some(Nsm {
            backend,
            aws,
            pcrs,
            indefinite_maps: settings.old_devices,
            lie: settings.lie,
        });
        qemu.args(["-device", "vhost-user-vsock-device,chardev=vsock"]);
        qemu.args(["-device", "vhost-user-test-device,chardev=nsm,virtio-id=33,vq_size=2"]);
        files = loader::load(&mut qemu, &eif, request.memory_mib << 20, &settings)?;
    }
    let mut qemu = anchorite_launcher::spawn_tied(qemu).context("cannot start QEMU")?;
    drop((inherited, files));
    if settings.cpu_seconds.is_some() {
        let limit = Rlimit { current: settings.cpu_seconds, maximum: settings.cpu_seconds };
        prlimit(Some(Pid::from_child(&qemu)), Resource::Cpu, limit)?;
    }

    while vsock.backend.is_connected() && folder.exists() {
        let mut waits = vsock.waits();
        waits.extend(nsm.iter().flat_map(|nsm| nsm.backend.waits()));
        poll(&mut waits, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }))?;
        vsock.serve()?;
        nsm.as_mut().map(Nsm::serve).transpose()?;
    }
    Ok(qemu.kill().and_then(|()| qemu.wait()).map(drop)?)
}
