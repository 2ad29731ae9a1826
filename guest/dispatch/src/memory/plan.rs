//! Divides the heap into shares at boot.
//!
//! Some shares are fixed by the image, and one by the stored state. Those for cells and for request bodies
//! grow with the VM, in steps, and then the limit on a model's requests does. Calls get what is left.

use anchorite_wire::limits::MODEL_BYTES;

use super::bounds::{self, MODEL_STEPS};
use crate::admission::Admitted;
use crate::gate::{CELLS_BYTES, Gate};

const MIB: usize = 1 << 20;
/// The highest step, at which cells have [`CELLS_BYTES`].
const FULL_SCALE: usize = CELLS_BYTES / MIB;

/// What the server in front of the dispatcher needs, in bytes.
#[derive(Clone, Copy)]
pub struct ServerNeeds {
    /// Whatever the load: its keys, its evidence, and the buffers of all its connections.
    pub fixed: usize,
    /// The largest body of a request.
    pub body: usize,
    /// The longest list of tools.
    pub catalogue: usize,
    /// One reader of the audit log.
    pub audit_reader: usize,
}

/// The shares of the heap, in bytes.
#[derive(Clone, Copy)]
pub struct Plan {
    server: ServerNeeds,
    /// The heap that was free before any state was read.
    free: usize,
    /// The step of the shares that grow, from 1 to [`FULL_SCALE`]. It is also the MiB for cells.
    scale: usize,
    /// The most that the store can take.
    store: usize,
    /// The weight of the stored cells, which a larger VM may have made.
    stored_cells: usize,
    least_for_calls: usize,
    has_servers: bool,
    has_models: bool,
    /// One of [`MODEL_STEPS`].
    model_bytes: usize,
}

/// What the plan gives the dispatcher, in bytes.
#[derive(Clone, Copy)]
pub struct CallShare {
    /// The heap for calls.
    pub heap: usize,
    /// The limit on a request at a model's route, on its whole reply, and on each event.
    pub model_bytes: usize,
}

/// The VM is too small to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLittleMemory {
    /// The image needs this many more MiB, even with no stored state.
    #[error("this image needs {0} MiB more memory")]
    ForImage(usize),
    /// The stored state needs this many more MiB.
    #[error("with its stored state, this instance needs {0} MiB more memory")]
    ForState(usize),
}

/// A size for the VM's RAM at which every limit is at its highest, and calls seldom wait.
pub fn suggested_mib(admitted: &Admitted, server: ServerNeeds, policy_bytes: usize) -> u32 {
    let least = Plan::least(admitted, server, 0);
    let full = Plan { scale: FULL_SCALE, ..least };
    let ample = full.with_model_bytes(MODEL_BYTES).needs_to_have(bounds::ample_for_calls(admitted));
    // The growing shares get only half of what is spare.
    let for_full_scale = 2 * full.needs() - least.needs();
    // Compiled code is several times the size of its wasm.
    let bytes = ram_for_heap(ample.max(for_full_scale)) + 8 * policy_bytes;
    u32::try_from(bytes.div_ceil(MIB).next_multiple_of(64)).unwrap_or(u32::MAX)
}

impl Plan {
    /// Plans for `free` bytes of heap, before the state is read. The growing shares take at most half of
    /// what the image leaves over.
    pub fn new(
        admitted: &Admitted,
        server: ServerNeeds,
        free: usize,
    ) -> Result<Self, TooLittleMemory> {
        let least = Self::least(admitted, server, free);
        let spare = least.spare(0).map_err(TooLittleMemory::ForImage)?;
        let mut plans = (1..=FULL_SCALE).rev().map(|scale| Self { scale, ..least });
        Ok(plans.find(|plan| plan.needs() <= least.needs() + spare / 2).unwrap_or(least))
    }

    /// Takes the stored state into account, and returns the share of calls. `unread` is how much of the
    /// state found no room while it was read, in which case there is no gate.
    pub fn settle(
        &mut self,
        gate: Option<&Gate>,
        unread: usize,
    ) -> Result<CallShare, TooLittleMemory> {
        if let Some(gate) = gate {
            self.store = gate.store_bytes();
            self.stored_cells = gate.stored_cells();
        }
        while self.scale > 1 && self.needs() > self.free {
            self.scale -= 1;
        }
        let mut plans = MODEL_STEPS.into_iter().rev().map(|bytes| self.with_model_bytes(bytes));
        let fits = |plan: &Self| plan.needs_to_have(plan.least_for_calls) <= plan.free;
        *self = plans.find(fits).unwrap_or(*self);
        let spare = self.spare(unread).map_err(TooLittleMemory::ForState)?;
        Ok(CallShare { heap: self.least_for_calls + spare / 4 * 3, model_bytes: self.model_bytes })
    }

