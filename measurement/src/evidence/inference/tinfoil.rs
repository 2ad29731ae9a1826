//! Reads Tinfoil's document, in both layouts that go by the name `v3`.
//!
//! Whatever the document says its own hashes are, they are computed again from the bytes that are used.

use anchorite_wire::attested::ServerKind;
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::policy::Tee;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::document::{Document, DocumentError, report_data};
use super::gpus;
use crate::evidence::{Collateral, saved};

const FORMAT: &str = "https://tinfoil.sh/predicate/attestation/v3";
const REPORT_DATA: &str = "https://tinfoil.sh/report-data/v1";
const SNP_REPORT: &str = "https://tinfoil.sh/format/sev-snp-report/v1";
const TDX_QUOTE: &str = "https://tinfoil.sh/format/tdx-quote/v1";
const GPU_EVIDENCE: &str = "https://tinfoil.sh/format/nvidia-gpu-evidence/v1";
const KEY_HASH: &str = "https://tinfoil.sh/key/spki-fp-sha256/v1";

pub(super) fn parse(json: &str) -> Result<Document, DocumentError> {
    #[derive(Deserialize)]
    struct Outline {
        format: String,
        challenge: Option<serde::de::IgnoredAny>,
    }

    let Outline { format, challenge } = read(json.as_bytes())?;
    if format.ends_with("/v1") || format.ends_with("/v2") {
        return Err(DocumentError::Unsupported(
            "it is in a format before Tinfoil's v3, which has no nonce and so could be a replay",
        ));
    } else if format != FORMAT {
        return Err(DocumentError::Unsupported("its format is not Tinfoil's v3"));
    }
    if challenge.is_some() { with_sections(json) } else { with_listed_keys(json) }
}

/// The layout since mid-2026. The report covers two sections, one of keys and one of devices.
fn with_sections(json: &str) -> Result<Document, DocumentError> {
    #[derive(Deserialize)]
    struct Layout {
        challenge: Challenge,
        cpu_evidence: Cpu,
        crypto_material: String,
        device_evidence: String,
        collateral: Option<Vec<Value>>,
    }
    #[derive(Deserialize)]
    struct Challenge {
        nonce: Digest,
        report_data_algorithm: String,
    }
    #[derive(Deserialize)]
    struct Cpu {
        format: String,
        report_base64: String,
    }
    #[derive(Deserialize)]
    struct Section {
        items: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        id: String,
        format: String,
        #[serde(default)]
        kind: String,
        #[serde(default, alias = "evidence")]
        data: Value,
    }

    let layout: Layout = read(json.as_bytes())?;
    let Challenge { nonce, report_data_algorithm } = layout.challenge;
    if report_data_algorithm != REPORT_DATA {
        return Err(DocumentError::Unsupported("it binds its report in a way that is not known"));
    }
    let keys = base64("crypto_material", &layout.crypto_material)?;
    let devices = base64("device_evidence", &layout.device_evidence)?;
    let bound = hash(&[REPORT_DATA.as_bytes(), &nonce.0, &hash(&[&keys]).0, &hash(&[&devices]).0]);

    let mut tls_keys = read::<Section>(&keys)?.items;
    tls_keys.retain(|item| item.id == "tls");
    let tls_key = match &tls_keys[..] {
        [Item { format, data: Value::String(key), .. }] if format == KEY_HASH => key.parse().ok(),
        _ => None,
    };
    let mut gpus = Vec::new();
    for item in read::<Section>(&devices)?.items {
        if item.format == GPU_EVIDENCE {
            gpus.extend(gpus::read(item.data.to_string().as_bytes())?);
        } else if item.kind == "gpu" {
            return Err(DocumentError::Unsupported("a GPU's evidence is in an unknown format"));
        }
    }
    let (tee, report) = report(&layout.cpu_evidence.format, &layout.cpu_evidence.report_base64)?;
    Ok(Document {
        kind: ServerKind::Tinfoil,
        tee,
        nonce,
        tls_key: tls_key.ok_or(DocumentError::Field("TLS key"))?,
        json: json.into(),
        report,
        report_data: report_data(bound, Digest::default()),
        offered: (tee == Tee::Snp).then(|| amd_collateral(&layout.collateral.unwrap_or_default())),
        log: None,
        logged: Default::default(),
        gpus,
    })
}

