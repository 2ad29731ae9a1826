//! The results of recent calls with idempotency keys, for a client that asks again. A boot loses them.
//!
//! Each cell has an equal share of the room, so what one keeps tells another nothing.

use std::collections::{BTreeMap, VecDeque};

use anchorite_audit::record::End;
use anchorite_wire::fixed::{Digest, Id};

use crate::gate::{Gate, ResultForm};
use crate::memory::bounds::results_bytes;

/// The longest result that is kept.
pub(super) const RESULT_BYTES: usize = 64 << 10;

/// How the call that spent an idempotency key ended.
#[derive(Clone)]
pub(super) struct FirstResult {
    /// The number of that call.
    pub(super) call: u64,
    /// The hash of the tool's name and the arguments.
    pub(super) request: Digest,
    pub(super) end: End,
    pub(super) text: String,
    pub(super) form: ResultForm,
}

#[derive(Default)]
pub(super) struct FirstResults {
    cells: BTreeMap<Id, CellResults>,
}

/// One cell's results.
#[derive(Default)]
struct CellResults {
    /// By the number of their call.
    results: VecDeque<FirstResult>,
    bytes: usize,
}

impl FirstResults {
    /// The result of the cell's call with this number, if it is kept and that call was the same `request`.
    pub(super) fn get(&self, cell: Id, call: u64, request: Digest) -> Option<&FirstResult> {
        let results = &self.cells.get(&cell)?.results;
        let index = results.binary_search_by_key(&call, |first| first.call).ok()?;
        results.get(index).filter(|first| first.request == request)
    }

    /// Keeps a result. If the cell then has more than its share, it loses its oldest.
    pub(super) fn keep(&mut self, gate: &Gate, cell: Id, first: FirstResult) {
        if first.weight() <= share(gate) {
            let kept = self.cells.entry(cell).or_default();
            kept.bytes += first.weight();
            kept.results.insert(kept.results.partition_point(|it| it.call < first.call), first);
            kept.trim(share(gate));
        }
    }

    /// Drops the results of each cell for which `is_kept` is false.
    pub(super) fn retain(&mut self, is_kept: impl Fn(&Id) -> bool) {
        self.cells.retain(|cell, _| is_kept(cell));
    }

    /// Shares the room anew, once a principal has made or ended cells.
    pub(super) fn divide(&mut self, gate: &Gate) {
        self.cells.retain(|&cell, kept| {
            kept.trim(share(gate));
            kept.bytes > 0 && gate.cell(cell).is_some_and(|cell| !gate.is_over(cell))
        });
    }
}

impl CellResults {
    fn trim(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some(oldest) = self.results.pop_front()
        {
            self.bytes -= oldest.weight();
        }
        if self.results.capacity() > 3 * self.results.len() {
            self.results.shrink_to_fit();
        }
    }
}

impl FirstResult {
    fn weight(&self) -> usize {
        384 + self.text.len()
    }
}

fn share(gate: &Gate) -> usize {
    results_bytes(gate.cells_bytes) / gate.sharers
}
