//! `audit verify`, whose checks and report `audit scan` shares.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use anchorite_airgap::Challenge;
use anchorite_audit::extract::Extract;
use anchorite_auditor::matching::Tally;
use anchorite_auditor::receipt::Claim;
use anchorite_auditor::verify::{self, Check, Checks, Verified};
use anchorite_client::accept;
use anchorite_client::coverage::{Coverage, Covering};
use anchorite_client::receipts::Claims;
use anchorite_measurement::digest::Digest;
use anchorite_measurement::pins::{Pins, Release};
use anchorite_wire::policy::Tee;
use anchorite_wire::text::quoted;
use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::{open, servers};
use crate::output::{Failure, Output, Status, date, note};
use crate::target::{pins_or_test, warn};

#[derive(clap::Args)]
pub struct Verify {
    /// The export; - reads it from standard input
    file: PathBuf,
    /// Require that it answers this challenge
    #[arg(long)]
    challenge: Option<Challenge>,
    #[command(flatten)]
    against: Against,
}

#[derive(clap::Args)]
pub struct Against {
    /// What the log's boots must have been [default: the project's test boots]
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Require that it extends this export. Give several oldest first
    #[arg(long, value_name = "FILE")]
    earlier: Vec<PathBuf>,
    /// Require that it holds the calls of these receipts, from `connect` or `call --json`
    #[arg(long, value_name = "FILE")]
    receipts: Vec<PathBuf>,
    /// Print RFC 9162 proofs: of inclusion for each receipt, and of consistency with the earlier export
    #[arg(long)]
    prove: bool,
    /// Print the proof of inclusion for this record
    #[arg(long, value_name = "INDEX")]
    prove_record: Vec<u64>,
}

/// What is checked against, once it has been read.
pub struct Auditor<'a> {
    against: &'a Against,
    pins: Pins,
    earlier: Option<Verified>,
    receipts: Vec<Claim>,
}

/// A verdict, for `--json` and for people.
pub struct Report {
    pub fields: Value,
    pub lines: Vec<String>,
}

impl Verify {
    pub fn run(self, output: Output) -> Result<()> {
        let auditor = self.against.read()?;
        let Report { fields, lines } =
            auditor.check(self.file.display(), open(&self.file)?, self.challenge)?;
        output.report(fields, lines.join("\n"))
    }
}

impl Against {
    pub fn read(&self) -> Result<Auditor<'_>> {
        let pins = pins(self.pins.as_deref())?;
        let mut auditor = Auditor { against: self, pins, earlier: None, receipts: Vec::new() };
        for path in &self.earlier {
            let (earlier, ..) = auditor.verify(path.display(), open(path)?, None, false)?;
            auditor.earlier = Some(earlier);
        }
        for path in &self.receipts {
            auditor.receipts.extend(claims(path)?);
        }
        Ok(auditor)
    }
}

