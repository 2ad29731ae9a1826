//! Holds saved evidence to a time, a root and pins, and prints the verdict.

use std::path::{Path, PathBuf};

use anchorite_measurement::evidence::{Collateral, Exhibit, FormatError, Sources, now, saved};
use anchorite_measurement::hardware::{Der, root_caveat};
use anchorite_measurement::pins::Pins;
use anchorite_project::files;
use anchorite_wire::Time;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use crate::commands::checks::{lines, provider_line};
use crate::output::{Failure, Output, Status, note, table};
use crate::target::read_pins;

#[derive(clap::Args)]
pub struct Terms {
    /// Check as at this time: 2026-01-31T12:00:00Z, a date, or seconds since 1970 [default: now]
    #[arg(long, value_name = "TIME", value_parser = saved::time)]
    at: Option<Time>,
    /// Also hold the evidence against these pins
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Trust this certificate in place of the vendor's root. Its holder can forge evidence
    #[arg(long, value_name = "FILE")]
    root: Option<PathBuf>,
}

/// What the files hold.
pub struct Parts {
    pub exhibit: Exhibit<'static>,
    pub collateral: Option<Collateral>,
    /// Whether the vendor may be asked for what they lack.
    pub fetch: bool,
}

impl Terms {
    pub async fn judge(&self, parts: Result<Parts>, output: Output) -> Result<()> {
        let read_all = || {
            let pins = self.pins.as_deref().map(read_pins).transpose()?;
            let pinned = pins.as_ref().and_then(|pins| pins.hardware.root.clone());
            let given = maybe(&self.root, saved::root)?;
            ensure!(
                pinned.is_none() || given.is_none() || pinned == given,
                "the pins name another root than --root does"
            );
            let parts = parts?;
            let google = &parts.exhibit.google;
            ensure!(
                (google.endorsement.is_none() && google.firmware.is_none())
                    || pins.as_ref().is_some_and(Pins::uses_endorsements),
                "--endorsement and --firmware need pins from `measure --cloud gcp`, with no --mrtd"
            );
            anyhow::Ok((parts, pins, given.or(pinned)))
        };
        let (Parts { exhibit, collateral, fetch }, pins, root) = read_all().map_err(unreadable)?;
        if let Some(root) = &root {
            note(format_args!("warning: {}", root_caveat(root)));
        }

        let root = root.as_ref();
        let pins = pins.as_ref();
        let exhibit = Exhibit { root, pins, needs_crl: fetch, ..exhibit };
        let appraisal = match fetch {
            true => Sources::for_user().appraise(&exhibit, collateral.as_slice(), self.at).await,
            false => exhibit.appraise(collateral.as_ref(), self.at.unwrap_or_else(now)),
        };

        let mut fields =
            appraisal.claims.as_ref().map_or(json!({}), |claims| claims.fields.clone());
        let shown =
            ["measurement", "mrtd", "report_data", "pcr0", "pcr1", "pcr2", "user_data"].into_iter();
        let values =
            table(shown.filter_map(|name| Some([name.into(), fields[name].as_str()?.into()])));
        fields["authentic"] = appraisal.authentic().into();
        fields["accepted"] = appraisal.accepted().into();
        fields["checks"] = json!(appraisal.checks);
        let trusted = provider_line(appraisal.provider, &mut fields);
        let checks = lines(&appraisal.checks);
        let failures = appraisal.checks.failures();
        let text = if appraisal.authentic() { format!("{checks}\n\n{values}") } else { checks };
        if appraisal.accepted() {
            return output.report(fields, format_args!("{text}\n\nAccepted.{trusted}"));
        }
        if !output.json {
            output.report(json!({}), text)?;
        }
        bail!(refusal(appraisal.authentic(), appraisal.unreachable, &failures).with(fields))
    }
}

/// The verdict on evidence that is not accepted.
pub fn refusal(authentic: bool, unreachable: bool, failures: &str) -> Failure {
    let (status, verdict) = match (authentic, unreachable) {
        (_, true) => (Status::Unreachable, "cannot be checked"),
        (true, _) => (Status::Refused, "is authentic, and refused"),
        (false, _) => (Status::Refused, "is not shown to be authentic"),
    };
    Failure::new(status, format!("the evidence {verdict}: {failures}"))
}

/// The verdict on files that cannot be read.
pub fn unreadable(error: anyhow::Error) -> Failure {
    let fields = json!({ "authentic": false, "accepted": false });
    Failure::new(Status::of(&error), format!("{error:#}")).with(fields)
}

pub fn read_root(path: &Path) -> Result<Der> {
    read(path, saved::root)
}

pub fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, FormatError>) -> Result<T> {
    let bytes = files::read(path, saved::MAX_BYTES)?;
    parse(&bytes).with_context(|| path.display().to_string())
}

pub fn maybe<T>(
    path: &Option<PathBuf>,
    parse: fn(&[u8]) -> Result<T, FormatError>,
) -> Result<Option<T>> {
    path.as_deref().map(|path| read(path, parse)).transpose()
}
