//! An export in its smallest form: its instance, version and pieces in postcard, deflated.
//!
//! Indexes and leaf hashes are left out, since the records give them again.

use std::io::{BufRead, BufReader, Read as _, Write};

use anchorite_audit::extract::{Extract, Piece};
use anchorite_auditor::export::{Form, LEAVES_VERSION, Line, Lines};
use anchorite_auditor::parse::{self, BadLine};
use anchorite_auditor::pieces;
use anchorite_wire::encode;
use anchorite_wire::text::quoted;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::{Challenge, Error};

/// The limit before deflating.
const PLAIN_BYTES: u64 = 128 << 20;
/// How many times its own size a payload may inflate to. A log is mostly hashes, and gives about two.
const GROWTH: u64 = 32;
/// How much is inflated at a time.
const STEP_BYTES: u64 = 1 << 20;

/// Anyone who knows the challenge can send one, with any bytes in it.
pub struct Payload(pub Vec<u8>);

impl Payload {
    /// Also returns the challenge that the export answers.
    pub fn pack(export: impl BufRead) -> Result<(Self, Challenge), Error> {
        let mut out = DeflateEncoder::new(Vec::new(), Compression::best());
        let mut nonce = None;
        let mut plain = 0;
        parse::lines(export, |number, line| {
            let bad = |problem: BadLine| Error::BadInput(format!("line {number}: {problem}"));
            let bytes = match line.map_err(bad)? {
                Line::AnchoriteAudit { instance, version: ..=LEAVES_VERSION } => {
                    format!("{instance}\n").into()
                }
                Line::AnchoriteAudit { instance, version } => {
                    format!("{instance} {version}\n").into()
                }
                Line::Start { size, edge, boot } => {
                    encode(&Piece::Start { size, edge, boot: &encode(&boot) })
                }
                Line::Entry { record, form, .. } => {
                    let bytes = &encode(&record);
                    encode(&match form {
                        None => Piece::Record(bytes),
                        Some(Form::Original) => Piece::Original(bytes),
                        Some(Form::Redacted) => Piece::Redacted(bytes),
                    })
                }
                Line::Content(content) => encode(&Piece::Content(content.part(), content.bytes())),
                Line::Gap(run) => encode(&Piece::Gap(run)),
                Line::Hidden { leaf, .. } => encode(&Piece::Hidden(leaf)),
                Line::Checkpoint(note) => encode(&Piece::Checkpoint(&note)),
                Line::End(_) => Vec::new(),
                Line::Close(extract) => {
                    nonce = extract.statement.query.nonce;
                    encode(&Piece::Close(extract))
                }
                Line::CloseVersion2(extract) => {
                    nonce = Extract::from(extract.statement.clone()).query.nonce;
                    encode(&Piece::CloseVersion2(extract))
                }
            };
            plain += bytes.len() as u64;
            if plain > PLAIN_BYTES {
                return Err(too_large());
            }
            Ok(out.write_all(&bytes)?)
        })?;
        let help = "help: get one with `anchorite audit challenge`, and give it to `audit export --challenge`";
        let nonce = nonce.ok_or_else(|| {
            Error::BadInput(format!(
                "this export answers no auditor's challenge, or is cut\n  {help}"
            ))
        })?;
        // Zeros after the stream let an export through that deflates unusually well.
        let mut payload = out.finish()?;
        let least = usize::try_from(plain.div_ceil(GROWTH)).map_err(|_| too_large())?;
        payload.resize(payload.len().max(least), 0);
        Ok((Self(payload), Challenge(nonce)))
    }

    /// Writes the export, which has yet to be verified. It holds one piece at a time.
    pub fn unpack(&self, out: impl Write) -> Result<(), Error> {
        let limit = PLAIN_BYTES.min(GROWTH.saturating_mul(self.0.len() as u64));
        let mut plain = BufReader::new(DeflateDecoder::new(self.0.as_slice())).take(limit + 1);
        let mut unread = Vec::new();
        plain.by_ref().take(STEP_BYTES).read_until(b'\n', &mut unread)?;
        let name = unread.strip_suffix(b"\n").and_then(|name| str::from_utf8(name).ok());
        let name = name.ok_or_else(|| bad("it names no instance"))?;
        let (name, version) = match name.split_once(' ') {
            Some((name, version)) => {
                // Only later versions are named.
                let version = version.parse().ok().filter(|&version| version > LEAVES_VERSION);
                (name, version.ok_or_else(|| bad("it names no version"))?)
            }
            None => (name, LEAVES_VERSION),
        };
        let mut lines = Lines::of_version(version, out, name)?;
        unread.clear();
        while plain.by_ref().take(STEP_BYTES).read_to_end(&mut unread)? > 0 {
            if plain.limit() == 0 {
                return Err(bad(&format!("it inflates to over its limit of {limit} bytes")));
            }
            pieces::drain(&mut unread, |piece| match piece {
                // Nobody has signed this text.
                Piece::Failed(reason) => lines.piece(Piece::Failed(&quoted(reason))),
                piece => lines.piece(piece),
            })?;
        }
        lines.finish()?;
        if unread.is_empty() { Ok(()) } else { Err(bad("there is more after its closing line")) }
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

pub(crate) fn too_large() -> Error {
    Error::BadInput(
        "this export is too large for QR codes\n  help: export only what is new, with --from, or use a larger --qr-version".into(),
    )
}

fn bad(problem: &str) -> Error {
    Error::BadInput(problem.into())
}

#[cfg(test)]
mod tests {
    use anchorite_audit::query::Query;
    use anchorite_auditor::export::Exporter;
    use anchorite_wire::fixed::Hex;
    use anchorite_wire::keys::{Secret, SecretKey};

    use super::*;

    /// An instance's name, and then hidden records of zeros.
    fn deflated(records: usize) -> Vec<u8> {
        let mut out = DeflateEncoder::new(Vec::new(), Compression::fast());
        out.write_all(b"shop\n").unwrap();
        out.write_all(&encode(&Piece::Hidden(Hex::default())).repeat(records)).unwrap();
        out.finish().unwrap()
    }

    #[test]
    fn a_payload_inflates_only_so_many_times_and_an_export_is_padded_to_fit() {
        let mut written = Vec::new();
        let refusal = Payload(deflated(20_000)).unpack(&mut written).unwrap_err();
        assert!(refusal.to_string().contains("inflates to over its limit"), "{refusal}");
        assert!(written.len() < 100);

        let query = Query { nonce: Some(Hex([1; 32])), ..Query::default() };
        let mut export = Vec::new();
        let mut unpacked = Vec::new();
        let exporter =
            Exporter::answering(query, &mut export, &"a".repeat(50_000), Secret(Hex([2; 32])));
        exporter.unwrap().finish(&SecretKey::from_seed([3; 32]), 0).unwrap();
        Payload::pack(export.as_slice()).unwrap().0.unpack(&mut unpacked).unwrap();
        assert_eq!(unpacked, export);
    }

    #[test]
    fn unpacking_holds_a_step_and_not_the_whole() {
        let mut payload = Payload(deflated(250_000));
        payload.0.resize(1 << 20, 0);
        let mut room = [0; 1000];
        let memory = allocation_counter::measure(|| {
            assert!(payload.unpack(&mut room[..]).is_err());
        });
        assert!(room.windows(8).any(|word| word == b"\"hidden\""));
        assert!(memory.bytes_max < 4 * STEP_BYTES, "{memory:?}");
    }
}