/// The layout before that. The report covers a list of keys and hashes.
fn with_listed_keys(json: &str) -> Result<Document, DocumentError> {
    #[derive(Deserialize)]
    struct Layout<'a> {
        report_data: Listed,
        cpu: Cpu,
        #[serde(borrow)]
        gpu: Option<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Listed {
        tls_key_fp: Digest,
        hpke_key: Digest,
        nonce: Digest,
        gpu_evidence_hash: Option<Digest>,
        nvswitch_evidence_hash: Option<Digest>,
    }
    #[derive(Deserialize)]
    struct Cpu {
        platform: String,
        report: String,
    }

    let Layout { report_data: listed, cpu, gpu } = read(json.as_bytes())?;
    let (gpu_hash, gpus) = match gpu.map(|gpu| gpu.get().as_bytes()) {
        Some(gpu) => (Some(hash(&[gpu])), gpus::read(gpu)?),
        // Some releases have zeros in its place.
        None => (listed.gpu_evidence_hash.map(|_| Digest::default()), Vec::new()),
    };
    // The hashes have no labels, so that of the GPUs could be passed off as that of the switches.
    if gpu.is_none() && listed.nvswitch_evidence_hash.is_some_and(|it| it != Digest::default()) {
        return Err(DocumentError::Unsupported("it names switches and no GPU"));
    }
    // The switches' evidence is not checked, and its bytes are not those that were hashed.
    let hashes = [gpu_hash, listed.nvswitch_evidence_hash].into_iter().flatten();
    let parts = [listed.tls_key_fp, listed.hpke_key, listed.nonce].into_iter().chain(hashes);
    let bound = hash(&[&Vec::from_iter(parts.flat_map(|part| part.0))]);
    let (tee, report) = report(&cpu.platform, &cpu.report)?;
    Ok(Document {
        kind: ServerKind::Tinfoil,
        tee,
        nonce: listed.nonce,
        tls_key: listed.tls_key_fp,
        json: json.into(),
        report,
        report_data: report_data(bound, Digest::default()),
        offered: None,
        log: None,
        logged: Default::default(),
        gpus,
    })
}

fn report(format: &str, report: &str) -> Result<(Tee, Vec<u8>), DocumentError> {
    match format {
        SNP_REPORT | "sev-snp" => Ok((Tee::Snp, saved::snp_report(report.as_bytes())?)),
        TDX_QUOTE | "tdx" => Ok((Tee::Tdx, saved::tdx_quote(report.as_bytes())?)),
        _ => Err(DocumentError::Unsupported("its report is from neither SEV-SNP nor TDX")),
    }
}

/// Collateral proves itself, so any that cannot be read is as good as none. Intel's is never taken
/// from a document: Intel signs several editions at once, and a provider would show the kindest.
fn amd_collateral(entries: &[Value]) -> Collateral {
    let named = |name: &'static str| {
        entries.iter().filter_map(move |entry| Some(entry["data"][name].as_str()?.as_bytes()))
    };
    let certificates = named("vcek_der_base64").chain(named("cert_chain_pem"));
    Collateral::Snp(saved::SnpCollateral {
        certificates: certificates.flat_map(saved::certificates).flatten().collect(),
        crl: named("crl_der_base64").find_map(|crl| saved::crl(crl).ok()),
    })
}

fn base64(name: &'static str, text: &str) -> Result<Vec<u8>, DocumentError> {
    BASE64_STANDARD.decode(text).map_err(|_| DocumentError::Field(name))
}

fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, DocumentError> {
    serde_json::from_slice(json).map_err(not_json)
}

fn not_json(error: serde_json::Error) -> DocumentError {
    DocumentError::Json("Tinfoil", error)
}