    /// The limit on a request at a model's route.
    pub fn model_bytes(&self) -> usize {
        self.model_bytes
    }

    /// The MiB of RAM that the VM lacks for that limit to be at its highest, if it lacks any.
    pub fn mib_lacking_for_models(&self) -> Option<usize> {
        let full = Self { scale: FULL_SCALE, ..self.with_model_bytes(MODEL_BYTES) };
        let lacking = full.needs_to_have(self.least_for_calls).saturating_sub(self.free);
        (full.model_bytes > self.model_bytes).then(|| ram_for_heap(lacking).div_ceil(MIB) + 1)
    }

    /// The limit on the weight of all cells.
    pub fn cells(&self) -> usize {
        self.scale * MIB
    }

    /// The share for agents' large bodies and lists of tools. The half of it that one cell may take holds
    /// the largest batch with its replies, or twice the largest request to a model.
    pub fn agents(&self) -> usize {
        // A body is held for as long as its call waits for a server.
        let lingering = if self.has_servers { (self.scale - 1) * 8 * MIB } else { 0 };
        let batches = self.server.body * 5 / 2 * self.scale.div_ceil(2);
        batches + lingering.max(4 * self.model_excess()) + 8 * self.server.catalogue
    }

    /// The share for principals, who are served one at a time. It holds a body and what that decodes to, or
    /// a reply, which can list every cell or show an approver a request to a model.
    pub fn owner(&self) -> usize {
        self.server.body + self.model_bytes.max(self.server.body).max(self.most_cells())
    }

    /// The share for the snapshot in progress.
    pub fn snapshot(&self) -> usize {
        bounds::snapshot_bytes(self.most_cells()).max(self.server.audit_reader)
    }

    /// The share for readers of the audit log. A small VM has none, and there they take turns with snapshots.
    pub fn audit(&self) -> Option<usize> {
        (self.scale > FULL_SCALE / 2).then_some(self.server.audit_reader / 7 * 8)
    }

    fn least(admitted: &Admitted, server: ServerNeeds, free: usize) -> Self {
        Self {
            server,
            free,
            scale: 1,
            store: admitted.rules.store_bytes(),
            stored_cells: 0,
            least_for_calls: bounds::least_for_calls(admitted),
            has_servers: admitted.rules.has_servers(),
            has_models: admitted.rules.tools.iter().any(|tool| admitted.rules.is_model(tool)),
            model_bytes: MODEL_STEPS[0],
        }
    }

    /// An image with no model spends nothing on the limit.
    fn with_model_bytes(self, model_bytes: usize) -> Self {
        if self.has_models { Self { model_bytes, ..self } } else { self }
    }

    /// How far the limit on a model's requests is above that on other bodies.
    fn model_excess(&self) -> usize {
        self.model_bytes - MODEL_STEPS[0]
    }

    /// The heap with which calls have at least `calls`. Each call of a model needs room for the largest reply
    /// in its turn, so a higher limit is worth having only with an ample share.
    fn needs_to_have(&self, calls: usize) -> usize {
        let for_models =
            if self.model_excess() > 0 { bounds::ample_for_models(self.model_bytes) } else { 0 };
        self.all_but_calls() + with_gaps(calls.max(for_models))
    }

    fn most_cells(&self) -> usize {
        self.cells().max(self.stored_cells)
    }

    fn all_but_calls(&self) -> usize {
        let scratch = bounds::SCRATCH_BYTES + bounds::MODEL_COPIES * self.model_excess();
        let fixed = self.server.fixed + scratch + bounds::GROUPS_BYTES;
        let requests = self.agents() + self.owner() + self.snapshot() + self.audit().unwrap_or(0);
        fixed + self.store + bounds::cells_bytes(self.most_cells()) + requests
    }

    fn needs(&self) -> usize {
        self.all_but_calls() + with_gaps(self.least_for_calls)
    }

    /// The bytes that the plan leaves over, or else the MiB of RAM that the VM lacks.
    fn spare(&self, unread: usize) -> Result<usize, usize> {
        let needs = self.needs() + unread;
        self.free.checked_sub(needs).filter(|_| unread == 0).ok_or_else(|| {
            ram_for_heap(needs.saturating_sub(self.free).max(unread)).div_ceil(MIB) + 1
        })
    }
}

/// A quarter of what is left for calls stays free, for the gaps between allocations.
fn with_gaps(bytes: usize) -> usize {
    bytes.div_ceil(3) * 4
}

/// The RAM that gives this much more heap. The kernel spends two fifths of it on more connections.
fn ram_for_heap(bytes: usize) -> usize {
    bytes.div_ceil(3) * 5
}
