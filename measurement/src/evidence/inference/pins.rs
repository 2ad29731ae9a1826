//! The pins of a model's provider: the measurements, machines and GPUs that may be sent a prompt.

use std::collections::BTreeMap;

use anchorite_files::{Mistake, any_case, from_json};
use anchorite_wire::keys::PublicKey;
use anchorite_wire::policy::Tee;
use serde::{Deserialize, Serialize};

use crate::hardware::{Der, Hardware, Platform, Tcb, root_caveat};
use crate::pins::{Pins, PinsError};

const VERSION: u32 = 1;

/// What the hardware reports of one release, by name, in hex.
pub type Registers = BTreeMap<String, String>;

/// What a provider's evidence is held to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderPins {
    version: u32,
    #[serde(deserialize_with = "any_case")]
    pub tee: Tee,
    /// Evidence must match one of these in every value. Only [`Self::unpinned`] has none.
    pub releases: Vec<Registers>,
    /// The least number of GPUs whose evidence it must show.
    pub gpus: usize,
    #[serde(default, skip_serializing_if = "Hardware::is_any")]
    pub hardware: Hardware,
    /// The one certificate to trust in place of NVIDIA's roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_root: Option<Der>,
}

/// Why text is not a provider's pins.
#[derive(Debug, thiserror::Error)]
pub enum ProviderPinsError {
    #[error("not a provider's pins: {0}")]
    Json(Mistake),
    #[error("these pins have version {0}, and this program reads version {VERSION}")]
    Version(u32),
    #[error("a provider's pins are for tee \"snp\" or \"tdx\"")]
    Tee,
    #[error("pins for SEV-SNP need a minimum_tcb, since AMD does not rate firmware")]
    NoMinimum,
    #[error("a provider's firmware is pinned in \"releases\", not in \"hardware\"")]
    Firmware,
    #[error(transparent)]
    Other(#[from] PinsError),
}

impl ProviderPins {
    /// Accepts any release on a machine that meets the defaults, or else what its owner has `asked`,
    /// even if that is less. It serves to see what a provider runs, and cannot be read back.
    pub fn unpinned(tee: Tee, asked: Hardware) -> Result<Self, ProviderPinsError> {
        let mut platforms = Vec::from_iter(asked.minimum_tcb.keys().copied());
        if tee == Tee::Snp && platforms.is_empty() {
            // Milan's keys can be extracted (arXiv 2605.12990).
            platforms = vec![Platform::Genoa, Platform::Turin];
        }
        let minimum_tcb = platforms.into_iter().map(|it| (it, Tcb::default())).collect();
        let hardware = Hardware { minimum_tcb, ..Hardware::default() };
        let mut pins =
            Self { version: VERSION, tee, releases: Vec::new(), gpus: 0, hardware, gpu_root: None };
        pins.hardware = pins.on_the_machine().raised().hardware;
        pins.hardware.require(asked)?;
        pins.check_hardware()?;
        Ok(pins)
    }

    pub fn parse(text: &str) -> Result<Self, ProviderPinsError> {
        #[derive(Deserialize)]
        struct Outline {
            version: u32,
        }

        let text = text.trim_start_matches('\u{feff}');
        let Outline { version } = from_json(text).map_err(ProviderPinsError::Json)?;
        if version != VERSION {
            return Err(ProviderPinsError::Version(version));
        }
        let mut pins: Self = from_json(text).map_err(ProviderPinsError::Json)?;
        if pins.releases.is_empty() {
            return Err(PinsError::NoRelease.into());
        }
        let values = pins.releases.iter_mut().flat_map(Registers::values_mut);
        values.for_each(|value| value.make_ascii_lowercase());
        pins.check_hardware()?;
        Ok(pins)
    }

    /// The text of the pins file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("pins hold only strings and numbers") + "\n"
    }

    /// What whoever uses these pins must be warned of.
    pub fn caveat(&self) -> Option<String> {
        self.hardware.root.as_ref().or(self.gpu_root.as_ref()).map(root_caveat)
    }

    /// What they ask of the machine, in the form that the verifier takes. These name no release or broker.
    pub(super) fn on_the_machine(&self) -> Pins {
        let nobody = PublicKey(Default::default());
        Pins { tee: self.tee, hardware: self.hardware.clone(), ..Pins::test_boot(nobody) }
    }

    fn check_hardware(&self) -> Result<(), ProviderPinsError> {
        let hardware = &self.hardware;
        let names_firmware = [&hardware.rtmr0, &hardware.mrtd, &hardware.variable_stores]
            .iter()
            .any(|values| !values.is_empty());
        if !matches!(self.tee, Tee::Snp | Tee::Tdx) {
            Err(ProviderPinsError::Tee)
        } else if let Some(setting) = hardware.misplaced(self.tee) {
            Err(PinsError::Misplaced(setting, self.tee).into())
        } else if names_firmware
            || hardware.minimum_firmware_svn.is_some()
            || hardware.endorsed_since.is_some()
        {
            Err(ProviderPinsError::Firmware)
        } else if self.tee == Tee::Snp && hardware.minimum_tcb.is_empty() {
            Err(ProviderPinsError::NoMinimum)
        } else {
            Ok(())
        }
    }
}
