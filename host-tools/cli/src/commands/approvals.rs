//! `approvals`, `approve` and `deny`: the person in the loop.

use std::time::{Duration, UNIX_EPOCH};

use anchorite_client::Waiting;
use anchorite_console::{Remark, Sequel, quote, remarks};
use anchorite_wire::Time;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Intent, Progress};
use anyhow::Result;
use serde_json::{Value, json};

use crate::output::{Output, bytes_field};
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    principal: AsPrincipal,
}

#[derive(clap::Args)]
pub struct Approve {
    /// As `anchorite approvals` shows it
    id: Id,
    #[command(flatten)]
    principal: AsPrincipal,
}

#[derive(clap::Args)]
pub struct Deny {
    /// As `anchorite approvals` shows it
    id: Id,
    /// Why, in one line. The agent reads it, so put nothing in it above the cell's label
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    principal: AsPrincipal,
}

impl List {
    pub async fn run(self, output: Output) -> Result<()> {
        let all = self.principal.connect().await?.approvals().await?;
        let text = if all.is_empty() {
            "Nothing is waiting within your clearance.".into()
        } else {
            Vec::from_iter(all.iter().map(|it| describe(it) + &describe_progress(&it.progress)))
                .join("\n\n")
        };
        output.report(json!({ "approvals": all.iter().map(fields).collect::<Vec<_>>() }), text)
    }
}

impl Approve {
    pub async fn run(self, output: Output) -> Result<()> {
        let mut principal = self.principal.connect().await?;
        let waiting = principal.approval(self.id).await?;
        principal.decide(waiting.intent.clone(), true).await?;
        let Sequel { fate, text, .. } = Sequel::wait_for(&mut principal, self.id).await;
        let fields =
            json!({ "approved": true, "effect": fields(&waiting), "fate": fate, "detail": text });
        output.report(fields, format!("{text}\n\nYou approved {}", describe(&waiting)))
    }
}

impl Deny {
    pub async fn run(self, output: Output) -> Result<()> {
        let mut principal = self.principal.connect().await?;
        let waiting = principal.approval(self.id).await?;
        principal.deny(waiting.intent.clone(), self.reason.as_deref()).await?;
        let fields = json!({ "approved": false, "effect": fields(&waiting) });
        output.report(fields, format!("Denied {}", describe(&waiting)))
    }
}

/// How far the approval has come, as further lines of [`describe`].
fn describe_progress(progress: &Progress) -> String {
    let Progress { since, deadline, needed, approved_by, rules, cannot_approve, .. } = progress;
    let time = |time: &Time| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(*time)).to_string()
    };
    let mut text = format!("\n  waits    from {} until {}", time(since), time(deadline));
    text.extend(rules.iter().map(|rule| format!("\n  rule     {rule}")));
    if !approved_by.is_empty() {
        let names = approved_by.join(", ");
        text += &format!("\n  so far   {} of {needed}: {names}", approved_by.len());
    }
    text.extend(cannot_approve.iter().map(|why| format!("\n  not you  {why}")));
    text
}

fn fields(waiting: &Waiting) -> Value {
    let Waiting { intent, cell_name, payload, notes, no_undo, progress } = waiting;
    let Intent { id, call, tool, op, target, key, amount, label, .. } = intent;
    let mut fields = json!({
        "id": id, "cell": cell_name, "label": label, "call": call, "tool": tool,
        "capability": op.capability(), "op": op, "target": target, "key": key, "amount": amount,
        "address": notes.address, "findings": remarks(waiting), "no_undo": no_undo,
        "reason": notes.reason, "declassifies": notes.declassifies,
        "since": progress.since, "deadline": progress.deadline, "needed": progress.needed,
        "approved_by": progress.approved_by, "rules": progress.rules,
        "cannot_approve": progress.cannot_approve, "cannot_deny": progress.cannot_deny,
    });
    let (name, payload) = bytes_field("payload", payload);
    fields[name] = payload;
    fields
}

/// Key and payload are the tool's own words. They are quoted whole, with everything invisible spelt out.
fn describe(waiting: &Waiting) -> String {
    let Waiting { intent, cell_name, payload, notes, no_undo, .. } = waiting;
    let Intent { id, call, tool, op, target, key, amount, label, .. } = intent;
    let mut text =
        format!("{id}: {tool} uses {} ({}) on \"{target}\"", op.import(), op.capability());
    text += &format!("\n  cell     {cell_name} ({label}), call {call}");
    if let Some(address) = &notes.address {
        text += &format!("\n  address  {address}");
    }
    if let Some(reason) = &notes.reason {
        text += &format!("\n  reason   {reason}");
    }
    if notes.declassifies {
        text += &format!("\n  warning  this declassifies the key and payload from {label}");
    }
    if *no_undo {
        text +=
            "\n  warning  this cannot be undone: the history has no room for what it overwrites";
    }
    if *op == Op::Pay {
        text += &format!("\n  amount   {amount}");
    }
    for Remark { rule, meaning, place } in remarks(waiting) {
        text += &format!("\n  finding  {meaning} {place} ({rule})");
    }
    if !key.is_empty() {
        text += &format!("\n  key      {}", quote(key));
    }
    match std::str::from_utf8(payload) {
        Ok("") => text,
        Ok(payload) => text + &format!("\n  payload  {}", quote(payload)),
        Err(_) => text + &format!("\n  payload  b\"{}\"", payload.escape_ascii()),
    }
}
