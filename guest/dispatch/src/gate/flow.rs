//! The two rules of Bell and LaPadula, with a label that rises to cover what its cell has read.

use anchorite_audit::record::Rule;
use anchorite_labels::Label;

use super::{CallId, Gate, broken};
use crate::refusal::Refusal;
use crate::state::{Cell, Change};

impl Gate {
    /// No read up: the cell, and each tool that the data would pass through, must be cleared for it.
    pub(super) fn check_read(&self, id: CallId, source: &str, label: Label) -> Result<(), Refusal> {
        let (call, cell) = self.running(id);
        let banner = |label| self.rules.scheme.banner(label);
        let mut tools = call.chain.iter().map(|&index| &self.rules.tools[index]);
        let (who, clearance) =
            if !cell.clearance.dominates(label) && !broken!(self, IgnoresClearance) {
                (format!("cell \"{}\"", cell.terms().name), cell.clearance)
            } else if let Some(tool) = tools.find(|tool| !tool.clearance.dominates(label)) {
                (format!("the tool {}", tool.manifest.name), tool.clearance)
            } else {
                return Ok(());
            };
        Err(Refusal::new(
            Rule::ReadUp,
            format!("{} may not read \"{source}\" ({})", call.tool, banner(label)),
        )
        .because(format!("{who} is cleared for {} only", banner(clearance))))
    }

    /// No write down: the destination must dominate the cell's label as it is now.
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
        let message = format!(
            "{} may not write to \"{destination}\" ({})",
            call.tool,
            self.rules.scheme.banner(label)
        );
        let help = format!(
            "write where the label is {} or higher, or use a new cell that has not read it",
            cell.banner
        );
        Err(Refusal::new(Rule::WriteDown, message).because(self.history(cell, label)).help(help))
    }

    /// Raises the cell's label to cover something that it is about to learn.
    pub(super) fn observe(&mut self, id: CallId, label: Label, what: impl FnOnce() -> String) {
        let (call, cell) = self.running(id);
        if !cell.label.dominates(label) && !broken!(self, ForgetsTheJoin) {
            let cause = format!("{} (call {} of this cell, to {})", what(), call.number, call.tool);
            self.change(Change::Raise {
                cell: call.cell,
                label: self.rules.scheme.banner(label),
                cause,
            });
        }
    }

    /// Says how the cell came to hold something that `limit` does not cover.
    pub(super) fn history(&self, cell: &Cell, limit: Label) -> String {
        let cause = cell.causes.iter().find(|(label, _)| !limit.dominates(*label));
        let (name, banner) = (&cell.terms().name, &cell.banner);
        match cause {
            Some((_, cause)) => format!("cell \"{name}\" is {banner}, since it {cause}"),
            None => format!("cell \"{name}\" is {banner}"),
        }
    }
}
