//! Reads the report of a model's VM at NEAR AI, which runs dstack under TDX.

use anchorite_wire::attested::ServerKind;
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::policy::Tee;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::document::{Document, DocumentError, report_data};
use super::gpus;
use super::pins::Registers;
use crate::evidence::{EventLog, saved};

/// The events of RTMR3 that say what runs, and who gives it its keys. Others name the single VM,
/// so the register itself cannot be pinned.
const PINNED_EVENTS: [&str; 3] = ["app-id", "compose-hash", "key-provider"];

/// The members that are checked, and so logged. The others are twice as large, and mostly repeat these.
#[derive(Serialize, Deserialize)]
struct Report {
    request_nonce: Digest,
    signing_address: String,
    tls_cert_fingerprint: Digest,
    intel_quote: String,
    /// A list, or one in a string.
    event_log: Value,
    /// An object, or one in a string.
    #[serde(default)]
    nvidia_payload: Value,
}

#[derive(Serialize, Deserialize)]
struct Event {
    imr: u32,
    event_type: u32,
    #[serde(default)]
    digest: String,
    #[serde(default)]
    event: String,
    #[serde(default)]
    event_payload: String,
}

pub(super) fn parse(json: &str) -> Result<Document, DocumentError> {
    let whole: Value = serde_json::from_str(json).map_err(not_json)?;
    if whole.get("gateway_attestation").is_some() {
        return Err(DocumentError::Unsupported(
            "it is from NEAR AI's gateway; use the model's own host, NAME.completions.near.ai",
        ));
    }
    let report = Report::deserialize(whole).map_err(not_json)?;
    // An Ethereum address, or an Ed25519 key.
    let address = hex::decode(report.signing_address.trim_start_matches("0x")).ok();
    let address = address.filter(|address| [20, 32].contains(&address.len()));
    let address = address.ok_or(DocumentError::Field("signing_address"))?;
    let keys = hash(&[&address, &report.tls_cert_fingerprint.0]);
    let events = match &report.event_log {
        Value::String(json) => serde_json::from_str(json),
        list => Vec::deserialize(list),
    };
    let (log, logged) = event_log(events.map_err(not_json)?)?;
    Ok(Document {
        kind: ServerKind::Near,
        tee: Tee::Tdx,
        nonce: report.request_nonce,
        tls_key: report.tls_cert_fingerprint,
        json: json!(report).to_string(),
        report: saved::tdx_quote(report.intel_quote.as_bytes())?,
        report_data: report_data(keys, report.request_nonce),
        offered: None,
        log: Some(log),
        logged,
        gpus: gpus::read(report.nvidia_payload.to_string().as_bytes())?,
    })
}

/// The log, and what it says of [`PINNED_EVENTS`]. That holds if the log replays to the quote.
fn event_log(mut events: Vec<Event>) -> Result<(EventLog, Registers), DocumentError> {
    /// The type of dstack's own events. An event of another type might extend nothing.
    const RUNTIME: u32 = 0x0800_0001;

    let malformed = || DocumentError::Field("event_log");
    let mut logged = Registers::new();
    for event in events.iter_mut().filter(|event| event.imr == 3) {
        // A digest is of the name, a colon and the payload, so only a name without one is unambiguous.
        if event.event_type != RUNTIME || event.event.contains(':') {
            return Err(malformed());
        }
        // With no digest given, it is computed from the name and the payload.
        event.digest.clear();
        if PINNED_EVENTS.contains(&event.event.as_str()) {
            let payload = hex::decode(&event.event_payload).map_err(|_| malformed())?;
            let value = if payload.len() > 48 { hash(&[&payload]).0.into() } else { payload };
            // The measured system logs these before any container runs, which could log them again.
            logged.entry(event.event.replace('-', "_")).or_insert(hex::encode(value));
        }
    }
    if logged.len() < PINNED_EVENTS.len() {
        return Err(malformed());
    }
    Ok((EventLog::from_json(json!(events).to_string().as_bytes())?, logged))
}

fn not_json(error: serde_json::Error) -> DocumentError {
    DocumentError::Json("NEAR AI", error)
}
