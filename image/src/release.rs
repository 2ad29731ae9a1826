//! An image: the boot file, its firmware or package, how to launch them, and what they were made from.

use std::net::Ipv6Addr;

use anchorite_firmware::{Firmware, Provenance, Variant};
use anchorite_measurement::digest::Digest;
use anchorite_measurement::launch::{Cloud, Cpu, Launch};
use anchorite_measurement::pins::{PinnedClaims, Pins, Release};
use anchorite_measurement::predict::{PredictError, predict};
use anchorite_wire::policy::{Claims, Policy, Tee};
use bytes::Bytes;
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::package::Package;
use crate::sbom::sbom;
use crate::survey::{Survey, Surveyor};
use crate::{boot_file, manifest};

/// The version of [`Description`].
pub(crate) const VERSION: u32 = 1;

/// The compiler of the guest that is built into this program.
pub const RUSTC: &str = env!("GUEST_RUSTC");

/// Everything that one manifest digest, and so one signature, covers.
pub struct Image<B = Blob> {
    pub description: Description,
    pub boot_file: B,
    /// An image for a test boot or for a cloud has none.
    pub firmware: Option<Blob>,
    /// What a cloud starts, of the kind that [`Description::package`] gives.
    pub package: Option<Blob>,
    pub sbom: Blob,
    pub(crate) config: Blob,
    pub(crate) manifest: Blob,
}

/// The image's OCI configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub version: u32,
    pub launch: Launch,
    /// For TDX, the provider whose firmware takes the place of ours.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Cloud>,
    /// The RAM that suits the image. No measurement depends on it.
    pub memory_mib: u32,
    /// Each `host:port` that the launcher's proxy lets through. It is here so that a host need not
    /// understand the policy of every version that it launches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    pub anchorite: String,
    pub rustc: String,
    pub firmware: Option<Provenance>,
}

/// A guest binary, and the version of the compiler that made it.
pub struct GuestBinary<'a> {
    pub elf: Bytes,
    pub rustc: &'a str,
}

/// The part of an image that follows from the guest and the policy alone.
pub struct Contents<'a> {
    pub boot_file: Blob,
    policy: &'a Policy,
    rustc: &'a str,
    /// The name of each tool, and the hash of its code.
    tools: Vec<(&'a str, Digest)>,
}

/// Why an image could not be built, or its pins made.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error(transparent)]
    BootFile(#[from] boot_file::Error),
    #[error(transparent)]
    Predict(#[from] PredictError),
    #[error("an image for tee \"{0}\" needs firmware")]
    NoFirmware(Tee),
    #[error(
        "only an image for tee \"tdx\" can be for a cloud's firmware, and this one is for \"{0}\""
    )]
    Cloud(Tee),
    #[error(transparent)]
    Package(std::io::Error),
    #[error("the policy in the boot file is not one that this version of Anchorite reads")]
    Policy,
    #[error("the boot file is for tee \"{policy}\", but its launch is for tee \"{launch}\"")]
    Tee { policy: Tee, launch: Tee },
}

/// Our firmware for `tee`. An image for a cloud uses its provider's.
pub fn firmware_for(tee: Tee) -> Option<Variant> {
    match tee {
        Tee::None | Tee::Nitro => None,
        Tee::Snp => Some(Variant::Snp),
        Tee::Tdx => Some(Variant::Tdx),
    }
}

/// The hosts of `policy`, as the guest names them in a `CONNECT` request.
pub fn hosts(policy: &Policy) -> Vec<String> {
    let authority = |(host, port): (String, u16)| match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]:{port}"),
        Err(_) => format!("{host}:{port}"),
    };
    policy.hosts().into_iter().map(authority).collect()
}

/// The length of `policy` in a boot file, found without copying its tools.
pub fn policy_bytes(policy: &Policy) -> usize {
    postcard::serialize_with_flavor(policy, Size::default()).expect("every length is known")
}

impl Description {
    /// The kind of package that the image has, if it is for a cloud.
    pub fn package(&self) -> Option<Package> {
        Package::of(self.launch.tee(), self.cloud)
    }
}

