//! Reads reports, certificates and collateral in the forms in which people save them.

use anchorite_wire::Time;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use jiff::Timestamp;
use x509_cert::der::{Reader as _, SliceReader};

use super::disk::endorsement::Endorsement;
use super::format::FormatError;
use super::nitro::document::Document;
pub use super::snp::Collateral as SnpCollateral;
use super::x509::Certificate;
use super::{Collateral, EventLog, snp, tdx};
use crate::hardware::Der;
use crate::predict::{size_at, u32_at};

/// The limit on any one file. An event log may come with a megabyte of padding.
pub const MAX_BYTES: usize = 4 << 20;

const BOM: &[u8] = "\u{feff}".as_bytes();
const SEQUENCE: u8 = 0x30;

/// Text that [`time`] cannot read.
#[derive(Debug, thiserror::Error)]
#[error("give a time with its zone, as in 2026-01-31T12:00:00Z, or a date, or seconds since 1970")]
pub struct TimeError;

/// An SEV-SNP report, bare or behind the header that the firmware or Azure's paravisor gives it.
pub fn snp_report(file: &[u8]) -> Result<Vec<u8>, FormatError> {
    const HEADER: usize = 32;

    let mut bytes = binary(file);
    let is_response =
        u32_at(&bytes, 0) == Some(0) && size_at(&bytes, 4) == Some(snp::report::BYTES);
    if (is_response || bytes.starts_with(b"HCLA")) && bytes.len() > HEADER {
        bytes.drain(..HEADER);
    }
    snp::report::whole(&bytes)?;
    refuse_text(&bytes, "an SEV-SNP report").map(|()| bytes)
}

pub fn tdx_quote(file: &[u8]) -> Result<Vec<u8>, FormatError> {
    let bytes = binary(file);
    refuse_text(&bytes, "a TDX quote")?;
    tdx::quote::whole(&bytes).map(|()| bytes)
}

pub fn nitro_document(file: &[u8]) -> Result<Vec<u8>, FormatError> {
    let bytes = binary(file);
    refuse_text(&bytes, "an attestation document")?;
    Document::parse(&bytes).map(|_| bytes)
}

/// Google's endorsement of a firmware.
pub fn endorsement(file: &[u8]) -> Result<Vec<u8>, FormatError> {
    let bytes = binary(file);
    Endorsement::parse(&bytes).map(|_| bytes)
}

/// A binary log, or a JSON list of events.
pub fn event_log(file: &[u8]) -> Result<EventLog, FormatError> {
    match text(file) {
        json @ [b'[', ..] => EventLog::from_json(json),
        _ => EventLog::parse(&binary(file)),
    }
}

/// One or more certificates, in PEM or DER.
pub fn certificates(file: &[u8]) -> Result<Vec<Der>, FormatError> {
    ders(file, "CERTIFICATE")
}

pub fn crl(file: &[u8]) -> Result<Der, FormatError> {
    let one = <[Der; 1]>::try_from(ders(file, "X509 CRL")?);
    one.map(|[crl]| crl).map_err(|all| FormatError::NotOneCrl(all.len()))
}

/// The one self-signed certificate in a file, which may be a whole chain.
pub fn root(file: &[u8]) -> Result<Der, FormatError> {
    let mut roots = Certificate::parse_all(&certificates(file)?)?;
    roots.retain(|it| it.signed(it));
    roots.dedup_by(|a, b| a.der == b.der);
    let one = <[Certificate; 1]>::try_from(roots);
    one.map(|[root]| root.der).map_err(|all| FormatError::NotOneRoot(all.len()))
}

/// Certificates, or the certificate table of an extended report.
pub fn snp_collateral(file: &[u8]) -> Result<SnpCollateral, FormatError> {
    match snp::table::read(&binary(file))? {
        table if table == SnpCollateral::default() => {
            Ok(SnpCollateral { certificates: certificates(file)?, crl: None })
        }
        table => Ok(table),
    }
}

/// JSON, as `dcap-qvl` writes it.
pub fn tdx_collateral(file: &[u8]) -> Result<Collateral, FormatError> {
    tdx::Collateral::from_json(text(file)).map(Collateral::Tdx)
}

/// A time with its zone, a date, or seconds since 1970.
pub fn time(text: &str) -> Result<Time, TimeError> {
    let text = text.trim();
    let seconds = text.parse::<u32>().ok().and_then(|it| Timestamp::from_second(it.into()).ok());
    let time = seconds.or_else(|| text.parse().or_else(|_| format!("{text}T00:00Z").parse()).ok());
    time.and_then(|time| time.as_millisecond().try_into().ok()).ok_or(TimeError)
}

/// The objects in PEM blocks with this label, or in DER end to end.
fn ders(file: &[u8], label: &'static str) -> Result<Vec<Der>, FormatError> {
    let missing = || FormatError::NoObject(label);
    let blocks = pem::parse_many(file).map_err(|error| FormatError::Pem(error.to_string()))?;
    let mut found = Vec::new();
    if blocks.is_empty() {
        let bytes = binary(file);
        let mut reader = SliceReader::new(&bytes).map_err(|_| missing())?;
        while reader.peek_byte() == Some(SEQUENCE) {
            found.push(Der(reader.tlv_bytes().map_err(|_| missing())?.into()));
        }
    }
    let labelled = blocks.into_iter().filter(|block| block.tag() == label);
    found.extend(labelled.map(|block| Der(block.into_contents())));
    if found.is_empty() { Err(missing()) } else { Ok(found) }
}

/// Raw bytes, or the same in hex or base64. No raw report, log or DER object is all text.
pub(crate) fn binary(file: &[u8]) -> Vec<u8> {
    let mut digits = text(file).to_vec();
    digits.retain(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
    let hex = hex::decode(digits.strip_prefix(b"0x").unwrap_or(&digits)).ok();
    hex.or_else(|| STANDARD_NO_PAD.decode(&digits).ok()).unwrap_or_else(|| file.into())
}

pub(crate) fn text(file: &[u8]) -> &[u8] {
    file.strip_prefix(BOM).unwrap_or(file).trim_ascii()
}

pub(crate) fn refuse_text(bytes: &[u8], what: &'static str) -> Result<(), FormatError> {
    let is_utf16 = bytes.starts_with(&[0xFF, 0xFE]) || bytes.starts_with(&[0xFE, 0xFF]);
    match is_utf16 || !bytes.contains(&0) {
        true => Err(FormatError::NotBinary(what)),
        false => Ok(()),
    }
}
