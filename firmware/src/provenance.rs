//! What a firmware was made from, and the builds that are known to reproduce.

use std::collections::BTreeMap;
use std::fmt;

use anchorite_measurement::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::FirmwareError;

/// Which of the two firmwares. The one for TDX also runs without a TEE, and starts test boots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Snp,
    Tdx,
}

/// The inputs and outputs of one build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provenance {
    /// The edk2 archive.
    pub source: Digest,
    /// Our script, patches and package.
    pub recipe: Digest,
    /// The version of each program that shapes the bytes.
    pub toolchain: BTreeMap<String, String>,
    pub snp: Digest,
    pub tdx: Digest,
}

/// The format of `known.json`, and of the record beside a cached build.
#[derive(Serialize, Deserialize)]
pub(crate) struct Records {
    pub version: u32,
    pub builds: Vec<Provenance>,
}

pub(crate) const VERSION: u32 = 1;

impl Provenance {
    /// The builds that this release of Anchorite vouches for.
    pub fn known() -> Vec<Self> {
        let records: Records = serde_json::from_str(include_str!("../known.json"))
            .expect("a test checks the list of known builds");
        records.builds
    }

    pub fn is_known(&self) -> bool {
        Self::known().contains(self)
    }

    pub fn digest(&self, variant: Variant) -> Digest {
        match variant {
            Variant::Snp => self.snp,
            Variant::Tdx => self.tdx,
        }
    }

    /// Refuses a build that differs from one with the same inputs.
    pub(crate) fn check_against(&self, builds: &[Self]) -> Result<(), FirmwareError> {
        let inputs = |build: &Self| (build.source, build.recipe, build.toolchain.clone());
        for other in builds.iter().filter(|other| inputs(other) == inputs(self)) {
            for variant in Variant::ALL {
                let (found, known) = (self.digest(variant), other.digest(variant));
                if found != known {
                    return Err(FirmwareError::NotReproduced { variant, found, known });
                }
            }
        }
        Ok(())
    }
}

impl Variant {
    pub const ALL: [Self; 2] = [Self::Snp, Self::Tdx];

    pub(crate) fn file_name(self) -> String {
        format!("{self}.fd")
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snp => "snp",
            Self::Tdx => "tdx",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_recipe_has_known_digests() {
        let recipe = crate::recipe_digest();
        assert!(
            Provenance::known().iter().any(|build| build.recipe == recipe),
            "add the record that `anchorite firmware build` leaves in the cache to known.json"
        );
    }

    #[test]
    fn other_bytes_are_refused_only_from_the_same_inputs() {
        let known = Provenance::known();
        let mut build = Provenance { tdx: Digest::of(b"other"), ..known[0].clone() };
        let error = build.check_against(&known).unwrap_err();
        assert!(matches!(error, FirmwareError::NotReproduced { variant: Variant::Tdx, .. }));

        build.toolchain.insert("gcc".into(), "another".into());
        assert!(build.check_against(&known).is_ok());
        assert!(!build.is_known());
    }
}
