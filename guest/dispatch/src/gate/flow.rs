//! The two rules of Bell and LaPadula, and the one place where a cell's label rises.
//!
//! A cell has a fixed clearance, and a label that covers everything that it has learned. Before the gate
//! gives a call anything that depends on labelled data, it calls [`Gate::observe`], which joins that data's
//! label into the cell's. That happens for a read of the store, for any use of a family of collections,
//! and for a destination's reply. Only a signed migration can lower a label. The cell's integrity falls in
//! the same place.

use anchorite_audit::record::{Event, Rule};
use anchorite_labels::{About, Integrity, Label};

use super::{CallId, CallState, Gate};
use crate::refusal::Refusal;
use crate::rules::Tool;
use crate::state::{Cell, Change};

impl Gate {
    /// No read up: the cell, and each tool that the data would pass through, must be cleared for `label`.
    pub(super) fn check_read(&self, id: CallId, source: &str, label: Label) -> Result<(), Refusal> {
        let (call, cell) = self.running(id);
        let mut tools = call.chain.iter().map(|&index| &self.rules.tools[index]);
        let (who, clearance) = if !cell.clearance.dominates(label) {
            (format!("cell \"{}\"", cell.terms().name), cell.clearance)
        } else if let Some(tool) = tools.find(|tool| !tool.clearance.dominates(label)) {
            (format!("the tool {}", tool.manifest.name), tool.clearance.with(About::Nobody))
        } else {
            return Ok(());
        };
        let banner = |label| self.rules.scheme.banner(label);
        let message = format!("{} may not read \"{source}\" ({})", call.tool, banner(label));
        Err(Refusal::new(Rule::ReadUp, message)
            .because(format!("{who} is cleared for {} only", banner(clearance))))
    }

    /// No read up by a tool: its arguments may hold anything that the cell has learned.
    pub(super) fn check_tool_clearance(&self, cell: &Cell, tool: &Tool) -> Result<(), Refusal> {
        if tool.clearance.dominates(cell.label) {
            return Ok(());
        }
        let clearance = self.rules.scheme.banner(tool.clearance.with(About::Nobody));
        let message = format!("{} is cleared for {clearance} only", tool.manifest.name);
        Err(Refusal::new(Rule::ReadUp, message).because(cell.why_above(tool.clearance)))
    }

    /// No write down: the destination's `label` must dominate the cell's label as it is now.
    pub(super) fn check_write(
        &self,
        id: CallId,
        destination: &str,
        label: Label,
    ) -> Result<(), Refusal> {
        let (call, cell) = self.running(id);
        if label.dominates(cell.label) {
            return Ok(());
        }
        let banner = self.rules.scheme.banner(label);
        let message = format!("{} may not write to \"{destination}\" ({banner})", call.tool);
        let help = if cell.label.subject().is_some() && label.with(About::All).dominates(cell.label)
        {
            "a subject's data stays under its own keys, and leaves only by a call that a grant pins to the \
             cell's bindings, or for a server with `per` or ALL SUBJECTS"
                .into()
        } else {
            let banner = &cell.banner;
            format!(
                "write where the label is {banner} or higher, or use a new cell that has not read it"
            )
        };
        Err(Refusal::new(Rule::WriteDown, message).because(cell.why_above(label)).help(help))
    }

    /// Raises the cell's label to cover something with this label and integrity that it is about to learn.
    /// `how` says what the call did, for the log and later refusals to quote.
    pub(super) fn observe(
        &mut self,
        id: CallId,
        label: Label,
        integrity: Integrity,
        how: impl FnOnce() -> String,
    ) {
        let (call, cell) = self.running(id);
        let label_rose = !cell.label.dominates(label);
        let lost_trust = cell.integrity().join(integrity) != cell.integrity();
        if !(label_rose || lost_trust) {
            return;
        }
        let how = how();
        let cause = format!("{how} (call {} of this cell, to {})", call.number, call.tool);
        let CallState { cell, number: call, .. } = *call;
        if lost_trust {
            self.change(Change::Distrust { cell, cause: cause.clone() });
        }
        if label_rose {
            self.change(Change::Raise { cell, label: self.rules.scheme.banner(label), cause });
        }
        self.log_of_call(id, Event::Raised { cell, call, cause: how, label_rose, lost_trust });
    }
}
