//! The story of a subject, a cell or a call, as `audit show` tells it, in the form that the page shows.

use anchorite_auditor::content::Content;
use anchorite_auditor::export;
use anchorite_auditor::story::{Story, StoryEvent, Topic};
use anchorite_client::{Error, ExportError, StoryError};
use anchorite_labels::Subject;
use anchorite_wire::name::check_name;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;
use crate::escapes::pieces;
use crate::link::patiently;
use crate::trail::{date, tone};

/// How many of a story's records are shown. They are the newest.
const EVENTS: usize = 1000;
/// How much is shown of each argument, result or payload.
const CONTENT_BYTES: usize = 8 << 10;
/// The largest export that is held for one story. A team's console does so for each person.
const EXPORT_BYTES: usize = 64 << 20;

/// What the person typed.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum Asked {
    Subject(String),
    Cell { cell: String, call: Option<u64> },
}

impl Console {
    /// A story can take long, so it has a connection of its own, and a pause or a denial need not wait for it.
    pub(crate) async fn story(&self, asked: Asked) -> Result<Value, Error> {
        let topic = asked.topic()?;
        let busy = |_| Error::Refused("another story is being read for you; try again".into());
        let _telling = self.telling.try_lock().map_err(busy)?;
        let story = patiently(async {
            let (mut principal, pins) = self.link.lock().await.second().await?;
            principal.story(&pins, &topic, true, EXPORT_BYTES).await.map_err(|error| match error {
                StoryError::Export(ExportError::Vm(error)) => error,
                StoryError::Export(ExportError::Export(export::Error::Io(_))) => Error::Refused(format!(
                    "this story has more than {} MiB\n  help: read it with `anchorite audit show`",
                    EXPORT_BYTES >> 20
                )),
                error => Error::Unverified(format!("its log does not verify: {error}")),
            })
        });
        Ok(describe(&topic, &story.await?))
    }
}

impl Asked {
    fn topic(self) -> Result<Topic, Error> {
        let bad = |problem: &dyn std::fmt::Display| Error::BadInput(problem.to_string());
        match self {
            Self::Subject(text) => {
                let subject: Subject = text.parse().map_err(|error| bad(&error))?;
                Ok(Topic::Subject(subject.to_string()))
            }
            Self::Cell { cell, call } => {
                check_name("cell", &cell).map_err(|error| bad(&error))?;
                Ok(Topic::Cell { cell, call })
            }
        }
    }
}

fn describe(topic: &Topic, Story { complete_until, caveats, events, .. }: &Story) -> Value {
    let earlier = events.len().saturating_sub(EVENTS);
    let event = |StoryEvent { told, contents }: &StoryEvent| {
        json!({
            "index": told.index, "time": date(told.time), "text": told.text,
            "tone": tone(told.standing), "contents": Vec::from_iter(contents.iter().map(content)),
        })
    };
    json!({
        "topic": topic.to_string(), "until": date(*complete_until), "caveats": caveats,
        "earlier": earlier, "events": Vec::from_iter(events.iter().skip(earlier).map(event)),
    })
}

fn content(content: &Content) -> Value {
    let bytes = content.bytes();
    let text = str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), Into::into);
    let shown = &text[..text.floor_char_boundary(CONTENT_BYTES)];
    json!({
        "kind": content.kind, "pieces": pieces(shown), "bytes": bytes.len(),
        "cut": shown.len() < text.len(),
    })
}
