//! `audit export`: writes the log, from a broker's storage or through the VM.

use std::io::{self, BufWriter, IsTerminal as _, Write};
use std::time::SystemTime;

use anchorite_airgap::Challenge;
use anchorite_audit::query::Query;
use anchorite_labels::Subject;
use anchorite_wire::Time;
use anchorite_wire::name::{NameError, check_name};
use anyhow::{Result, ensure};
use serde_json::json;

use super::source::Source;
use super::{BUFFER, events};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Export {
    /// What to write [default: signed, or ocsf with --follow]
    #[arg(long)]
    format: Option<Format>,
    /// Write OCSF events, and keep writing as the log grows, also after the VM restarts
    #[arg(long)]
    follow: bool,
    /// Have the auditor's challenge signed with the log's head
    #[arg(long)]
    challenge: Option<Challenge>,
    /// Add the arguments, results and payloads that the project retains. The VM needs the right "data" for it
    #[arg(long)]
    contents: bool,
    /// Keep the hash of each record that a filter hides, so that any receipt or earlier export can be checked
    #[arg(long)]
    leaves: bool,
    /// Start at this record. A few hashes stand for those before it
    #[arg(long, value_name = "INDEX", default_value_t = 0, help_heading = "Filters")]
    from: u64,
    /// Show only what concerns this subject, such as customer=4711
    #[arg(long, value_name = "KIND=ID", value_parser = subject, help_heading = "Filters")]
    subject: Option<String>,
    /// Show only the cell with this id, or the cells with this name
    #[arg(long, value_name = "NAME|ID", value_parser = |name: &str| named("cell", name), help_heading = "Filters")]
    cell: Option<String>,
    /// Show only this tool's calls and effects
    #[arg(long, value_name = "NAME", value_parser = |name: &str| named("tool", name), help_heading = "Filters")]
    tool: Option<String>,
    /// Show only records from this time on: 2027-01-31, 2027-01-31T09:00:00Z, or an age such as 8h
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Filters")]
    since: Option<Time>,
    /// Show only records from before this time
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Filters")]
    until: Option<Time>,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The log's own records, with the signatures that `audit verify` checks
    Signed,
    /// One OCSF event on a line, with names resolved, for a SIEM
    Ocsf,
}

impl Export {
    pub async fn run(self, output: Output) -> Result<()> {
        self.check()?;
        if self.follow {
            let each = |event| Output { json: true }.report(event, "");
            return events::each(&self.source, self.query(), true, each).await.map(drop);
        }
        if !output.json && !io::stdout().is_terminal() {
            return self
                .write(BufWriter::with_capacity(BUFFER, io::stdout().lock()))
                .await
                .map(|_| ());
        }
        let mut lines = Vec::new();
        let records = self.write(&mut lines).await?;
        let lines = String::from_utf8(lines)?;
        output.report(json!({ "records": records, "export": lines }), lines.trim_end())
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.since.zip(self.until).is_none_or(|(since, until)| since < until),
            "--since must come before --until"
        );
        ensure!(
            !self.source.has_instance_and_pins(),
            "--pins is for the VM, and --instance reads storage\n  help: leave one of them out"
        );
        ensure!(
            !self.follow || self.format != Some(Format::Signed),
            "a signed export has an end, so it cannot be followed\n  \
             help: leave out --format, or export again with --from"
        );
        ensure!(
            !self.is_ocsf() || !(self.contents || self.leaves || self.challenge.is_some()),
            "OCSF events hold no contents, hidden records or signature\n  \
             help: --contents, --leaves and --challenge are for a signed export"
        );
        Ok(())
    }

    fn is_ocsf(&self) -> bool {
        self.follow || self.format == Some(Format::Ocsf)
    }

    fn query(&self) -> Query {
        let Self { from, since, until, contents, leaves, .. } = *self;
        Query {
            from,
            cell: self.cell.clone(),
            tool: self.tool.clone(),
            since,
            until,
            nonce: self.challenge.map(|challenge| challenge.0),
            subject: self.subject.clone(),
            contents,
            leaves,
        }
    }

    /// Returns the number of records in the log.
    async fn write(&self, mut out: impl Write) -> Result<u64> {
        if !self.is_ocsf() {
            return self.source.export(self.query(), out).await;
        }
        let each = |event| Ok(writeln!(out, "{event}")?);
        let records = events::each(&self.source, self.query(), false, each).await?;
        out.flush()?;
        Ok(records)
    }
}

/// `KIND=ID` as a label spells it, which is also taken.
pub fn subject(text: &str) -> Result<String> {
    Ok(text.parse::<Subject>()?.to_string())
}

pub fn named(kind: &'static str, name: &str) -> Result<String, NameError> {
    check_name(kind, name).map(|()| name.into())
}

fn time(text: &str) -> Result<Time, &'static str> {
    let text = text.trim();
    let moment = (humantime::parse_rfc3339_weak(&text.to_uppercase()).ok())
        .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok())
        .or_else(|| SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?));
    let since = moment.ok_or(
        "expected a date or time in UTC, as 2027-01-31 or 2027-01-31T09:00:00Z, or an age, as 8h",
    )?;
    Ok(since
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis()
        .try_into()
        .unwrap_or(Time::MAX))
}
