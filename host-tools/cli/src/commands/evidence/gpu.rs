//! `evidence gpu`: reads the evidence of NVIDIA's GPUs from files, and prints the verdict.

use std::path::PathBuf;

use anchorite_measurement::evidence::{self, Sources, now};
use anchorite_measurement::gpu::{Appraisal, Collateral, Evidence, Exhibit, Nonce, saved};
use anchorite_measurement::hardware::{Der, root_caveat};
use anchorite_project::files::{self, with_help};
use anchorite_wire::Time;
use anchorite_wire::fixed::HexError;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::verdict::{maybe, read, refusal, unreadable};
use crate::commands::checks::lines;
use crate::output::{Output, note, table};

#[derive(clap::Args)]
pub struct Gpu {
    /// The report: raw, hex or base64. Or JSON with the reports and chains of one or more GPUs
    #[arg(long, value_name = "FILE")]
    report: PathBuf,
    /// The GPU's certificates, from its own to the root, unless the report is JSON
    #[arg(long, value_name = "FILE")]
    chain: Option<PathBuf>,
    /// The 32 bytes that the GPU was asked to sign [default: the report may be of any age]
    #[arg(long, value_name = "HEX", value_parser = nonce)]
    nonce: Option<Nonce>,
    /// NVIDIA's manifest (RIM) for the driver [default: measurements are not judged]
    #[arg(long, value_name = "FILE")]
    driver_rim: Option<PathBuf>,
    /// NVIDIA's manifest (RIM) for the VBIOS [default: measurements are not judged]
    #[arg(long, value_name = "FILE")]
    vbios_rim: Option<PathBuf>,
    /// NVIDIA's OCSP replies, one for each certificate [default: revocation is not checked]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    ocsp: Vec<PathBuf>,
    /// Require both RIMs and every OCSP reply, and get what is missing from the cache or NVIDIA
    #[arg(long)]
    fetch: bool,
    /// Check as at this time: 2026-01-31T12:00:00Z, a date, or seconds since 1970 [default: now]
    #[arg(long, value_name = "TIME", value_parser = evidence::saved::time)]
    at: Option<Time>,
    /// Trust this certificate in place of NVIDIA's root for devices. Its holder can forge evidence
    #[arg(long, value_name = "FILE")]
    root: Option<PathBuf>,
    /// Trust this certificate in place of NVIDIA's root for RIMs. Its holder can approve any firmware
    #[arg(long, value_name = "FILE")]
    rim_root: Option<PathBuf>,
}

/// What the files hold.
struct Parts {
    gpus: Vec<Evidence>,
    collateral: Collateral,
    root: Option<Der>,
    rim_root: Option<Der>,
}

impl Gpu {
    pub async fn run(self, output: Output) -> Result<()> {
        let Parts { gpus, collateral, root, rim_root } = self.read().map_err(unreadable)?;
        for root in root.iter().chain(rim_root.iter().filter(|it| Some(*it) != root.as_ref())) {
            note(format_args!("warning: {}", root_caveat(root)));
        }
        let mut appraisals = Vec::new();
        for evidence in &gpus {
            let exhibit = Exhibit {
                evidence,
                nonce: self.nonce,
                root: root.as_ref(),
                rim_root: rim_root.as_ref(),
                needs_rims: self.fetch,
                needs_ocsp: self.fetch,
            };
            // A service that is down would make each further GPU wait as long.
            let is_down = appraisals.iter().any(|it: &Appraisal| it.unreachable);
            appraisals.push(match self.fetch {
                true if is_down => break,
                true => Sources::for_user().appraise_gpu(&exhibit, &collateral, self.at).await,
                false => exhibit.appraise(&collateral, self.at.unwrap_or_else(now)),
            });
        }
        self.conclude(&appraisals, gpus.len(), output)
    }

    fn read(&self) -> Result<Parts> {
        let ocsp = self.ocsp.iter().map(|path| read(path, saved::ocsp));
        Ok(Parts {
            gpus: self.read_gpus()?,
            collateral: Collateral {
                driver_rim: maybe(&self.driver_rim, saved::rim)?,
                vbios_rim: maybe(&self.vbios_rim, saved::rim)?,
                ocsp: ocsp.collect::<Result<_>>()?,
            },
            root: maybe(&self.root, evidence::saved::root)?,
            rim_root: maybe(&self.rim_root, evidence::saved::root)?,
        })
    }