impl Auditor<'_> {
    pub fn check(
        &self,
        name: impl Display,
        export: impl BufRead,
        challenge: Option<Challenge>,
    ) -> Result<Report> {
        let proofs = self.against.prove || !self.against.prove_record.is_empty();
        let (mut verified, releases, attested) = self.verify(name, export, challenge, proofs)?;
        let hardware = self.pins.tee != Tee::None;
        let partial = verified.is_partial();
        let mut lines = extent(&verified);
        lines.push(
            if hardware {
                format!(
                    "Its keys are vouched for by hardware that matches the pins: each boot's {} evidence held at that boot's time.",
                    self.pins.tee
                )
            } else {
                "Its keys are vouched for by the pinned broker only: these are test boots, with no TEE.".into()
            },
        );
        let provider = releases.iter().flatten().find_map(|release| release.expect.provider());
        let provider = provider.map(|provider| provider.to_string());
        lines.extend(provider.clone());
        let unproved_variables = provider.is_some() && self.pins.leaves_variables_to_broker();
        if unproved_variables {
            lines.push(
                "Unproved: that this firmware started with its own variables. That is the broker's \
                 word, unless the pins name them with --variable-store."
                    .into(),
            );
        }
        let digests = releases.iter().map(|release| release.as_ref().map(|it| it.digest));
        let images = Vec::from_iter(verified.booted.iter().zip(digests));
        for pair in images.windows(2) {
            if let [(old, from), (new, to)] = pair
                && (old.policy, from) != (new.policy, to)
            {
                let release =
                    to.as_ref().map(|digest| format!(", release {digest}")).unwrap_or_default();
                lines.push(format!(
                    "Boot {} began at {} with another image{release}.",
                    new.epoch,
                    date(new.time)
                ));
            }
        }
        lines.extend(verified.extract.iter().map(|extract| signer(extract, challenge.is_some())));
        let scope = if partial { "In the records shown, effects" } else { "Effects" };
        lines.push(match verified.effects {
            Some(Tally { admitted, refused, approved, unknown, open }) => format!(
                "{scope} and admissions match. Admitted: {admitted}, refused: {refused}, approved: {approved}, \
                 outcome unknown: {unknown}, still open: {open}."
            ),
            None => "Unproved: that effects and admissions match, since records are left out.".into(),
        });
        lines.extend(servers::lines(&attested));
        lines.extend((verified.erased > 0).then(|| {
            format!(
                "Records whose identifying text has been erased: {}. What is left of them is intact.",
                verified.erased
            )
        }));
        lines.extend((verified.contents > 0).then(|| {
            format!(
                "It holds arguments, results and payloads, and each matches its hash in the log. Contents: {}.",
                verified.contents
            )
        }));
        lines.extend(self.earlier.iter().map(|earlier| {
            let Verified { records, shown, .. } = earlier;
            let part = earlier.is_partial().then(|| format!(", which shows only {shown}"));
            format!(
                "It extends the earlier export, of {records} records{}.",
                part.unwrap_or_default()
            )
        }));
        if !self.against.receipts.is_empty() {
            lines.push(format!(
                "It holds the call of every receipt. Receipts: {}.",
                self.receipts.len()
            ));
        }

        let mut fields = json!(verified);
        let boot = |(boot, release): &(&verify::Booted, Option<Digest>)| {
            let verify::Booted { epoch, time, policy } = boot;
            json!({ "epoch": epoch, "time": time, "policy": policy, "release": release })
        };
        fields["booted"] = images.iter().map(boot).collect();
        fields["attested"] = json!(attested);
        fields["caveat"] = self.pins.caveat().into();
        fields["provider"] = provider.into();
        fields["unproved_variables"] = unproved_variables.into();
        fields["receipts"] = self.receipts.len().into();
        fields["filtered"] = partial.into();
        fields["intact"] = true.into();
        fields["hardware"] = hardware.into();
        if proofs {
            fields["proofs"] = self.proofs(&mut verified)?;
            lines.push(serde_json::to_string_pretty(&fields["proofs"])?);
        }
        Ok(Report { fields, lines })
    }

    /// Verifies an export, and also returns the release that each boot ran, and the evidence of outside servers.
    fn verify(
        &self,
        name: impl Display,
        export: impl BufRead,
        challenge: Option<Challenge>,
        proofs: bool,
    ) -> Result<(Verified, Vec<Option<Release>>, Vec<Covering>)> {
        let releases = RefCell::new(Vec::new());
        let accept = |attestation: &_| {
            releases.borrow_mut().push(accept(&self.pins, attestation)?);
            Ok(())
        };
        let checks = Checks {
            nonce: challenge.map(|challenge| challenge.0),
            earlier: self.earlier.as_ref(),
            receipts: &self.receipts,
            proofs,
            ..Checks::new(&self.pins.broker, &accept)
        };
        let mut coverage = Coverage::default();
        let verified = checks.verify_each(export, |line| coverage.line(line));
        let verified = verified.map_err(|error| failure(&name, &self.pins, error))?;
        let attested = coverage.finish().map_err(|problem| {
            let hardware = self.pins.tee != Tee::None;
            Failure::new(Status::Refused, format!("{name}: the log is intact, but {problem}"))
                .with(json!({ "intact": true, "hardware": hardware, "failed": "attested" }))
        })?;
        Ok((verified, releases.take(), attested))
    }

    fn proofs(&self, verified: &mut Verified) -> Result<Value> {
        let Verified { records: size, root, receipts, proofs, checkpoint, .. } = verified;
        let proofs = proofs.as_mut().context("the leaves were not kept")?;
        let prove = self.against.prove;
        let indexes = self.against.prove_record.iter().chain(receipts.iter().filter(|_| prove));
        let inclusion = indexes.map(|&index| {
            let (leaf, path) = proofs.inclusion(index).with_context(|| {
                format!("the export has no record {index}, or hides it within a gap")
            })?;
            Ok(json!({ "index": index, "leaf": leaf, "path": path }))
        });
        let inclusion: Vec<Value> = inclusion.collect::<Result<_>>()?;
        let consistency = self.earlier.as_ref().filter(|_| prove).map(|Verified { records, root, .. }| {
            // The empty log needs no proof.
            json!({ "size": records, "root": root, "path": proofs.consistency(*records).unwrap_or_default() })
        });
        Ok(
            json!({ "size": size, "root": root, "checkpoint": checkpoint, "inclusion": inclusion, "consistency": consistency }),
        )
    }
}

