//! The versions of a platform's firmware, and Intel's ratings of them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::{ParseError, one_of, stored_as_text, without_repeats};

/// The security versions of a platform's firmware: its trusted computing base.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tcb(#[serde(deserialize_with = "without_repeats")] pub BTreeMap<Component, u32>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Component {
    Fmc,
    Bootloader,
    Tee,
    Snp,
    Microcode,
    /// A bit for each mitigation that AMD's firmware has verified, both at launch and now.
    Mitigations,
    /// 1 if AMD's firmware has found that no two addresses lead to the same memory.
    AliasCheck,
    /// The security version of the TDX module.
    Module,
    /// The edition of Intel's ratings, its "TCB evaluation data number".
    Evaluation,
}

/// A rating of Intel's that falls short of `UpToDate`, and that pins may accept. `Revoked` is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum TcbStatus {
    SWHardeningNeeded,
    ConfigurationNeeded,
    ConfigurationAndSWHardeningNeeded,
    OutOfDate,
    OutOfDateConfigurationNeeded,
}

impl FromStr for Tcb {
    type Err = ParseError;

    /// Reads `snp=23,microcode=84`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut tcb = BTreeMap::new();
        for part in text.split(',') {
            let pair = part.split_once('=').and_then(|(a, b)| Some((a, b.trim().parse().ok()?)));
            let (name, version) = pair.ok_or_else(|| ParseError::NotAPair(part.into()))?;
            if tcb.insert(name.parse()?, version).is_some() {
                return Err(ParseError::Repeated(name.into()));
            }
        }
        Ok(Self(tcb))
    }
}

impl fmt::Display for Tcb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|(component, version)| format!("{component}={version}"));
        f.write_str(&Vec::from_iter(parts).join(","))
    }
}

impl Component {
    const ALL: [Self; 9] = [
        Self::Fmc,
        Self::Bootloader,
        Self::Tee,
        Self::Snp,
        Self::Microcode,
        Self::Mitigations,
        Self::AliasCheck,
        Self::Module,
        Self::Evaluation,
    ];

    /// The least value that meets both minimums.
    pub fn stricter(self, one: u32, other: u32) -> u32 {
        if self == Self::Mitigations { one | other } else { one.max(other) }
    }

    pub fn meets(self, found: u32, minimum: u32) -> bool {
        self.stricter(found, minimum) == found
    }
}

impl FromStr for Component {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        one_of(text, Self::ALL)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AliasCheck => f.write_str("alias_check"),
            other => f.write_str(&format!("{other:?}").to_ascii_lowercase()),
        }
    }
}

impl TcbStatus {
    pub const ALL: [Self; 5] = [
        Self::SWHardeningNeeded,
        Self::ConfigurationNeeded,
        Self::ConfigurationAndSWHardeningNeeded,
        Self::OutOfDate,
        Self::OutOfDateConfigurationNeeded,
    ];
}

impl FromStr for TcbStatus {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        one_of(text, Self::ALL)
    }
}

impl fmt::Display for TcbStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

stored_as_text!(Component, TcbStatus);
