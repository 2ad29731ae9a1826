//! `evidence snp`, `tdx`, `nitro` and `replay`: reads the files that hold what hardware signed.

use std::path::PathBuf;

use anchorite_measurement::evidence::{Checks, Collateral, Exhibit, GoogleFiles, saved};
use anchorite_measurement::launch::Cloud;
use anchorite_wire::policy::Tee;
use anyhow::{Result, bail};
use serde_json::json;

use super::verdict::{Parts, Terms, maybe, read};
use crate::commands::checks::lines;
use crate::output::{Failure, Output, Status, table};

#[derive(clap::Args)]
pub struct Snp {
    /// The attestation report: raw, hex or base64
    #[arg(long, value_name = "FILE")]
    report: PathBuf,
    /// The certificate of the VCEK or VLEK, in PEM or DER, or an extended report's certificate table
    #[arg(long, value_name = "FILE", required_unless_present = "fetch")]
    vek: Option<PathBuf>,
    /// AMD's signing key (ASK or ASVK) and root, in either order [default: the built-in ASK]
    #[arg(long, value_name = "FILE")]
    chain: Option<PathBuf>,
    /// AMD's revocation list [default: revocation is not checked]
    #[arg(long, value_name = "FILE")]
    crl: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
    /// Get what is missing or out of date from the cache or from the vendor
    #[arg(long)]
    fetch: bool,
}

#[derive(clap::Args)]
pub struct Tdx {
    /// The quote: raw, hex or base64
    #[arg(long, value_name = "FILE")]
    quote: PathBuf,
    /// Intel's collateral, in JSON as dcap-qvl writes it
    #[arg(long, value_name = "FILE", required_unless_present = "fetch")]
    collateral: Option<PathBuf>,
    /// The event log, which must then replay to the quote's registers
    #[arg(long, value_name = "FILE")]
    event_log: Option<PathBuf>,
    /// With pins for Google Cloud: Google's endorsement of the quote's MRTD
    #[arg(long, value_name = "FILE")]
    endorsement: Option<PathBuf>,
    /// With pins for Google Cloud: the firmware that the endorsement names
    #[arg(long, value_name = "FILE")]
    firmware: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
    /// Get what is missing or out of date from the cache or from the vendor
    #[arg(long)]
    fetch: bool,
}

#[derive(clap::Args)]
pub struct Nitro {
    /// The attestation document: raw, hex or base64
    #[arg(long, value_name = "FILE")]
    document: PathBuf,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
pub struct Replay {
    /// The event log: binary (CCEL), or a JSON list of events
    #[arg(long, value_name = "FILE")]
    event_log: PathBuf,
    /// Require the events with which this cloud's firmware starts one program from one disk
    #[arg(long, value_name = "NAME")]
    cloud: Option<Cloud>,
}

impl Snp {
    pub async fn run(self, output: Output) -> Result<()> {
        let read_all = || {
            let report = read(&self.report, saved::snp_report)?;
            let mut collateral = saved::SnpCollateral::default();
            for path in self.vek.iter().chain(&self.chain) {
                let more = read(path, saved::snp_collateral)?;
                collateral.certificates.extend(more.certificates);
                collateral.crl = collateral.crl.or(more.crl);
            }
            collateral.crl = maybe(&self.crl, saved::crl)?.or(collateral.crl);
            let exhibit = Exhibit::saved(Tee::Snp, report);
            Ok(Parts { exhibit, collateral: Some(Collateral::Snp(collateral)), fetch: self.fetch })
        };
        self.terms.judge(read_all(), output).await
    }
}

impl Tdx {
    pub async fn run(self, output: Output) -> Result<()> {
        let read_all = || {
            let quote = Exhibit::saved(Tee::Tdx, read(&self.quote, saved::tdx_quote)?);
            let collateral = maybe(&self.collateral, saved::tdx_collateral)?;
            let log = maybe(&self.event_log, saved::event_log)?;
            let google = GoogleFiles {
                endorsement: maybe(&self.endorsement, saved::endorsement)?,
                firmware: maybe(&self.firmware, |file| Ok(file.to_vec()))?,
            };
            Ok(Parts { exhibit: Exhibit { log, google, ..quote }, collateral, fetch: self.fetch })
        };
        self.terms.judge(read_all(), output).await
    }
}

impl Nitro {
    pub async fn run(self, output: Output) -> Result<()> {
        let parts = read(&self.document, saved::nitro_document).map(|document| Parts {
            exhibit: Exhibit::saved(Tee::Nitro, document),
            collateral: None,
            fetch: false,
        });
        self.terms.judge(parts, output).await
    }
}

impl Replay {
    pub fn run(self, output: Output) -> Result<()> {
        let log = read(&self.event_log, saved::event_log)?;
        let mut fields = json!({ "events": log.events });
        let mut rows = vec![["events".into(), log.events.to_string()]];
        for (register, value) in log.replay().into_iter().enumerate() {
            fields[format!("rtmr{register}")] = json!(value);
            rows.push([format!("rtmr{register}"), value.to_string()]);
        }
        let Some(cloud) = self.cloud else { return output.report(fields, table(rows)) };
        let mut checks = Checks::default();
        log.check_disk_boot(cloud, &mut checks);
        fields["checks"] = json!(checks);
        fields["accepted"] = checks.none_failed().into();
        if !checks.none_failed() {
            let why = format!("the log is not that of an Anchorite disk: {}", checks.failures());
            bail!(Failure::new(Status::Refused, why).with(fields));
        }
        output.report(fields, format_args!("{}\n\n{}", table(rows), lines(&checks)))
    }
}