/// The pins in `path`, or else those of the project's test boots.
pub fn pins(path: Option<&Path>) -> Result<Pins> {
    let pins = pins_or_test(path)?;
    // A report itself says what a test boot lacks.
    if pins.tee != Tee::None {
        warn(&pins);
    }
    Ok(pins)
}

/// The error for the export `name`, which does not pass.
pub fn failure(name: impl Display, pins: &Pins, error: verify::Error) -> anyhow::Error {
    let fields = match error {
        verify::Error::Io(error) => {
            return anyhow::Error::new(error).context(format!("cannot read {name}"));
        }
        verify::Error::Broken { line, .. } => json!({ "intact": false, "line": line }),
        verify::Error::Failed { line, ref finding } => {
            let check = finding.check();
            let hardware = pins.tee != Tee::None && check != Check::Evidence;
            json!({ "intact": true, "hardware": hardware, "failed": check, "line": line })
        }
    };
    Failure::new(Status::Refused, format!("{name}: {error}")).with(fields).into()
}

/// Says how much of the log the export shows. What it leaves out comes before anything that reassures.
fn extent(verified: &Verified) -> Vec<String> {
    let Verified { instance, records, shown, boots, calls, .. } = verified;
    let time = date(verified.complete_until);
    match verified.extract.as_ref().filter(|_| verified.is_partial()) {
        None => vec![
            format!(
                "The log of \"{instance}\" is intact. Records: {records}, calls: {calls}, boots: {boots}."
            ),
            format!("It is complete up to {time}."),
        ],
        Some(extract) => vec![
            format!(
                "This export is partial. It is filtered ({}), and shows {shown} of the {records} records.",
                limits(extract)
            ),
            "Unproved: what the others say. That they do not belong here is the signer's word."
                .into(),
            format!(
                "What it shows of the log of \"{instance}\" is intact. Calls shown: {calls}, boots: {boots}."
            ),
            format!("The log had no further records at {time}."),
        ],
    }
}

fn signer(extract: &Extract, challenged: bool) -> String {
    let signer = extract.principal.as_ref().map_or("The broker signed it".into(), |principal| {
        format!("The VM signed it for \"{}\", cleared for {}", principal.name, principal.clearance)
    });
    format!("{signer}{}.", if challenged { ", in answer to the challenge" } else { "" })
}

/// The signer's reasons for leaving records out.
fn limits(Extract { query, withheld, .. }: &Extract) -> String {
    let limits = [
        (query.from > 0).then(|| format!("from record {}", query.from)),
        // The VM signs whatever text a principal asks with.
        query.subject.as_ref().map(|subject| format!("subject {}", quoted(subject))),
        query.cell.as_ref().map(|cell| format!("cell {}", quoted(cell))),
        query.tool.as_ref().map(|tool| format!("tool {}", quoted(tool))),
        query.since.map(|time| format!("since {}", date(time))),
        query.until.map(|time| format!("until {}", date(time))),
        (*withheld > 0).then(|| format!("{withheld} above that clearance")),
    ];
    Vec::from_iter(limits.into_iter().flatten()).join("; ")
}

fn claims(path: &Path) -> Result<Vec<Claim>> {
    let Claims { claims, torn } =
        Claims::read(open(path)?).with_context(|| path.display().to_string())?;
    for line in torn {
        note(format_args!(
            "warning: line {line} of {} stops short, so it is not checked",
            path.display()
        ));
    }
    Ok(claims)
}
