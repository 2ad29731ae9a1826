//! The pins file: which broker and which measured releases a client accepts.

use anchorite_files::{Mistake, any_case, from_json};
use anchorite_wire::keys::PublicKey;
use anchorite_wire::policy::{Claims, Tee};
use serde::{Deserialize, Serialize};

use crate::digest::{Digest, Measurement};
use crate::hardware::{Component, Hardware};
use crate::launch::{Cloud, Cpu};

/// The version of the pins format. Version 1 is read too, and has lower defaults for the hardware.
pub const VERSION: u32 = 2;

/// More releases than any rolling upgrade needs, and few enough to review.
pub const MAX_RELEASES: usize = 64;

/// The longest pins file.
pub const MAX_BYTES: usize = 256 * 1024;

/// What a client accepts. Deserializing checks that the parts agree with each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Pins {
    pub version: u32,
    pub tee: Tee,
    /// The key that countersigns each boot.
    pub broker: PublicKey,
    /// Without it, whoever routes a connection chooses among the broker's instances, so a principal
    /// must have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Evidence must match one of these. A test boot has none.
    pub releases: Vec<Release>,
    #[serde(skip_serializing_if = "Hardware::is_any")]
    pub hardware: Hardware,
}

/// One image, and what the hardware reports when it starts that image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// The digest of the OCI manifest, which is what Cosign signs.
    pub digest: Digest,
    pub expect: Expected,
    /// What its policy tells a broker, which admits no release without this. Clients do not need it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<PinnedClaims>,
}

/// The hash of an image's [`Claims`], and the project that they name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinnedClaims {
    pub project: String,
    pub hash: Digest,
}

/// The values that evidence must carry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expected {
    Snp(SnpPin),
    Tdx(TdxPin),
    TdxDisk(TdxDiskPin),
    Nitro(NitroPin),
}

/// An SEV-SNP launch. `measurement` decides, and `cpu` rules out older chips. The rest lets
/// a mismatch name its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SnpPin {
    pub measurement: Measurement,
    pub cpu: Cpu,
    pub vcpus: u32,
    /// The `SEV_FEATURES` field of each vCPU.
    pub features: u64,
    /// The launch digest after firmware and boot file, before any vCPU.
    pub memory: Measurement,
    /// Where the firmware starts every vCPU but the first.
    pub reset_address: u32,
}

/// A TDX launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TdxPin {
    /// The firmware, when the host adds and extends it page by page, as upstream KVM does.
    pub mrtd: Measurement,
    /// The same firmware, when the host adds a whole section before extending it.
    pub mrtd_two_pass: Measurement,
    /// The boot file.
    pub rtmr1: Measurement,
    pub rtmr2: Measurement,
    /// The boot file's hash, from which RTMR1 follows when the firmware had to repeat a step.
    pub authenticode: Measurement,
    /// The hash of the firmware's variable store, which MRTD leaves out and the event log shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<Measurement>,
}

/// A TDX launch from a disk, by a provider's firmware.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TdxDiskPin {
    pub cloud: Cloud,
    /// The disk's partition table and the boot file.
    pub rtmr1: Measurement,
    /// The hash of the partition table, as the firmware logs it.
    pub gpt: Measurement,
    /// The boot file's hash. With `gpt` it gives RTMR1 when the firmware had to repeat a step.
    pub authenticode: Measurement,
}

/// A Nitro enclave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NitroPin {
    /// The kernel, the command line and every ramdisk.
    pub pcr0: Measurement,
    /// The kernel, the command line and the first ramdisk.
    pub pcr1: Measurement,
    /// The other ramdisks.
    pub pcr2: Measurement,
}

/// Why text is not a usable pins file.
#[derive(Debug, thiserror::Error)]
pub enum PinsError {
    #[error("not a pins file: {0}")]
    Json(Mistake),
    #[error("a pins file is at most {MAX_BYTES} bytes")]
    TooLarge,
    #[error("these pins have version {0}, and this program reads versions 1 to {VERSION}")]
    Version(u32),
    #[error("pins for a TEE need at least one release")]
    NoRelease,
    #[error("pins hold at most {MAX_RELEASES} releases; remove those that no longer run")]
    TooManyReleases,
    #[error("release {0} is not for the TEE that the pins name")]
    WrongTee(Digest),
    #[error("the pins name another {0}; one pins file serves one TEE, broker, root and instance")]
    Unrelated(&'static str),
    #[error("{0} has no meaning for tee \"{1}\"")]
    Misplaced(String, Tee),
    #[error("the pins would accept no chip that can run an image for {0}; give --cpu as well")]
    NoChip(Cpu),
    #[error("the releases are for two clouds; one pins file serves one")]
    TwoClouds,
    #[error("{setting} has no meaning for this image; it is for {needs}")]
    OnlyFor { setting: &'static str, needs: &'static str },
    #[error("nobody endorses this cloud's firmware, so name it with --mrtd")]
    NoMrtd,
}

impl Pins {
    /// Pins for a boot without a TEE, which only the broker's signature vouches for.
    pub fn test_boot(broker: PublicKey) -> Self {
        Self {
            version: VERSION,
            tee: Tee::None,
            broker,
            instance: None,
            releases: Vec::new(),
            hardware: Hardware::default(),
        }
    }

    /// Pins that accept one release.
    pub fn for_release(broker: PublicKey, release: Release) -> Self {
        Self { tee: release.expect.tee(), releases: vec![release], ..Self::test_boot(broker) }
    }

