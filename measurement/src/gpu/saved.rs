//! Reads a GPU's evidence and collateral in the forms in which people save it and providers send it.

use serde_json::{Map, Value};

use super::ocsp::Reply;
use super::report::Report;
use super::{Evidence, rim};
use crate::evidence::FormatError;
use crate::evidence::saved::{binary, certificates, refuse_text, text};
use crate::hardware::Der;

/// More than one VM can have.
const MAX_GPUS: usize = 128;

/// The fields that hold nothing but a list of GPUs: NVIDIA's two, and Chutes's.
const LISTS: [&str; 3] = ["evidence_list", "evidences", "gpu_evidence"];
/// The fields that lead to GPUs in the documents of NEAR AI, Phala and Tinfoil.
const WRAPPERS: [&str; 7] = [
    "nvidia_payload",
    "model_attestations",
    "all_attestations",
    "device_evidence",
    "items",
    "evidence",
    "gpu",
];
/// Providers nest JSON in strings, each of which could otherwise start a parser's count of depth anew.
const MAX_DEPTH: usize = 12;

/// Whether `file` is for [`evidence`], and not for [`report`].
pub fn is_json(file: &[u8]) -> bool {
    matches!(text(file), [b'{' | b'[', ..])
}

/// Each GPU's evidence in JSON, as NVIDIA's tools write it and providers pass it on: objects with
/// an `evidence` and a `certificate`. There is at least one. Those of NVSwitches are left out.
///
/// Nothing signs the JSON, so its `nonce` is not read.
pub fn evidence(json: &[u8]) -> Result<Vec<Evidence>, FormatError> {
    let mut found = Vec::new();
    collect(&parse(json)?, false, MAX_DEPTH, &mut found)?;
    if found.is_empty() { Err(FormatError::NoGpu) } else { Ok(found) }
}

/// A report: raw, or in hex or base64.
pub fn report(file: &[u8]) -> Result<Vec<u8>, FormatError> {
    let bytes = binary(file);
    refuse_text(&bytes, "a GPU's report")?;
    Report::parse(&bytes)?;
    Ok(bytes)
}

/// Certificates in PEM or DER, or either in hex or base64.
pub fn chain(file: &[u8]) -> Result<Vec<Der>, FormatError> {
    certificates(&binary(file))
}

/// A RIM: XML, that in base64, or the JSON in which NVIDIA's service sends it.
pub fn rim(file: &[u8]) -> Result<String, FormatError> {
    let bytes = match is_json(file) {
        true => {
            let reply = parse(file)?;
            let rim = reply.get("rim").and_then(Value::as_str);
            binary(rim.ok_or(FormatError::NoField("rim"))?.as_bytes())
        }
        false => binary(file),
    };
    let xml = str::from_utf8(text(&bytes)).map_err(|error| FormatError::Xml(error.to_string()))?;
    rim::parse(xml)?;
    Ok(xml.into())
}

/// An OCSP reply: DER, or that in hex or base64.
pub fn ocsp(file: &[u8]) -> Result<Der, FormatError> {
    let bytes = binary(file);
    Reply::parse(&bytes)?;
    Ok(Der(bytes))
}

/// What `is_listed` must be a GPU's evidence: one that was passed over would not be judged.
fn collect(
    value: &Value,
    is_listed: bool,
    depth: usize,
    found: &mut Vec<Evidence>,
) -> Result<(), FormatError> {
    let depth = depth.checked_sub(1).ok_or(FormatError::Json("it is nested too deeply".into()))?;
    match value {
        Value::Null => Ok(()),
        Value::String(nested) if nested.is_empty() => Ok(()),
        Value::String(nested) => {
            collect(&parse(&binary(nested.as_bytes()))?, is_listed, depth, found)
        }
        Value::Array(items) => items.iter().try_for_each(|it| collect(it, is_listed, depth, found)),
        Value::Object(fields) if is_listed || is_device(fields) => add(fields, found),
        Value::Object(fields) => {
            let names = LISTS.map(|name| (name, true)).into_iter();
            names.chain(WRAPPERS.map(|name| (name, false))).try_for_each(|(name, is_list)| {
                fields.get(name).map_or(Ok(()), |inner| collect(inner, is_list, depth, found))
            })
        }
        Value::Bool(_) | Value::Number(_) if is_listed => Err(FormatError::NoField("evidence")),
        Value::Bool(_) | Value::Number(_) => Ok(()),
    }
}

fn is_device(fields: &Map<String, Value>) -> bool {
    fields.get("evidence").and_then(Value::as_str).is_some_and(|it| !is_json(it.as_bytes()))
}

fn add(fields: &Map<String, Value>, found: &mut Vec<Evidence>) -> Result<(), FormatError> {
    let field = |name| {
        let value = fields.get(name).and_then(Value::as_str);
        value.map(str::as_bytes).ok_or(FormatError::NoField(name))
    };
    if field("arch").is_ok_and(|arch| arch.eq_ignore_ascii_case(b"LS10")) {
        return Ok(());
    }
    let within = |field| move |cause| FormatError::InField { field, cause: Box::new(cause) };
    let gpu = Evidence {
        report: report(field("evidence")?).map_err(within("evidence"))?,
        chain: chain(field("certificate")?).map_err(within("certificate"))?,
    };
    // Some documents give their list twice.
    if !found.contains(&gpu) {
        found.push(gpu);
    }
    if found.len() > MAX_GPUS { Err(FormatError::TooManyGpus(MAX_GPUS)) } else { Ok(()) }
}

fn parse(json: &[u8]) -> Result<Value, FormatError> {
    serde_json::from_slice(text(json)).map_err(|error| FormatError::Json(error.to_string()))
}
