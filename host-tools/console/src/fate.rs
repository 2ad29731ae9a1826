//! What became of an approved effect, in words for its approver.

use std::time::Duration;

use anchorite_client::{Error, Principal};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Fate, Reply, Request};
use serde::Serialize;
use tokio::time::{sleep, timeout};

const POLL: Duration = Duration::from_millis(100);
/// How long a command waits to learn it.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize)]
pub struct Sequel {
    pub fate: &'static str,
    pub tone: Tone,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Open,
    Good,
    Bad,
    Plain,
}

impl Sequel {
    /// Waits for a while for the last word. Without it, it returns the latest.
    pub async fn wait_for(principal: &mut Principal, intent: Id) -> Self {
        let mut latest = Self::of(None);
        let follow = async {
            while let Ok(sequel) = Self::ask(principal, intent).await {
                latest = sequel;
                if latest.tone != Tone::Open || latest.fate == "more_needed" {
                    break;
                }
                sleep(POLL).await;
            }
        };
        _ = timeout(PATIENCE, follow).await;
        latest
    }

    pub(crate) async fn ask(principal: &mut Principal, intent: Id) -> Result<Self, Error> {
        match principal.ask(&Request::Fate(intent)).await? {
            Reply::Fate(fate) => Ok(Self::of(fate)),
            _ => Err(Error::unexpected()),
        }
    }

    pub(crate) fn denied(reason: Option<&str>) -> Self {
        let text = reason.map_or("Denied".into(), |reason| format!("Denied: {reason}"));
        Self { fate: "denied", tone: Tone::Plain, text }
    }

    pub(crate) fn of(fate: Option<Fate>) -> Self {
        use Tone::{Bad, Good, Open};
        let (fate, tone, text) = match &fate {
            Some(Fate::MoreNeeded(more)) => {
                ("more_needed", Open, &*format!("Signed, and waiting for {more} more to approve"))
            }
            Some(Fate::Approved) => ("pending", Open, "Signed, and not carried out yet"),
            Some(Fate::Sending) => ("sending", Open, "Being sent, with no answer yet"),
            Some(Fate::Done) => ("done", Good, "Carried out"),
            Some(Fate::Staged) => ("staged", Good, "Staged, to take effect if its call succeeds"),
            Some(Fate::Answered) => ("answered", Good, "Sent and answered"),
            Some(Fate::Failed) => {
                ("failed", Bad, "Sent, but the destination answered with an error")
            }
            Some(Fate::NotSent) => ("not_sent", Bad, "Nothing was sent"),
            Some(Fate::Withdrawn) => {
                ("withdrawn", Bad, "Not carried out, since its call ended first")
            }
            Some(Fate::Refused(why)) => ("refused", Bad, &*format!("Not carried out: {why}")),
            Some(Fate::Unknown) => ("unknown", Bad, "Perhaps sent, but no whole answer came"),
            None => ("unknown", Bad, "Signed, but only the audit trail can say what came of it"),
        };
        Self { fate, tone, text: text.into() }
    }
}
