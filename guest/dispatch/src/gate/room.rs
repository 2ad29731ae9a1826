//! Whether a write fits, decided without telling a cell about anything that it has not read.

use anchorite_audit::record::Rule;
use anchorite_labels::{About, Label};

use super::{CallId, Gate};
use crate::refusal::Refusal;
use crate::rules::Area;
use crate::state::Change;
use crate::store::{Write, cost};

impl Gate {
    /// Checks that there is room for `writes`, and returns the charge to make with them, if any.
    ///
    /// A cell whose label is below the area's writes *blind*. Success would tell it how much room the
    /// area has, which higher cells can vary at will. So it is charged to an allowance of its label's
    /// own, which nothing that they do gives back.
    pub(super) fn find_room<'a>(
        &self,
        id: CallId,
        area: &Area,
        writes: impl IntoIterator<Item = Write<'a>>,
    ) -> Result<Option<Change>, Refusal> {
        let (_, cell) = self.running(id);
        let contents = self.contents(area);
        let writer = room_label(cell.label);
        // Only a release goes to a label that does not cover the cell's, and a declassifier has seen each.
        if sees_room(cell.label, area) || !area.label.dominates(writer) {
            return if contents.fits(writes) { Ok(None) } else { Err(full(area)) };
        }
        let label = self.rules.scheme.banner(writer);
        let below = self.rules.labels_below(area);
        let allowance = if below.contains(&writer) { area.quota / below.len() } else { 0 };
        let bytes = writes.into_iter().map(|(_, key, value)| cost(key, value)).sum();
        let left = allowance.saturating_sub(contents.blind.get(&writer).copied().unwrap_or(0));
        if bytes > left {
            let name = &area.pattern;
            // How much is left would tell one subject's cell the size of what others wrote.
            if cell.label.subject().is_some() {
                let message =
                    format!("cells have used up their allowance for writing blind to \"{name}\"");
                return Err(Refusal::new(Rule::Limit, message)
                    .help(format!("have a principal run `anchorite data renew {name}`")));
            }
            let message =
                format!("{label} cells may write {left} more bytes up to \"{name}\", not {bytes}");
            let renew = if allowance > 0 {
                format!(", or have a principal run `anchorite data renew {name}`")
            } else {
                String::new()
            };
            return Err(
                Refusal::new(Rule::Limit, message).help(format!("read from it first{renew}"))
            );
        }
        Ok(Some(Change::Blind { area: area.pattern.clone(), label, bytes }))
    }
}

/// Whether a cell with this label may learn how much room the area has, and so does not write blind.
pub(super) fn sees_room(label: Label, area: &Area) -> bool {
    label == area.label || (area.per.is_some() && room_label(label) == area.label)
}

/// The label by which a cell is given room. There is no limit on subjects, so no subject can have room set
/// aside for it. They share it, and each can learn that it has run out.
fn room_label(label: Label) -> Label {
    if label.subject().is_some() { label.with(About::All) } else { label }
}

/// The refusal of a write that does not fit, for someone who may know that.
pub(super) fn full(area: &Area) -> Refusal {
    let message =
        format!("\"{}\" is full: it holds at most {} MiB", area.pattern, area.quota >> 20);
    Refusal::new(Rule::Limit, message)
        .help("delete objects from it, or have the owner raise its size_mib")
}
