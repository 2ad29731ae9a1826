//! `evidence provider`: checks the saved document of a model's provider.

use std::path::PathBuf;

use anchorite_measurement::evidence::inference::{Document, ProviderPins, Verdict};
use anchorite_measurement::evidence::{Collateral, Outcome, Sources, now, saved};
use anchorite_measurement::hardware::{Hardware, Platform, Tcb, TcbStatus};
use anchorite_project::files;
use anchorite_wire::Time;
use anchorite_wire::fixed::Digest;
use anchorite_wire::policy::Tee;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::verdict::maybe;
use crate::commands::checks::lines;
use crate::commands::measure::minimum_tcb;
use crate::output::{Failure, Output, Status, note, table};

#[derive(clap::Args)]
pub struct Provider {
    /// Tinfoil's or NEAR AI's document, in JSON
    #[arg(long, value_name = "FILE")]
    document: PathBuf,
    /// The nonce that it must answer [default: its own, so it may be of any age]
    #[arg(long, value_name = "HEX")]
    nonce: Option<Digest>,
    /// Also hold it against these pins, from `attest pin`
    #[arg(long, value_name = "FILE", conflicts_with = "Machine")]
    pins: Option<PathBuf>,
    /// Intel's collateral, in JSON as dcap-qvl writes it, or AMD's certificates [default: the document's]
    #[arg(long, value_name = "FILE")]
    collateral: Option<PathBuf>,
    /// Get the makers' collateral from the cache or from them, and skip no check for want of it
    #[arg(long, conflicts_with = "collateral")]
    fetch: bool,
    /// Check as at this time: 2026-01-31T12:00:00Z, a date, or seconds since 1970 [default: now]
    #[arg(long, value_name = "TIME", value_parser = saved::time)]
    at: Option<Time>,
    #[command(flatten)]
    machine: Machine,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What is asked of the provider's machine")]
pub struct Machine {
    /// The oldest firmware to accept, as Genoa:snp=30,microcode=91 or TDX:evaluation=22. Repeat it
    /// for each platform [default: Genoa, Turin or TDX, with the fixes known to this release]
    #[arg(long, value_name = "PLATFORM:NAME=N,...", value_parser = minimum_tcb)]
    min_tcb: Vec<(Platform, Tcb)>,
    /// For TDX: accept these ratings of Intel's besides UpToDate
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    accept_tcb_status: Vec<TcbStatus>,
    /// Trust this certificate in place of AMD's and Intel's roots. Its holder can forge evidence
    #[arg(long, value_name = "FILE")]
    root: Option<PathBuf>,
    /// Trust this certificate in place of NVIDIA's roots. Its holder can forge evidence
    #[arg(long, value_name = "FILE")]
    gpu_root: Option<PathBuf>,
}

impl Provider {
    pub async fn run(self, output: Output) -> Result<()> {
        let text = files::text(&self.document, files::read(&self.document, saved::MAX_BYTES)?)?;
        let document =
            Document::parse_any(&text).with_context(|| self.document.display().to_string())?;
        let mut pins = match &self.pins {
            Some(path) => ProviderPins::parse(&files::read_text(path)?)
                .with_context(|| path.display().to_string())?,
            None => self.machine.pins(document.tee)?,
        };
        pins.caveat().inspect(|caveat| note(format_args!("warning: {caveat}")));
        let collateral = match document.tee {
            Tee::Snp => maybe(&self.collateral, saved::snp_collateral)?.map(Collateral::Snp),
            _ => maybe(&self.collateral, saved::tdx_collateral)?,
        };
        ensure!(
            document.tee == Tee::Snp || self.fetch || collateral.is_some(),
            "a TDX quote needs Intel's collateral\n  help: give --collateral or --fetch"
        );
        let nonce = self.nonce.unwrap_or(document.nonce);
        let mut verdict = if self.fetch {
            document.verify(&Sources::for_user(), &pins, nonce, self.at).await
        } else {
            document.check_saved(&pins, nonce, collateral.as_ref(), self.at.unwrap_or_else(now))
        };
        if self.nonce.is_none() {
            verdict.checks.skip("freshness", "no nonce was given, so it may be of any age");
        }
        let (mut fields, text) = conclude(&document, &verdict, output)?;
        if self.pins.is_none() {
            pins.releases.extend(verdict.release);
            pins.gpus = document.gpus();
            fields["pins"] = json!(pins);
        }
        output.report(fields, format_args!("{text}\n\nAccepted."))
    }
}

impl Machine {
    /// Pins that name no release.
    pub fn pins(&self, tee: Tee) -> Result<ProviderPins> {
        let mut asked = Hardware {
            tcb_statuses: self.accept_tcb_status.iter().copied().collect(),
            root: maybe(&self.root, saved::root)?,
            ..Hardware::default()
        };
        for (platform, tcb) in &self.min_tcb {
            let earlier = asked.minimum_tcb.insert(*platform, tcb.clone());
            ensure!(earlier.is_none(), "--min-tcb is given twice for {platform}");
        }
        let mut pins = ProviderPins::unpinned(tee, asked)?;
        pins.gpu_root = maybe(&self.gpu_root, saved::root)?;
        Ok(pins)
    }
}

/// What to print of a document that is accepted, for `--json` and for people. Any other is an error.
pub fn conclude(document: &Document, verdict: &Verdict, output: Output) -> Result<(Value, String)> {
    let Verdict { checks, release, unreachable, .. } = verdict;
    let fields = json!({
        "accepted": verdict.accepted(), "authentic": release.is_some(), "kind": document.kind,
        "tee": document.tee, "nonce": document.nonce, "tls_key": document.tls_key,
        "release": release, "gpus": document.gpus(), "checks": checks,
    });
    let values = release.iter().flatten().map(|(name, value)| [name.clone(), value.clone()]);
    let text = format!("{}\n\n{}", lines(checks), table(values)).trim_end().to_owned();
    if verdict.accepted() {
        return Ok((fields, text));
    }
    if !output.json {
        output.report(json!({}), text)?;
    }
    let is_old = checks.iter().any(|check| {
        check.result == Outcome::Failed && ["minimum TCB", "microcode"].contains(&check.name)
    });
    let help = if is_old { "\n  help: to accept older firmware, give --min-tcb" } else { "" };
    let (status, words) = match unreachable {
        true => (Status::Unreachable, "cannot be checked"),
        false => (Status::Refused, "is refused"),
    };
    let message = format!("the provider's evidence {words}: {}{help}", checks.failures());
    bail!(Failure::new(status, message).with(fields))
}
