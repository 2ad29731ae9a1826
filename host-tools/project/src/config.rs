//! `anchorite.toml` as people write it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::SystemTime;

use anchorite_wire::Time;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::manifest::Level;
use anchorite_wire::policy::{ApprovalRule, Flavour, Preapproval, Right, Tee};
use anyhow::{Context as _, Result};
use serde::de::IntoDeserializer as _;
use serde::{Deserialize, Deserializer};

use crate::destinations::Table;
use crate::files::any_case;
use crate::seed::Seed;
use crate::templates::{Declassify, Template};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub version: u32,
    #[serde(deserialize_with = "any_case")]
    pub tee: Tee,
    pub project: Option<String>,
    #[serde(default)]
    pub generation: u64,
    #[serde(default, deserialize_with = "any_case")]
    pub flavour: Flavour,
    pub scheme: String,
    #[serde(default)]
    pub compartments: Vec<String>,
    #[serde(default)]
    pub tools: Vec<String>,
    pub broker: PublicKey,
    approval_seconds: Option<NonZeroU32>,
    pub pending_seconds: Option<NonZeroU32>,
    #[serde(default)]
    pub approval: BTreeSet<ApprovalRule>,
    pub memory_mib: Option<u32>,
    #[serde(default)]
    pub principals: BTreeMap<String, Principal>,
    #[serde(default)]
    pub roles: BTreeMap<String, Role>,
    #[serde(default)]
    pub signers: BTreeMap<String, Signer>,
    #[serde(default)]
    pub collections: BTreeMap<String, Collection>,
    #[serde(default)]
    pub destinations: BTreeMap<String, Table>,
    #[serde(default)]
    pub upstreams: BTreeMap<String, Table>,
    #[serde(default)]
    pub models: BTreeMap<String, Table>,
    #[serde(default)]
    pub dlp: Dlp,
    #[serde(default)]
    pub preapprove: BTreeSet<Preapproval>,
    #[serde(default)]
    pub declassify: BTreeMap<String, Declassify>,
    #[serde(default)]
    pub templates: BTreeMap<String, Template>,
    pub vault: Option<crate::vault::Table>,
    pub retention: Option<crate::retention::Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Principal {
    pub key: PublicKey,
    /// It and `may` can both be left out by a principal who has `roles`.
    pub clearance: Option<String>,
    pub may: Option<Vec<May>>,
    #[serde(default)]
    pub roles: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Role {
    pub clearance: String,
    pub may: Vec<May>,
}

/// One word of a principal's or a role's `may`.
pub enum May {
    Right(Right),
    /// `cells:NAME`.
    Template(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signer {
    pub key: PublicKey,
    pub clearance: String,
    #[serde(default = "default_level", deserialize_with = "any_case")]
    pub level: Level,
    /// A TOML date, or the same in quotes.
    expires: Option<toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collection {
    pub label: String,
    #[serde(default = "default_size_mib")]
    pub size_mib: u32,
    pub seed: Option<Seed>,
    pub per: Option<String>,
    #[serde(default)]
    pub untrusted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dlp {
    #[serde(deserialize_with = "any_case")]
    pub actions: anchorite_screen::Actions,
    pub patterns: BTreeMap<String, String>,
}

impl<'de> Deserialize<'de> for May {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let word = String::deserialize(from)?;
        match word.split_once(':') {
            Some((right, template)) if right.trim().eq_ignore_ascii_case("cells") => {
                Ok(Self::Template(template.trim().into()))
            }
            _ => any_case(word.into_deserializer()).map(Self::Right),
        }
    }
}

impl Config {
    /// By default, the wait is long only if no client has to sit it out.
    pub fn approval_seconds(&self) -> u32 {
        let default = if self.pending_seconds.is_some() { 12 * 60 * 60 } else { 300 };
        self.approval_seconds.map_or(default, NonZeroU32::get)
    }
}

impl Signer {
    pub fn expires(&self) -> Result<Option<Time>> {
        let text =
            |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        self.expires.as_ref().map(|value| parse_time(&text(value))).transpose()
    }
}

/// A time in UTC, or a date, which stands for the start of that day in UTC.
pub fn parse_time(text: &str) -> Result<Time> {
    let text = text.trim().to_ascii_uppercase();
    let time = humantime::parse_rfc3339_weak(&text)
        .or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")));
    let time = time.ok().with_context(|| {
        format!(
            "{text:?} is not a date such as 2030-12-31, or a UTC time such as 2030-12-31T18:00:00Z"
        )
    })?;
    Ok(time.duration_since(SystemTime::UNIX_EPOCH)?.as_millis().try_into()?)
}

fn default_level() -> Level {
    Level::Declared
}

fn default_size_mib() -> u32 {
    8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_utc_or_refused() {
        for text in
            ["2030-01-02", "2030-01-02T00:00:00Z", " 2030-01-02 00:00:00", "2030-01-02t00:00:00z"]
        {
            assert_eq!(parse_time(text).unwrap(), 1_893_542_400_000, "{text}");
        }
        for text in
            ["01/02/2030", "2030-01-02T00:00:00+02:00", "2030-01-02T00:00:00.5-05:00", "2030-02-30"]
        {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
