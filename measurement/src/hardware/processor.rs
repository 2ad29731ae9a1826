//! The names of a processor: its generation, its stepping, and the chip itself.

use std::fmt;
use std::str::FromStr;

use anchorite_wire::policy::Tee;
use serde::{Deserialize, Serialize};

use super::tcb::Component;
use super::text::{ParseError, one_of, stored_as_text};

/// A generation of AMD's processors, from the oldest on, or TDX. Bergamo and Siena count as Genoa.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Platform {
    Milan,
    Genoa,
    Turin,
    Tdx,
}

/// The family, model and stepping of an AMD chip with SEV-SNP. It is spelt as EAX of CPUID leaf 1,
/// like `00a10f11`, as in AMD's bulletins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cpuid {
    pub family: u8,
    pub model: u8,
    pub stepping: u8,
}

/// AMD's chip id, of 64 bytes or 8, or Intel's PPID, of 16. It is never all zeros.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ChipId(Vec<u8>);

impl Platform {
    pub const ALL: [Self; 4] = [Self::Milan, Self::Genoa, Self::Turin, Self::Tdx];

    /// The generation of an AMD chip, if it is one whose root is known.
    pub fn of_amd_model(family: u8, model: u8) -> Option<Self> {
        match (family, model) {
            (0x19, 0..=0x0F) => Some(Self::Milan),
            (0x19, 0x10..=0x1F | 0xA0..=0xAF) => Some(Self::Genoa),
            (0x1A, 0..=0x1F) => Some(Self::Turin),
            _ => None,
        }
    }

    pub fn tee(self) -> Tee {
        if self == Self::Tdx { Tee::Tdx } else { Tee::Snp }
    }

    pub fn components(self) -> &'static [Component] {
        use Component::*;
        match self {
            Self::Milan | Self::Genoa => {
                &[Bootloader, Tee, Snp, Microcode, Mitigations, AliasCheck]
            }
            Self::Turin => &[Fmc, Bootloader, Tee, Snp, Microcode, Mitigations, AliasCheck],
            Self::Tdx => &[Module, Evaluation],
        }
    }
}

impl FromStr for Platform {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.trim().to_ascii_lowercase();
        match name.trim_start_matches("epyc-") {
            "bergamo" | "siena" => Ok(Self::Genoa),
            name => one_of(name, Self::ALL),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tdx => f.write_str("TDX"),
            amd => write!(f, "{amd:?}"),
        }
    }
}

impl Cpuid {
    pub fn platform(self) -> Option<Platform> {
        Platform::of_amd_model(self.family, self.model)
    }
}

impl FromStr for Cpuid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let read = |digits: &str| {
            let [low, family, high, _] = u32::from_str_radix(digits, 16).ok()?.to_le_bytes();
            let family = (family & 0xF).checked_add(high >> 4)?;
            let cpuid = Self { family, model: high << 4 | low >> 4, stepping: low & 0xF };
            let is_exact = cpuid.to_string().eq_ignore_ascii_case(digits);
            (is_exact && cpuid.platform().is_some()).then_some(cpuid)
        };
        read(text.trim()).ok_or_else(|| ParseError::Cpuid(text.into()))
    }
}

impl fmt::Display for Cpuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { family, model, stepping } = *self;
        let extended_family = family.saturating_sub(0xF);
        write!(f, "{extended_family:03x}{:x}0f{:x}{stepping:x}", model >> 4, model & 0xF)
    }
}

impl ChipId {
    /// A masked id is none. Reports pad a short id with zeros, which are not part of it.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let used = bytes.iter().rposition(|byte| *byte != 0)?;
        let length = [8, 16, 64].into_iter().find(|length| used < *length)?;
        bytes.get(..length).map(|id| Self(id.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for ChipId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bytes = hex::decode(text.trim()).ok().filter(|id| [8, 16, 64].contains(&id.len()));
        let id = bytes.and_then(|bytes| Self::new(&bytes));
        id.ok_or(ParseError::ChipId)
    }
}

impl fmt::Display for ChipId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

stored_as_text!(Platform, Cpuid, ChipId);
