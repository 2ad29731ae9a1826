//! `audit show`: the story of a subject, a cell or a call, from a verified export.

use std::io::BufRead;
use std::path::PathBuf;

use anchorite_auditor::story::{self, Story, StoryEvent, Topic};
use anchorite_auditor::verify::Checks;
use anchorite_client::{StoryError, accept};
use anchorite_measurement::pins::Pins;
use anchorite_wire::policy::Tee;
use anyhow::Result;
use serde_json::json;

use super::export::{named, subject};
use super::open;
use super::source::{Source, cause};
use super::verify::{failure, pins};
use crate::output::{Output, date};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("topic").args(["subject", "cell"]).required(true))]
pub struct Show {
    /// A saved export; - reads it from standard input [default: a fresh one, as from `audit export`]
    #[arg(conflicts_with_all = ["vm", "instance", "url", "key"])]
    file: Option<PathBuf>,
    /// Tell what was done to this subject, such as customer=4711
    #[arg(long, value_name = "KIND=ID", value_parser = subject)]
    subject: Option<String>,
    /// Tell what the cell with this id, or the cells with this name, did
    #[arg(long, value_name = "NAME|ID", value_parser = |name: &str| named("cell", name))]
    cell: Option<String>,
    /// Tell only of that cell's call with this number, and of the calls that it started
    #[arg(long, value_name = "NUMBER", requires = "cell", conflicts_with = "subject")]
    call: Option<u64>,
    /// Leave out arguments, results and payloads
    #[arg(long)]
    no_contents: bool,
    #[command(flatten)]
    source: Source,
}

impl Show {
    pub async fn run(self, output: Output) -> Result<()> {
        let topic = match (self.subject.clone(), self.cell.clone()) {
            (Some(subject), _) => Topic::Subject(subject),
            (None, cell) => Topic::Cell { cell: cell.unwrap_or_default(), call: self.call },
        };
        let (story, pins) = self.story(&topic).await?;
        let hardware = pins.tee != Tee::None;
        let mut fields = json!(story);
        fields["hardware"] = hardware.into();
        output.report(fields, words(&story, &topic, hardware))
    }

    async fn story(&self, topic: &Topic) -> Result<(Story, Pins)> {
        let contents = !self.no_contents;
        let tell = |name: &str, export: &mut dyn BufRead| {
            let pins = pins(self.source.principal.pins())?;
            let accept = |attestation: &_| accept(&pins, attestation).map(drop);
            let story = story::tell(Checks::new(&pins.broker, &accept), topic, contents, export);
            Ok((story.map_err(|error| failure(name, &pins, error))?, pins))
        };
        if let Some(file) = &self.file {
            return tell(&file.display().to_string(), &mut open(file)?);
        }
        if let Some(storage) = self.source.storage()? {
            let mut export = Vec::new();
            storage.export(topic.query(contents), &mut export)?;
            return tell("the stored log", &mut export.as_slice());
        }
        let (mut principal, vm) = self.source.principal.connect_to_vm().await?;
        let pins = &vm.endpoint().pins;
        match principal.story(pins, topic, contents, usize::MAX).await {
            Ok(story) => Ok((story, pins.clone())),
            Err(StoryError::Export(error)) => Err(cause(error)),
            Err(StoryError::Verify(error)) => Err(failure("the VM's log", pins, error)),
        }
    }
}

fn words(story: &Story, topic: &Topic, hardware: bool) -> String {
    let Story { instance, complete_until, events, caveats, .. } = story;
    let mut lines = vec![format!(
        "The log of \"{instance}\" verifies up to {}{}. It has {} about {topic}.",
        date(*complete_until),
        if hardware { "" } else { ", from test boots with no TEE" },
        match events.len() {
            0 => "no record".into(),
            1 => "1 record".into(),
            count => format!("{count} records"),
        },
    )];
    lines.extend(caveats.iter().cloned());
    lines.extend((!events.is_empty()).then(String::new));
    let width = events.last().map_or(0, |event| event.told.index.to_string().len());
    for StoryEvent { told, contents } in events {
        lines.push(format!("{}  {:>width$}  {}", date(told.time), told.index, told.text));
        for content in contents {
            let bytes = content.bytes();
            let text = match str::from_utf8(bytes) {
                Ok(text) => text.trim_end_matches('\n').into(),
                Err(_) => format!("{} bytes, in hex: {}", bytes.len(), hex::encode(bytes)),
            };
            // Every line of it is marked, so that none can pass for a record.
            let name = format!("{}:", content.kind);
            for (number, line) in text.split('\n').enumerate() {
                lines.push(format!("    {:10} | {line}", if number == 0 { &name } else { "" }));
            }
        }
    }
    lines.join("\n")
}