    fn read_gpus(&self) -> Result<Vec<Evidence>> {
        const HELP: &str = "give what the driver returns as its attestation report, with --chain, \
                            or JSON from NVIDIA's tools or from a provider";

        let file = files::read(&self.report, evidence::saved::MAX_BYTES)?;
        let name = || self.report.display().to_string();
        let advise = |error| with_help(error, HELP);
        if saved::is_json(&file) {
            ensure!(
                self.chain.is_none(),
                "{} is JSON, which holds each GPU's certificates\n  help: leave out --chain",
                name()
            );
            return saved::evidence(&file).with_context(name).map_err(advise);
        }
        let report = saved::report(&file).with_context(name).map_err(advise)?;
        let Some(chain) = maybe(&self.chain, saved::chain)? else {
            bail!("{} holds no certificates\n  help: give the GPU's with --chain", name());
        };
        Ok(vec![Evidence { report, chain }])
    }

    /// The verdict on `count` GPUs is that on the worst of them.
    fn conclude(&self, appraisals: &[Appraisal], count: usize, output: Output) -> Result<()> {
        let numbered = || (1..).zip(appraisals);
        let worst =
            numbered().min_by_key(|(_, it)| (it.accepted(), it.unreachable, it.authentic()));
        let (number, worst) = worst.context("there is no GPU's evidence")?;

        let all = |holds: fn(&Appraisal) -> bool| {
            appraisals.len() == count && appraisals.iter().all(holds)
        };
        let mut fields = fields_of(worst);
        fields["authentic"] = all(Appraisal::authentic).into();
        fields["measurements_judged"] = all(Appraisal::measurements_judged).into();
        fields["revocation_checked"] = all(Appraisal::revocation_checked).into();
        fields["gpus"] = appraisals.iter().map(fields_of).collect();

        let heading = |number: usize, end| match count {
            1 => String::new(),
            _ => format!("GPU {number} of {count}:{end}"),
        };
        let text = numbered().map(|(number, it)| heading(number, '\n') + &describe(it));
        let text = Vec::from_iter(text).join("\n\n");
        if !worst.accepted() {
            if !output.json {
                output.report(json!({}), text)?;
            }
            let failures = heading(number, ' ') + &worst.checks.failures();
            bail!(refusal(worst.authentic(), worst.unreachable, &failures).with(fields));
        }

        let caveats = [
            (
                all(Appraisal::measurements_judged),
                "The measurements were not judged: give --driver-rim and --vbios-rim, or --fetch.",
            ),
            (self.nonce.is_some(), "The report may be of any age: give --nonce."),
            (
                all(Appraisal::revocation_checked),
                "Revocation was not fully checked: give --ocsp, or --fetch.",
            ),
        ];
        let caveats = caveats.iter().filter(|(is_done, _)| !is_done);
        let caveats = String::from_iter(caveats.map(|(_, caveat)| format!("\n{caveat}")));
        let verdict = if caveats.is_empty() { "Accepted." } else { "Accepted, in part." };
        output.report(fields, format_args!("{text}\n\n{verdict}{caveats}"))
    }
}

fn nonce(text: &str) -> Result<Nonce, HexError> {
    text.trim().to_ascii_lowercase().trim_start_matches("0x").parse()
}

fn fields_of(appraisal: &Appraisal) -> Value {
    let mut fields = appraisal.claims.as_ref().map_or(json!({}), |claims| json!(claims));
    fields["authentic"] = appraisal.authentic().into();
    fields["accepted"] = appraisal.accepted().into();
    fields["measurements_judged"] = appraisal.measurements_judged().into();
    fields["revocation_checked"] = appraisal.revocation_checked().into();
    fields["rims"] = json!({ "driver": appraisal.driver, "vbios": appraisal.vbios });
    fields["checks"] = json!(appraisal.checks);
    fields
}

fn describe(appraisal: &Appraisal) -> String {
    let checks = lines(&appraisal.checks);
    let Some(claims) = appraisal.claims.as_ref().filter(|_| appraisal.authentic()) else {
        return checks;
    };
    let claims = json!(claims);
    let shown = ["device", "serial", "driver_version", "vbios_version", "mode", "nonce"];
    let rows = shown.into_iter().filter_map(|it| Some([it.into(), claims[it].as_str()?.into()]));
    format!("{checks}\n\n{}", table(rows))
}
