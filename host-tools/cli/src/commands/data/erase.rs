//! `data erase`: makes a subject's data, or one object, unreadable everywhere.

use std::time::{Duration, Instant};

use anchorite_client::{Error as ClientError, Principal};
use anchorite_labels::Subject;
use anchorite_wire::owner::{Erasable, Erased, Reply, Request};
use anyhow::{Result, bail};
use serde_json::json;

use super::counted;
use super::import::refuse_part_of_database;
use crate::output::{Failure, Output, Status};
use crate::target::AsPrincipal;

/// How long an erasure may make no progress. A snapshot of a large store takes a while.
const PATIENCE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Erase {
    #[arg(required_unless_present = "subject", conflicts_with = "subject", requires = "name")]
    collection: Option<String>,
    #[arg(value_name = "KEY")]
    name: Option<String>,
    /// Erase this subject's keys in every collection, its cells, and all that is retained about it
    #[arg(long, value_name = "KIND=ID")]
    subject: Option<Subject>,
}

impl Erase {
    pub async fn run(self, principal: &AsPrincipal, output: Output) -> Result<()> {
        let what = match self.subject {
            Some(it) => Erasable::Subject { kind: it.kind().into(), id: it.id().into() },
            None => Erasable::Object {
                collection: self.collection.unwrap_or_default(),
                key: self.name.unwrap_or_default(),
            },
        };
        let principal = &mut principal.connect().await?;
        let name = match &what {
            Erasable::Subject { kind, id } => format!("{kind} {id}"),
            Erasable::Object { collection, key } => {
                refuse_part_of_database(principal, collection, key).await?;
                format!("{collection}/{key}")
            }
        };
        let erased = erase(principal, what).await?;
        wait_for_keys(principal).await?;

        let Erased { objects, cells, has_lasting_past, mixed, .. } = erased;
        let mut text = format!(
            "Erased {name}: {} and {}, and all that was retained of them. The keys are destroyed.\n\
             Backups and exports from before now still hold it, so take a new backup and delete the older ones.",
            counted(objects.try_into()?, "object"),
            counted(cells.try_into()?, "cell"),
        );
        if !mixed.is_empty() {
            text += &format!(
                "\nNot searched, since their keys name no such subject: {}. Erase any key there by its name.",
                mixed.join(", ")
            );
        }
        if has_lasting_past {
            text += "\nNot erased: what an image without [retention] stored. It stays in the broker's encrypted log.";
        }
        let fields = json!({ "objects": objects, "cells": cells, "not_searched": mixed, "older_log_remains": has_lasting_past });
        output.report(fields, text)
    }
}

/// Asks until the erasure is logged, and adds up what each request did.
async fn erase(principal: &mut Principal, what: Erasable) -> Result<Erased> {
    let request = Request::EraseForGood(what);
    let mut total = Erased::default();
    let mut progressed = Instant::now();
    while !total.is_logged {
        let Reply::ErasedForGood(part) = principal.ask(&request).await? else {
            bail!(ClientError::unexpected());
        };
        if part.objects + part.cells > 0 || part.is_logged {
            progressed = Instant::now();
        } else {
            pause(progressed, "a call of its cells has not ended, so the erasure is not complete\n  help: run this again").await?;
        }
        total = Erased {
            objects: total.objects + part.objects,
            cells: total.cells + part.cells,
            ..part
        };
    }
    Ok(total)
}

async fn wait_for_keys(principal: &mut Principal) -> Result<()> {
    let began = Instant::now();
    loop {
        match principal.ask(&Request::KeysDestroyed).await? {
            Reply::KeysDestroyed(true) => return Ok(()),
            Reply::KeysDestroyed(false) => {
                pause(began, "it is gone from the VM, but storage keeps it readable until the VM has stored a snapshot\n  help: the VM keeps trying; let any import finish, look at the broker's output, and run this again").await?
            }
            _ => bail!(ClientError::unexpected()),
        }
    }
}

async fn pause(since: Instant, too_long: &str) -> Result<()> {
    if since.elapsed() > PATIENCE {
        bail!(Failure::new(Status::Unreachable, too_long));
    }
    tokio::time::sleep(PAUSE).await;
    Ok(())
}
