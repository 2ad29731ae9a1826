//! The tables `[templates]` and `[declassify]`, which say what cells may do with no person.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use anchorite_labels::{Integrity, Scheme};
use anchorite_wire::owner::{Otherwise, Scope, Terms};
use anchorite_wire::policy::{self, FixedLists};
use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::files::any_case;

/// An entry of `[templates]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    clearance: String,
    label: Option<String>,
    #[serde(default)]
    binds: BTreeSet<String>,
    tools: BTreeSet<String>,
    #[serde(default = "default_expires")]
    expires: String,
    calls: Option<u64>,
    fuel: Option<u64>,
    #[serde(default)]
    money: u64,
    #[serde(default)]
    tokens: u64,
    #[serde(default)]
    untrusted: bool,
    #[serde(default)]
    allow: BTreeMap<String, Value>,
    #[serde(default, deserialize_with = "any_case")]
    otherwise: Otherwise,
}

/// An entry of `[declassify]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declassify {
    arguments: BTreeMap<String, Vec<Value>>,
    #[serde(default = "default_calls")]
    calls: NonZeroU32,
}

impl Template {
    pub fn policy(&self, scheme: &Scheme) -> Result<policy::Template> {
        let banner = |banner: &String| scheme.parse(banner).map(|label| scheme.banner(label));
        let Self { calls, fuel, money, tokens, otherwise, .. } = *self;
        let terms = Terms {
            clearance: Some(banner(&self.clearance)?),
            label: self.label.as_ref().map(banner).transpose()?,
            tools: Some(self.tools.clone()),
            calls,
            fuel,
            money,
            ..Terms::default()
        };
        let grants = self.allow.iter().map(|(tool, it)| (tool.clone(), grant_texts(it.clone())));
        let scope = Scope {
            grants: grants.collect(),
            otherwise,
            integrity: Integrity::untrusted_if(self.untrusted),
            ..Scope::default()
        };
        let lifetime = humantime::parse_duration(self.expires.trim());
        let lifetime = lifetime.with_context(|| {
            format!("expires is {:?}, and not a duration such as \"2h\"", self.expires)
        })?;
        ensure!(lifetime.as_secs() > 0, "expires must be at least a second");
        Ok(policy::Template {
            terms,
            scope,
            binds: self.binds.clone(),
            seconds: lifetime.as_secs(),
            tokens,
        })
    }
}

impl Declassify {
    pub fn policy(&self) -> FixedLists {
        let texts = |list: &Vec<Value>| BTreeSet::from_iter(list.iter().cloned().map(canonical));
        let lists =
            self.arguments.iter().map(|(name, list)| (name.clone(), Vec::from_iter(texts(list))));
        FixedLists { arguments: lists.collect(), calls: self.calls.get() }
    }
}

/// The JSON of one grant, or of each in a list.
pub fn grant_texts(grants: Value) -> Vec<String> {
    match grants {
        Value::Array(several) => several.into_iter().map(canonical).collect(),
        one => vec![canonical(one)],
    }
}

fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

fn default_expires() -> String {
    "1d".into()
}

fn default_calls() -> NonZeroU32 {
    const { NonZeroU32::new(4).unwrap() }
}
