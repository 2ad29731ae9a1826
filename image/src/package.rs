//! The file that a cloud takes in place of a bare boot file, and the pin that follows from it.

use anchorite_measurement::digest::Digest;
use anchorite_measurement::launch::Cloud;
use anchorite_measurement::pins::Expected;
use anchorite_measurement::predict::{BootFile, PredictError, disk, eif};
use anchorite_wire::policy::Tee;

use crate::blob::Blob;
use crate::disk::{Disk, read_start};
use crate::enclave::{boot_file_in, enclave_image};

/// The kind of an image's package.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Package {
    /// The archive of a disk, for this provider's firmware.
    Disk(Cloud),
    /// An enclave image file.
    Enclave,
}

impl Package {
    /// The kind that an image for `tee` on `cloud` has, if any.
    pub fn of(tee: Tee, cloud: Option<Cloud>) -> Option<Self> {
        match tee {
            Tee::Nitro => Some(Self::Enclave),
            Tee::Tdx => cloud.map(Self::Disk),
            Tee::None | Tee::Snp => None,
        }
    }

    /// Its name in a build's folder, and its title in the manifest.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Disk(_) => "disk.tar.gz",
            Self::Enclave => "enclave.eif",
        }
    }

    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Disk(_) => "application/vnd.anchorite.disk.v1.tar+gzip",
            Self::Enclave => "application/vnd.anchorite.enclave-image.v1",
        }
    }

    pub(crate) fn wrap(self, boot_file: &[u8]) -> std::io::Result<Blob> {
        Ok(Blob::new(match self {
            Self::Disk(_) => Disk::new(boot_file, None)?.archive(),
            Self::Enclave => enclave_image(boot_file),
        }))
    }

    /// What the hardware reports for `package`. No package gives a pin that accepts another boot
    /// file than the image's, whose policy is the one that people review.
    pub(crate) fn predict(
        self,
        package: &[u8],
        boot_file: BootFile,
    ) -> Result<Expected, PredictError> {
        match self {
            Self::Disk(cloud) => {
                let start = read_start(package, disk::TABLE_BYTES).or(Err(PredictError::Disk))?;
                let authenticode = boot_file.authenticode.ok_or(PredictError::BootFile)?;
                disk::predict(cloud, &start, authenticode).map(Expected::TdxDisk)
            }
            Self::Enclave => {
                let sections = eif::Sections::read(package)?;
                if boot_file_in(&sections).map(Digest::of) != Some(boot_file.digest) {
                    return Err(PredictError::OtherKernel);
                }
                Ok(Expected::Nitro(sections.predict()))
            }
        }
    }
}
