//! `audit export`: writes the log, from a broker's storage or through the VM.

use std::io::{self, BufWriter, IsTerminal as _, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anchorite_airgap::Challenge;
use anchorite_audit::query::Query;
use anchorite_auditor::export::Exporter;
use anchorite_client::ExportError;
use anchorite_project::Project;
use anchorite_project::test_state::{INSTANCE, TestState};
use anchorite_wire::Time;
use anchorite_wire::name::{NameError, check_name};
use anyhow::{Result, ensure};
use clap::builder::ArgPredicate::IsPresent;
use serde_json::json;

use super::BUFFER;
use crate::commands::broker::Place;
use crate::output::Output;
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct Export {
    /// Ask the running VM, as a principal with the right "audit"; --url, --pins and --key imply it
    #[arg(long, default_value_ifs = ["url", "pins", "key"].map(|id| (id, IsPresent, "true")))]
    vm: bool,
    /// Read this instance from a broker's storage [default: the project's test boots]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["vm", "url", "pins", "key"])]
    instance: Option<String>,
    /// That broker's folder [default: .anchorite/broker]
    #[arg(long, value_name = "FOLDER", requires = "instance")]
    dir: Option<PathBuf>,
    /// Have the auditor's challenge signed with the log's head
    #[arg(long)]
    challenge: Option<Challenge>,
    /// Start at this record. A few hashes stand for those before it
    #[arg(long, value_name = "INDEX", default_value_t = 0, help_heading = "Filters")]
    from: u64,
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
    principal: AsPrincipal,
}

impl Export {
    pub async fn run(self, output: Output) -> Result<()> {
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

    /// Returns the number of records in the log.
    async fn write(self, out: impl Write) -> Result<u64> {
        let Self { from, cell, tool, since, until, .. } = self;
        ensure!(
            since.zip(until).is_none_or(|(since, until)| since < until),
            "--since must come before --until"
        );
        let query = Query {
            from,
            cell,
            tool,
            since,
            until,
            nonce: self.challenge.map(|challenge| challenge.0),
        };
        if self.vm {
            return self.principal.connect().await?.export_log(query, out).await.map_err(|error| {
                match error {
                    ExportError::Vm(error) => error.into(),
                    ExportError::Export(error) => error.into(),
                }
            });
        }
        let (home, instance) = match &self.instance {
            Some(instance) => (Place { dir: self.dir, test: false }.open()?, instance.as_str()),
            None => {
                let state = TestState::of(&Project::here()?.root);
                ensure!(state.exists(), "this project has never run, so it has no log");
                (state.home()?, INSTANCE)
            }
        };
        let stored = home.read(instance)?;
        let mut exporter = Exporter::answering(query, out, instance, stored.keys.earliest())?;
        for group in stored.groups(0)? {
            let group = group?;
            exporter.use_key(stored.keys.of_group(&group));
            exporter.group(group)?;
        }
        Ok(exporter.finish(home.key(), stored.complete_until)?)
    }
}

fn named(kind: &'static str, name: &str) -> Result<String, NameError> {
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
