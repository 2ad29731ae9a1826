//! Reads a reference integrity manifest (RIM): NVIDIA's signed list of what some firmware measures.
//!
//! It is a SWID tag (ISO/IEC 19770-2), as the TCG's information model for RIMs lays it out.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_wire::text::quoted;

use super::Collateral;
use super::chain::{self, Broken};
use super::device::{Architecture, Claims};
use super::ocsp::{Link, is_responder};
use super::signed_xml::{SignatureError, SignedXml};
use super::xml::{Element, Xml};
use crate::evidence::FormatError;
use crate::evidence::x509::{OutOfDate, current};
use crate::hardware::Der;

const SWID: &str = "http://standards.iso.org/iso/19770/-2/2015/schema.xsd";
const TOP: &str = "SoftwareIdentity";
const SHA384: &str = "http://www.w3.org/2001/04/xmlenc#sha384";

/// The two kinds of firmware, each of which has a RIM of its own.
#[derive(Clone, Copy)]
pub enum Firmware {
    Driver,
    Vbios,
}

/// A RIM that is authentic, unless a certificate has been revoked.
pub struct Rim {
    /// The name of its signer, quoted.
    pub signer: String,
    pub links: Vec<Link>,
    pub product: String,
    pub version: String,
    /// By index, the values in hex that each active measurement may have.
    pub allowed: BTreeMap<u8, Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum RimError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Chain(#[from] Broken),
    #[error(transparent)]
    Dates(#[from] OutOfDate),
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error("{0} is an OCSP responder, which may not sign a RIM")]
    Responder(String),
}

/// An authentic RIM is about other firmware than the report is.
#[derive(Debug, thiserror::Error)]
pub enum OtherFirmware {
    #[error("it is for the product {}, and the GPU is a {gpu:?}", quoted(.product))]
    Product { product: String, gpu: Architecture },
    #[error("it is for version {}, and the GPU has {gpu}, whose RIM is {id}", quoted(.version))]
    Version { version: String, gpu: String, id: String },
}

impl Firmware {
    pub const ALL: [Self; 2] = [Self::Driver, Self::Vbios];

    /// The name of the check on its RIM.
    pub fn check(self) -> &'static str {
        match self {
            Self::Driver => "driver RIM",
            Self::Vbios => "VBIOS RIM",
        }
    }

    pub fn rim_id(self, claims: &Claims) -> &str {
        match self {
            Self::Driver => &claims.driver_rim_id,
            Self::Vbios => &claims.vbios_rim_id,
        }
    }

    pub fn rim(self, collateral: &Collateral) -> Option<&str> {
        match self {
            Self::Driver => collateral.driver_rim.as_deref(),
            Self::Vbios => collateral.vbios_rim.as_deref(),
        }
    }

    pub fn set_rim(self, collateral: &mut Collateral, rim: String) {
        match self {
            Self::Driver => collateral.driver_rim = Some(rim),
            Self::Vbios => collateral.vbios_rim = Some(rim),
        }
    }

    fn version(self, claims: &Claims) -> &str {
        match self {
            Self::Driver => &claims.driver_version,
            Self::Vbios => &claims.vbios_version,
        }
    }
}

impl Rim {
    /// `root` takes the place of NVIDIA's. `at` is in seconds.
    pub fn authenticate(text: &str, root: Option<&Der>, at: u64) -> Result<Self, RimError> {
        let signed = parse(text)?;
        let chain = chain::follow(&chain::RIMS, root, &signed.certificates)?;
        let signer = chain.leaf.name();
        // The same authorities certify both, and a responder's key is always online.
        if is_responder(&chain.leaf) {
            return Err(RimError::Responder(signer));
        }
        current(chain.periods, at)?;
        let content = signed.signed_by(&chain.leaf)?;

        let xml = Xml::parse(&content)?;
        let top = xml.top(SWID, TOP)?;
        let about = top.only(SWID, "Meta")?;
        Ok(Self {
            signer,
            links: Link::along(&[chain.authorities, vec![chain.leaf]].concat()),
            product: attribute(about, "product")?.into(),
            version: attribute(about, "colloquialVersion")?.into(),
            allowed: allowed(top.only(SWID, "Payload")?)?,
        })
    }

    /// Checks that it is the RIM of the GPU's version of `firmware`.
    pub fn fits(&self, firmware: Firmware, claims: &Claims) -> Result<(), OtherFirmware> {
        // A driver's version has a RIM for each architecture.
        if Architecture::of(&self.product) != Some(claims.architecture) {
            let product = self.product.clone();
            return Err(OtherFirmware::Product { product, gpu: claims.architecture });
        }
        let gpu = firmware.version(claims);
        match self.version.eq_ignore_ascii_case(gpu) {
            true => Ok(()),
            false => Err(OtherFirmware::Version {
                version: self.version.clone(),
                gpu: gpu.into(),
                id: firmware.rim_id(claims).into(),
            }),
        }
    }
}

/// Reads as much of a RIM as can be read before its signature is checked.
pub(super) fn parse(text: &str) -> Result<SignedXml, FormatError> {
    SignedXml::parse(text, SWID, TOP)
}

fn allowed(payload: Element<'_>) -> Result<BTreeMap<u8, Vec<String>>, FormatError> {
    let mut allowed = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for resource in payload.all(SWID, "Resource") {
        if attribute(resource, "type")? != "Measurement" {
            continue;
        }
        let index = number(resource, "index")?;
        if !seen.insert(index) {
            return Err(FormatError::RimAttribute("index"));
        }
        match &*attribute(resource, "active")?.to_ascii_lowercase() {
            "true" => _ = allowed.insert(index, values(resource)?),
            "false" => {}
            _ => return Err(FormatError::RimAttribute("active")),
        }
    }
    if allowed.is_empty() { Err(FormatError::EmptyRim) } else { Ok(allowed) }
}

fn values(resource: Element<'_>) -> Result<Vec<String>, FormatError> {
    let size = usize::from(number(resource, "size")?);
    let value = |alternative| {
        let digits = resource.attribute(Some(SHA384), &format!("Hash{alternative}"))?;
        hex::decode(digits).ok().filter(|bytes| bytes.len() == size).map(hex::encode)
    };
    let values: Option<_> = (0..number(resource, "alternatives")?).map(value).collect();
    values.ok_or(FormatError::RimAttribute("Hash"))
}

fn number(element: Element<'_>, name: &'static str) -> Result<u8, FormatError> {
    attribute(element, name)?.parse().map_err(|_| FormatError::RimAttribute(name))
}

fn attribute<'a>(element: Element<'a>, name: &'static str) -> Result<&'a str, FormatError> {
    element.attribute(None, name).ok_or(FormatError::RimAttribute(name))
}
