//! `cell`: making cells and governing them.

mod filter;
mod new;

use anchorite_client::{Error as ClientError, Principal};
use anchorite_labels::Integrity;
use anchorite_wire::owner::{CellView, Control, Reply, Request, Rollback, UndoView, Undone};
use anyhow::{Result, bail};
use serde_json::json;

use self::filter::Filter;
use self::new::New;
#[cfg(feature = "full")]
pub use self::new::{binding, bindings};
use crate::output::{Failure, Output, Status, date, table};
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct Cell {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    principal: AsPrincipal,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a cell, and write the file that its agent needs
    New(Box<New>),
    /// Show each cell with its label and budgets
    List(Filter),
    /// Hold a cell's running calls, and refuse new ones
    Pause(Which),
    /// Let a paused cell go on
    Resume(Which),
    /// End a cell for good, with its running calls and what they wait for
    #[command(visible_alias = "stop")]
    Revoke(Which),
    /// Set a cell's budget of tokens for models. What it has used still counts
    Tokens { name: String, budget: u64 },
    /// Undo a cell's reversible writes, newest first. A later writer's work is never overwritten
    Rollback {
        name: String,
        /// Leave alone what the cell's calls before this one wrote
        #[arg(long, value_name = "N", default_value_t = 1)]
        from_call: u64,
        /// Also undo writes to collections below the cell's present label
        #[arg(long)]
        declassify: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The cell's name or id
    name: Option<String>,
    /// Every live cell within the principal's clearance
    #[arg(long)]
    all: bool,
}

impl Cell {
    pub async fn run(self, output: Output) -> Result<()> {
        let (mut principal, vm) = self.principal.connect_to_vm().await?;
        let control = |Which { name, .. }, control| Request::Control { cell: name, control };
        let request = match self.action {
            Action::List(filter) => return list(output, &mut principal, &filter).await,
            Action::Pause(which) => control(which, Control::Pause),
            Action::Resume(which) => control(which, Control::Resume),
            Action::Revoke(which) => control(which, Control::Revoke),
            Action::Tokens { name, budget } => Request::Tokens { cell: name, budget },
            Action::Rollback { name, from_call, declassify } => {
                return rollback(
                    output,
                    &mut principal,
                    Rollback { cell: name, from_call, declassify, resume: None },
                )
                .await;
            }
            Action::New(new) => return new.run(output, &mut principal, &vm).await,
        };
        let cells = principal.cells(&request).await?;
        let mut text = describe(&cells);
        // Whether there are such cells is itself above the clearance.
        if matches!(request, Request::Control { cell: None, .. }) {
            text += "\n\nOnly cells within your clearance are affected. Any above it go on as they were.";
        }
        output.report(json!({ "cells": cells }), text)
    }
}

async fn list(output: Output, principal: &mut Principal, filter: &Filter) -> Result<()> {
    let mut cells = principal.cells(&Request::Cells).await?;
    let all = cells.len();
    cells.retain(|cell| filter.passes(cell));
    let mut text = describe(&cells);
    if cells.len() < all {
        text += &format!("\n\n{} of {all} within your clearance", cells.len());
    }
    output.report(json!({ "cells": cells }), text)
}

async fn rollback(output: Output, principal: &mut Principal, mut request: Rollback) -> Result<()> {
    let mut all: Vec<UndoView> = Vec::new();
    loop {
        let reply = principal.ask(&Request::Rollback(request.clone())).await?;
        let Reply::Rollback { undos, resume } = reply else { bail!(ClientError::unexpected()) };
        all.extend(undos);
        request.resume = resume;
        if resume.is_none() {
            break;
        }
    }
    let line = |UndoView { call, collection, key, outcome }: &UndoView| {
        let what = match outcome {
            Undone::Undone => "undone",
            Undone::Conflict => "left: it conflicts with a later write",
            Undone::WriteDown => {
                "left: the cell's label has risen above this collection's, or its call also wrote to a higher one; see --declassify"
            }
            Undone::WithItsCall => "left: another write of its call cannot be undone",
            Undone::TooOld if !key.is_empty() => "left: a later write is too old for the history",
            Undone::TooOld => {
                return format!(
                    "\n  {collection} left: writes up to call {call} are too old for its history"
                );
            }
            Undone::Uncleared => {
                return format!("\n  {collection} left: this principal is not cleared for it");
            }
            Undone::Full => "left: the collection has no room for the earlier value",
        };
        format!("\n  {collection}/{} (call {call}) {what}", key.escape_debug())
    };
    let undone = all.iter().filter(|undo| undo.outcome == Undone::Undone).count();
    let text = format!("writes undone: {undone}{}", all.iter().map(line).collect::<String>());
    let fields = json!({ "undone": undone, "writes": all });
    if undone < all.len() {
        let text = text
            + "\n  help: `anchorite data get --before CELL` prints what a cell first overwrote";
        bail!(Failure::new(Status::Refused, text).with(fields));
    }
    output.report(fields, text)
}

fn describe(cells: &[CellView]) -> String {
    let of = |used: u64, budget: Option<u64>| {
        budget.map_or(used.to_string(), |budget| format!("{used} of {budget}"))
    };
    let row = |CellView { status, label, terms, used, tokens, integrity, .. }: &CellView| {
        [
            terms.name.clone(),
            status.to_string(),
            match integrity {
                Integrity::Trusted => label.clone(),
                Integrity::Untrusted => format!("{label} (untrusted)"),
            },
            terms.clearance.clone().unwrap_or_default(),
            of(used.calls, terms.calls),
            of(used.fuel, terms.fuel),
            of(used.money, Some(terms.money)),
            of(tokens.used, Some(tokens.budget)),
            terms.expires.map_or("never".into(), date),
        ]
    };
    let header =
        ["CELL", "STATUS", "LABEL", "CLEARANCE", "CALLS", "FUEL", "MONEY", "TOKENS", "EXPIRES"]
            .map(String::from);
    table([header].into_iter().chain(cells.iter().map(row)))
}