    /// Reads a pins file, or the output of `measure --json`, which holds one under `pins`.
    pub fn parse(text: &str) -> Result<Self, PinsError> {
        #[derive(Deserialize)]
        struct Outline {
            version: Option<u32>,
            pins: Option<Pins>,
        }

        if text.len() > MAX_BYTES {
            return Err(PinsError::TooLarge);
        }
        let text = text.trim_start_matches('\u{feff}');
        match from_json(text).map_err(PinsError::Json)? {
            Outline { version: None, pins: Some(pins) } => Ok(pins),
            // A later version may have other keys, so its number is the useful complaint.
            Outline { version: Some(version), .. } if !is_known(version) => {
                Err(PinsError::Version(version))
            }
            _ => from_json::<Unchecked>(text).map_err(PinsError::Json)?.try_into(),
        }
    }

    /// The text of the pins file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("pins hold only strings and numbers") + "\n"
    }

    /// What whoever uses these pins must be warned of.
    pub fn caveat(&self) -> Option<String> {
        match self.tee {
            Tee::None => Some("this is a test boot with no TEE, so nothing is confidential".into()),
            _ => self.hardware.root.as_ref().map(crate::hardware::root_caveat),
        }
    }

    /// These pins, with what `more` asks of the hardware added. A minimum replaces the one before
    /// it, and one for a platform's microcode replaces those of its steppings.
    pub fn requiring(mut self, more: Hardware) -> Result<Self, PinsError> {
        self.hardware.require(more)?;
        self.checked()
    }

    /// Also accepts the releases of `newer`, for a rolling upgrade.
    pub fn merged(mut self, newer: Self) -> Result<Self, PinsError> {
        if self.tee != newer.tee {
            return Err(PinsError::Unrelated("TEE"));
        }
        if self.broker != newer.broker {
            return Err(PinsError::Unrelated("broker key"));
        }
        if self.instance.as_ref().zip(newer.instance.as_ref()).is_some_and(|(old, new)| old != new)
        {
            return Err(PinsError::Unrelated("instance"));
        }
        self.instance = self.instance.or(newer.instance);
        // A broker takes the order for that of age, so a release that is measured again keeps its place.
        for new in newer.releases {
            match self.releases.iter_mut().find(|old| old.digest == new.digest) {
                Some(old) => *old = new,
                None => self.releases.push(new),
            }
        }
        self.requiring(newer.hardware)
    }

    fn checked(self) -> Result<Self, PinsError> {
        if !is_known(self.version) {
            return Err(PinsError::Version(self.version));
        }
        if self.releases.len() > MAX_RELEASES {
            return Err(PinsError::TooManyReleases);
        }
        if self.tee != Tee::None && self.releases.is_empty() {
            return Err(PinsError::NoRelease);
        }
        if let Some(setting) = self.hardware.misplaced(self.tee) {
            return Err(PinsError::Misplaced(setting, self.tee));
        }
        self.check_one_cloud()?;
        match self.releases.iter().find(|release| release.expect.tee() != self.tee) {
            Some(release) => Err(PinsError::WrongTee(release.digest)),
            None => Ok(self),
        }
    }
}

impl Hardware {
    /// Adds what `more` asks, as [`Pins::requiring`] says.
    pub(crate) fn require(&mut self, more: Self) -> Result<(), PinsError> {
        let Self {
            minimum_tcb,
            minimum_microcode,
            ciphertext_hiding,
            tcb_statuses,
            chips,
            rtmr0,
            mrtd,
            variable_stores,
            minimum_firmware_svn,
            endorsed_since,
            root,
        } = more;
        if root.as_ref().zip(self.root.as_ref()).is_some_and(|(new, old)| new != old) {
            return Err(PinsError::Unrelated("root"));
        }
        self.root = root.or(self.root.take());
        self.chips.extend(chips);
        self.rtmr0.extend(rtmr0);
        self.mrtd.extend(mrtd);
        self.variable_stores.extend(variable_stores);
        self.minimum_firmware_svn = minimum_firmware_svn.or(self.minimum_firmware_svn);
        self.endorsed_since = endorsed_since.or(self.endorsed_since);
        self.ciphertext_hiding |= ciphertext_hiding;
        self.tcb_statuses.extend(tcb_statuses);
        for (platform, tcb) in minimum_tcb {
            if tcb.0.contains_key(&Component::Microcode) {
                self.minimum_microcode.retain(|cpuid, _| cpuid.platform() != Some(platform));
            }
            self.minimum_tcb.entry(platform).or_default().0.extend(tcb.0);
        }
        self.minimum_microcode.extend(minimum_microcode);
        Ok(())
    }
}

impl PinnedClaims {
    pub fn of(claims: &Claims) -> Self {
        Self { project: claims.project.clone(), hash: Digest(claims.hash()) }
    }
}

impl Expected {
    pub fn tee(&self) -> Tee {
        match self {
            Self::Snp(_) => Tee::Snp,
            Self::Tdx(_) | Self::TdxDisk(_) => Tee::Tdx,
            Self::Nitro(_) => Tee::Nitro,
        }
    }
}

fn is_known(version: u32) -> bool {
    (1..=VERSION).contains(&version)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unchecked {
    version: u32,
    #[serde(deserialize_with = "any_case")]
    tee: Tee,
    broker: PublicKey,
    instance: Option<String>,
    releases: Vec<Release>,
    #[serde(default)]
    hardware: Hardware,
}

impl TryFrom<Unchecked> for Pins {
    type Error = PinsError;

    fn try_from(pins: Unchecked) -> Result<Self, PinsError> {
        let Unchecked { version, tee, broker, instance, releases, hardware } = pins;
        Self { version, tee, broker, instance, releases, hardware }.checked()
    }
}
