//! Starts the emulator with the hypervisor in it, and serves the hypervisor's requests.

use std::env;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read as _, Write as _};
use std::os::fd::AsRawFd;
use std::process::Command;

use anchorite_measurement::digest::Digest;
use anchorite_measurement::predict::ovmf::SnpLayout;
use anchorite_measurement::predict::snp::HashTable;
use anyhow::{Context as _, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use sev::measurement::snp::{SnpMeasurementArgs, snp_calc_launch_digest};
use sev::measurement::vmsa::GuestFeatures;
use sev::parser::ByteParser as _;

use crate::arguments::{Arguments, SEPT_VE_DISABLE, TD_DEBUG, Tee};
use crate::firmware::TdxFirmware;
use crate::mailbox::{DOORBELL, Request, Trick, Word};
use crate::ram::Ram;
use crate::secure_processor::SecureProcessor;
use crate::trust_domain::TrustDomain;
use crate::vendor::{Amd, Intel, SnpReport, Vendor};
use crate::{HYPERVISOR, TRICKS_VARIABLE, VENDOR_VARIABLE};

pub enum Ending {
    /// The guest, or the firmware, ended the VM as it may.
    Stopped,
    Violation,
}

/// Runs a VM to its end, given the arguments that real QEMU would get.
pub fn run(arguments: &[String]) -> Result<Ending> {
    let arguments = Arguments::parse(arguments)?;
    let names = env::var(TRICKS_VARIABLE).unwrap_or_default();
    let tricks = names.split_terminator(',').map(|name| serde_json::from_value(name.into()));
    let tricks: Vec<Trick> = tricks.collect::<Result<_, _>>().context(TRICKS_VARIABLE)?;
    let (firmware, boot_file) = (Loaded::of(&arguments.firmware)?, Loaded::of(&arguments.kernel)?);
    let hypervisor = Loaded::new(anchorite_image::boot_file(HYPERVISOR, b"")?)?;

    let high = if tricks.contains(&Trick::HighMemory) { 32 << 20 } else { 0 };
    ensure!(arguments.memory >= high + (64 << 20), "the model needs 64 MiB below 4 GiB");
    let low = (arguments.memory - high).min(2 << 30);
    let ram = Ram::new(arguments.memory, low)?;
    ram.play(&tricks);
    ram.set(Word::Vcpus, arguments.vcpus.into());
    ram.set(Word::BootFileSize, boot_file.bytes.len() as u64);
    let chip = Chip::launch(&arguments, &ram, &firmware, &boot_file, &hypervisor)?;

    let (mut doorbell, bell) = io::pipe()?;
    fcntl_setfd(&bell, FdFlags::empty())?;
    let (machine, size) = (&arguments.machine, arguments.memory);
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-machine", &format!("{machine},memory-backend=ram,max-ram-below-4g={low}")])
        .args(["-accel", "tcg", "-cpu", "max,phys-bits=52", "-m", &format!("{size}B"), "-object"])
        .arg(format!("memory-backend-file,id=ram,share=on,size={size},mem-path={}", ram.path()))
        .args(["-chardev", &format!("file,id=doorbell,path={}", path(&bell))])
        .args(["-device", &format!("isa-debugcon,chardev=doorbell,iobase={DOORBELL}")])
        // QEMU sets these itself for a confidential guest.
        .args([
            "-global",
            "virtio-pci.disable-legacy=on",
            "-global",
            "virtio-device.iommu_platform=on",
        ])
        .args(["-bios", &path(&firmware.file), "-kernel", &path(&hypervisor.file)])
        .args(&arguments.others);
    let netdev = arguments.others.iter().skip_while(|word| *word != "-netdev").nth(1);
    if let Some(id) = netdev.and_then(|all| all.split(',').find_map(|it| it.strip_prefix("id="))) {
        qemu.args(["-object", &ram.frame_counter(id)]);
    }
    let mut qemu = anchorite_launcher::spawn_tied(qemu).context("cannot start QEMU")?;
    drop(bell);

    let mut host = Host { ram, chip, boot_file: boot_file.bytes };
    while host.work_until_rung(&mut doorbell)? {
        let (ending, message) = match host.serve() {
            Ok(None) => continue,
            Ok(Some(message)) => (Ending::Stopped, message),
            Err(rule) => (Ending::Violation, format!("violation: {rule}")),
        };
        eprintln!("model: {message}");
        if matches!(ending, Ending::Violation) && host.ram.plays(Trick::Restart) {
            host.reply(&Request::REJECTED);
        } else {
            qemu.kill().and_then(|()| qemu.wait())?;
            return Ok(ending);
        }
    }
    let status = qemu.wait()?;
    ensure!(status.success(), "QEMU ended with {status}");
    Ok(Ending::Stopped)
}

/// A file as it was when the VM started, so that what is measured is what is loaded.
struct Loaded {
    bytes: Vec<u8>,
    file: File,
}

impl Loaded {
    fn of(path: &str) -> Result<Self> {
        Self::new(fs::read(path).with_context(|| format!("could not open {path}"))?)
    }

    fn new(bytes: Vec<u8>) -> Result<Self> {
        let mut file = File::from(memfd_create("copy", MemfdFlags::empty())?);
        file.write_all(&bytes)?;
        Ok(Self { bytes, file })
    }
}

fn path(file: &impl AsRawFd) -> String {
    format!("/dev/fd/{}", file.as_raw_fd())
}

enum Chip {
    Snp(Box<SecureProcessor>),
    Tdx(Box<TrustDomain>),
}

impl Chip {
    fn launch(
        arguments: &Arguments,
        ram: &Ram,
        firmware: &Loaded,
        boot_file: &Loaded,
        hypervisor: &Loaded,
    ) -> Result<Self> {
        const POLICY_DEBUG: u64 = 1 << 19;
        let vendor = env::var_os(VENDOR_VARIABLE).map(|file| Vendor::load(file.as_ref()));
        let with = |trick, bits| if ram.plays(trick) { bits } else { 0 };
        match (&arguments.tee, vendor.transpose().context(VENDOR_VARIABLE)?) {
            (Tee::Snp { .. }, Some(Vendor::Intel(_))) => bail!("this host has no SEV-SNP"),
            (Tee::Tdx { .. }, Some(Vendor::Amd(_))) => bail!("this host has no TDX"),
            (&Tee::Snp { cpu, policy, kernel_hashes }, vendor) => {
                let digest = snp_calc_launch_digest(SnpMeasurementArgs {
                    vcpus: arguments.vcpus,
                    vcpu_type: cpu,
                    ovmf_file: path(&firmware.file).into(),
                    guest_features: GuestFeatures(1),
                    kernel_file: kernel_hashes.then(|| path(&boot_file.file).into()),
                    initrd_file: None,
                    append: None,
                    ovmf_hash_str: None,
                    vmm_type: None,
                })?;
                let measurement = digest.to_bytes()?;
                if kernel_hashes {
                    // The real firmware still makes its check, of the file that it starts.
                    let table = HashTable::for_boot_file(Digest::of(&hypervisor.bytes));
                    let address = SnpLayout::read(&firmware.bytes)?.hash_table_address;
                    ram.write(address.into(), &table.to_bytes());
                }
                let amd = if let Some(Vendor::Amd(amd)) = vendor { amd } else { Amd::generate() };
                let policy = policy | with(Trick::Debug, POLICY_DEBUG);
                let report = SnpReport { measurement, policy, ..SnpReport::default() };
                Ok(Self::Snp(SecureProcessor::new(amd, report).into()))
            }
            (&Tee::Tdx { attributes, can_quote }, vendor) => {
                ram.set(Word::Tdx, 1);
                let intel =
                    if let Some(Vendor::Intel(intel)) = vendor { intel } else { Intel::generate() };
                let attributes = attributes & !with(Trick::UnsafeFeatures, SEPT_VE_DISABLE)
                    | with(Trick::Debug, TD_DEBUG);
                let firmware = TdxFirmware::load(&firmware.bytes)?;
                Ok(Self::Tdx(
                    TrustDomain::new(can_quote.then_some(intel), firmware, attributes).into(),
                ))
            }
        }
    }
}

struct Host {
    ram: Ram,
    chip: Chip,
    boot_file: Vec<u8>,
}

impl Host {
    /// Returns false once QEMU has ended.
    fn work_until_rung(&mut self, doorbell: &mut PipeReader) -> io::Result<bool> {
        const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
        while let Chip::Tdx(domain) = &mut self.chip
            && domain.give_quotes(&self.ram)
            && poll(&mut [PollFd::new(doorbell, PollFlags::IN)], Some(&PAUSE))? == 0
        {}
        Ok(doorbell.read(&mut [0])? == 1)
    }

    /// Returns a message if the guest has stopped. An error is a rule that it broke.
    fn serve(&mut self) -> Result<Option<String>> {
        let ram = &self.ram;
        let arguments = [0, 8, 16, 24].map(|offset| ram.get(Word::Arguments.address() + offset));
        let [a, b, c, _] = arguments;
        let message = || {
            Ok::<_, anyhow::Error>(String::from_utf8(
                ram.read(Word::Message.address(), a.try_into()?),
            )?)
        };
        let mut results = [0; 2];
        match (ram.word(Word::Request), &mut self.chip) {
            (Request::STOPPED, _) => return message().map(Some),
            (Request::VIOLATION, _) => bail!(message()?),
            (Request::LOAD, _) => ram.write(a, &self.boot_file),
            (Request::START, Chip::Snp(processor)) => ram.write(a, &processor.secrets_page()),
            (Request::START, Chip::Tdx(domain)) => {
                results = domain.start(ram, &self.boot_file, b, c)
            }
            (Request::LEAVE_FIRMWARE, Chip::Snp(_)) => {}
            (Request::LEAVE_FIRMWARE, Chip::Tdx(domain)) => {
                results[0] = domain.leave_firmware(ram, a == 1)
            }
            (Request::GUEST_REQUEST, Chip::Snp(processor)) => {
                results = processor.request(ram, arguments)?
            }
            (Request::EXTEND, Chip::Tdx(domain)) => domain.extend(b.try_into()?, &ram.read(a, 48)),
            (Request::REPORT, Chip::Tdx(domain)) => ram.write(a, &domain.td_report(ram.array(b))),
            (Request::QUOTE, Chip::Tdx(domain)) => domain.request_quote(ram, a, b)?,
            (other, _) => bail!("the model itself failed: there is no request {other}"),
        }
        self.reply(&results);
        Ok(None)
    }

    fn reply(&self, results: &[u64]) {
        let bytes: Vec<u8> = results.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.ram.write(Word::Arguments.address(), &bytes);
        self.ram.clear_request();
    }
}
