//! The launch description, from which both QEMU's arguments and the measurements come.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anchorite_wire::policy::Tee;
use serde::{Deserialize, Serialize};

/// The most vCPUs that the firmware starts.
pub const MAX_VCPUS: u32 = 64;

/// Everything about a launch, besides firmware and boot file, that evidence depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "tee", rename_all = "lowercase", deny_unknown_fields)]
pub enum Launch {
    /// A test boot: any firmware will do, and nothing is measured or confidential.
    None {},
    Snp {
        cpu: Cpu,
        vcpus: u32,
        /// The `SEV_FEATURES` field of each vCPU.
        features: u64,
        /// The guest policy, which a report carries beside the measurement.
        policy: u64,
    },
    /// The firmware insists on one vCPU, and nothing else about the machine is pinned.
    Tdx {},
}

/// A CPU model that QEMU can give to an SEV-SNP guest. Its signature is in the launch digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Cpu {
    Generic,
    Rome,
    Milan,
    #[default]
    Genoa,
    Turin,
}

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("the CPU type is one of EPYC-Milan, EPYC-Genoa, EPYC-Turin, EPYC-Rome and EPYC-v4")]
    Cpu,
    #[error("a launch has 1 to {MAX_VCPUS} vCPUs, not {0}")]
    Vcpus(u32),
    #[error("the guest runs with SEV features {SNP_ACTIVE:#x} only, not {0:#x}")]
    Features(u64),
    #[error("guest policy {0:#x} lets the host debug or migrate the guest")]
    Policy(u64),
}

/// The one bit of `SEV_FEATURES` that every SEV-SNP guest has.
pub const SNP_ACTIVE: u64 = 1;

/// Bits of the guest policy (SEV-SNP firmware ABI, "Guest Policy").
const POLICY_SMT: u64 = 1 << 16;
const POLICY_ALWAYS_SET: u64 = 1 << 17;
const POLICY_MIGRATION: u64 = 1 << 18;
const POLICY_DEBUG: u64 = 1 << 19;

impl Launch {
    /// The launch of an image for `tee`. Only SEV-SNP depends on `cpu`.
    pub fn new(tee: Tee, cpu: Cpu) -> Self {
        match tee {
            Tee::None => Self::None {},
            Tee::Snp => Self::Snp {
                cpu,
                vcpus: 1,
                features: SNP_ACTIVE,
                policy: POLICY_SMT | POLICY_ALWAYS_SET,
            },
            Tee::Tdx => Self::Tdx {},
        }
    }

    pub fn tee(&self) -> Tee {
        match self {
            Self::None {} => Tee::None,
            Self::Snp { .. } => Tee::Snp,
            Self::Tdx {} => Tee::Tdx,
        }
    }

    /// Refuses a description that is unsafe, or that [`Self::qemu_arguments`] cannot express.
    pub fn check(&self) -> Result<(), LaunchError> {
        match *self {
            Self::Snp { vcpus, .. } if !(1..=MAX_VCPUS).contains(&vcpus) => {
                Err(LaunchError::Vcpus(vcpus))
            }
            Self::Snp { features, .. } if features != SNP_ACTIVE => {
                Err(LaunchError::Features(features))
            }
            Self::Snp { policy, .. } if policy & (POLICY_DEBUG | POLICY_MIGRATION) != 0 => {
                Err(LaunchError::Policy(policy))
            }
            _ => Ok(()),
        }
    }

    /// The QEMU arguments that evidence depends on. The host adds memory and a network card.
    pub fn qemu_arguments(&self, firmware: &Path, boot_file: &Path) -> Vec<OsString> {
        const CONFIDENTIAL: &str = "q35,accel=kvm,confidential-guest-support=tee";
        let machine = match self {
            Self::None {} => "-machine q35 -cpu max -smp 1".to_owned(),
            Self::Snp { cpu, vcpus, policy, .. } => format!(
                "-machine {CONFIDENTIAL} -cpu {cpu} -smp {vcpus} -object \
                 sev-snp-guest,id=tee,cbitpos=51,reduced-phys-bits=1,kernel-hashes=on,policy={policy:#x}"
            ),
            Self::Tdx {} => format!(
                "-machine {CONFIDENTIAL},kernel-irqchip=split -cpu host -smp 1 -object tdx-guest,id=tee"
            ),
        };
        let files = ["-bios".into(), firmware.into(), "-kernel".into(), boot_file.into()];
        machine.split(' ').map(OsString::from).chain(files).collect()
    }
}

impl Cpu {
    pub const ALL: [Self; 5] = [Self::Generic, Self::Rome, Self::Milan, Self::Genoa, Self::Turin];

    /// QEMU's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Generic => "EPYC-v4",
            Self::Rome => "EPYC-Rome",
            Self::Milan => "EPYC-Milan",
            Self::Genoa => "EPYC-Genoa",
            Self::Turin => "EPYC-Turin",
        }
    }
}

impl FromStr for Cpu {
    type Err = LaunchError;

    /// Takes QEMU's name in any letter case, with or without `EPYC-`.
    fn from_str(text: &str) -> Result<Self, LaunchError> {
        let names = [text.trim().to_owned(), format!("EPYC-{}", text.trim())];
        let named = |cpu: &Self| names.iter().any(|name| name.eq_ignore_ascii_case(cpu.name()));
        Self::ALL.into_iter().find(named).ok_or(LaunchError::Cpu)
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl TryFrom<String> for Cpu {
    type Error = LaunchError;

    fn try_from(text: String) -> Result<Self, LaunchError> {
        text.parse()
    }
}

impl From<Cpu> for String {
    fn from(cpu: Cpu) -> String {
        cpu.to_string()
    }
}