impl<'a> Contents<'a> {
    pub fn new(guest: GuestBinary<'a>, policy: &'a Policy) -> Result<Self, ImageError> {
        let encoded = anchorite_wire::encode_onto(policy, Vec::with_capacity(policy_bytes(policy)));
        let boot_file = Blob::of_pieces(boot_file::pieces(&guest.elf, encoded.into())?);
        let tools = policy.tools.iter().map(|it| (&*it.manifest.name, Digest::of(&it.code)));
        Ok(Self { boot_file, policy, rustc: guest.rustc, tools: tools.collect() })
    }
}

impl Image {
    /// Makes the image for the TEE that the policy names. The same inputs give the same digest.
    pub fn build(
        Contents { boot_file, policy, rustc, tools }: Contents<'_>,
        cpu: Cpu,
        cloud: Option<Cloud>,
        memory_mib: u32,
        firmware: Option<Firmware>,
    ) -> Result<Self, ImageError> {
        if cloud.is_some() && policy.tee != Tee::Tdx {
            return Err(ImageError::Cloud(policy.tee));
        }
        let firmware = match (firmware_for(policy.tee).filter(|_| cloud.is_none()), firmware) {
            (Some(_), None) => return Err(ImageError::NoFirmware(policy.tee)),
            (variant, firmware) => variant.zip(firmware),
        };
        let provenance = firmware.as_ref().map(|(variant, both)| (*variant, &both.provenance));
        let description = Description {
            version: VERSION,
            launch: Launch::new(policy.tee, cpu),
            cloud,
            memory_mib,
            hosts: hosts(policy),
            anchorite: env!("CARGO_PKG_VERSION").to_owned(),
            rustc: rustc.to_owned(),
            firmware: provenance.map(|(_, provenance)| provenance.clone()),
        };
        let bases = Vec::from_iter(policy.bases.keys().map(|base| Digest(*base)));
        let sbom = Blob::new(sbom(boot_file.digest(), &tools, rustc, &bases, provenance));
        let firmware = firmware.map(|(variant, both)| {
            let digest = both.provenance.digest(variant);
            Blob::checked(both.into_bytes(variant), digest)
        });
        let config = Blob::new(manifest::canonical(&description));
        let kind = description.package();
        let package = kind.map(|kind| kind.wrap(boot_file.bytes()));
        let package = package.transpose().map_err(ImageError::Package)?;
        let layer = kind.zip(package.as_ref());
        let manifest = manifest::manifest(&config, &boot_file, firmware.as_ref(), layer, &sbom);
        Ok(Self { description, boot_file, firmware, package, sbom, config, manifest })
    }

    /// The pins that accept this image, launched as it describes, and nothing else.
    ///
    /// They are worth no more than the firmware: check where that came from first.
    pub fn pins(&self) -> Result<Pins, ImageError> {
        let mut surveyor = Surveyor::new(self.boot_file.size(), self.description.launch.tee());
        self.boot_file.pieces().for_each(|piece| surveyor.update(piece));
        self.pins_for(&surveyor.finish(self.boot_file.digest()))
    }
}

impl Image<Survey> {
    /// The same as for the whole image.
    pub fn pins(&self) -> Result<Pins, ImageError> {
        self.pins_for(&self.boot_file)
    }
}

impl<B> Image<B> {
    /// The digest of the OCI manifest, which is what Cosign signs.
    pub fn digest(&self) -> Digest {
        self.manifest.digest()
    }

    fn pins_for(&self, boot_file: &Survey) -> Result<Pins, ImageError> {
        let launch = &self.description.launch;
        let policy = Policy::decode(boot_file.policy()?).map_err(|_| ImageError::Policy)?;
        if policy.tee != launch.tee() {
            return Err(ImageError::Tee { policy: policy.tee, launch: launch.tee() });
        }
        let expect = match (self.description.package().zip(self.package.as_ref()), &self.firmware) {
            (Some((kind, package)), _) => kind.predict(package.bytes(), boot_file.hashes)?,
            (None, Some(firmware)) => predict(launch, firmware.bytes(), boot_file.hashes)?,
            (None, None) if policy.tee == Tee::None => return Ok(Pins::test_boot(policy.broker)),
            (None, None) => return Err(ImageError::NoFirmware(policy.tee)),
        };
        let claims = Some(PinnedClaims::of(&Claims::of(&policy)));
        Ok(Pins::for_release(policy.broker, Release { digest: self.digest(), expect, claims }))
    }
}
