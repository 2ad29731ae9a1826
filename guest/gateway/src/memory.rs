//! Divides the heap at boot, so that no mix of requests can exhaust it.

use anchorite_audit::link::FRAME_BYTES;
use anchorite_dispatch::admission::Admitted;
use anchorite_dispatch::engine::bounds;
use anchorite_dispatch::gate::{CELLS_BYTES, Gate};
use anchorite_machine::Machine;
use anchorite_mcp::BODY_BYTES;

use crate::mcp::Catalogue;

/// The most of a request that hyper holds at once, and so the limit on its headers.
pub(crate) const READ_BUFFER: usize = 32 << 10;
/// A body up to this size is covered by its connection's share.
pub(crate) const SMALL_BODY: usize = 8 << 10;
/// A stored group, or what an export makes of it, and pieces that have yet to be sent.
pub(crate) const AUDIT_BYTES: usize = FRAME_BYTES + (256 << 10);
/// What reading stored state needs: a frame, its group, and a change in two forms. The shares that
/// are still unused then come to more, so a state that leaves less would be refused anyway.
pub(crate) const RESTORE_BYTES: usize = 2 * FRAME_BYTES + 2 * BODY_BYTES;

/// The shares of the heap, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// The heap that was free before any state was read.
    free: usize,
    /// From 1 to [`FULL`]: the MiB for cells, by which the other shares that can grow do.
    scale: usize,
    /// What depends on neither that nor the stored state.
    fixed: usize,
    /// The most that the store can take.
    store: usize,
    /// The weight of the stored cells, which a larger VM may have made.
    stored_cells: usize,
    least_for_calls: usize,
    /// The longest list of tools.
    catalogue: usize,
    /// The most connections to destinations and Vault.
    pub outbound: usize,
}

/// A size for the VM's RAM at which every limit is at its highest, and calls seldom wait.
pub fn suggested_mib(admitted: &Admitted, policy_bytes: usize) -> u32 {
    let least = Plan::least(admitted, &Catalogue::new(&admitted.rules), false, 0);
    let full = Plan { scale: FULL, ..least };
    let ample = full.set_aside() + with_gaps(bounds::ample_for_calls(admitted));
    let heap = with_connections(ample.max(2 * full.needs() - least.needs()));
    // Compiled code is several times the size of its wasm.
    let bytes = heap + 8 * policy_bytes;
    u32::try_from(bytes.div_ceil(MIB).next_multiple_of(64)).unwrap_or(u32::MAX)
}

impl Plan {
    /// The largest shares that take at most half of what the image leaves over. Calls get the rest.
    pub fn new(
        machine: &dyn Machine,
        admitted: &Admitted,
        catalogue: &Catalogue,
        vault: bool,
    ) -> Result<Self, String> {
        let least = Self::least(admitted, catalogue, vault, machine.connection_limit());
        let least = Self { free: machine.free_memory(), ..least };
        let spare = least.spare(0, "this image needs")?;
        let mut plans = (1..=FULL).rev().map(|scale| Self { scale, ..least });
        Ok(plans.find(|plan| plan.needs() <= least.needs() + spare / 2).unwrap_or(least))
    }

    /// Takes in the stored state, of which `unread` bytes found no room, and returns the share of calls.
    pub fn settle(&mut self, gate: Option<&Gate>, unread: usize) -> Result<usize, String> {
        if let Some(gate) = gate {
            (self.store, self.stored_cells) = (gate.store_bytes(), gate.stored_cells());
        }
        while self.scale > 1 && self.needs() > self.free {
            self.scale -= 1;
        }
        let spare = self.spare(unread, "with its stored state, this instance needs")?;
        Ok(self.least_for_calls + spare / 4 * 3)
    }

    /// The limit on the weight of all cells.
    pub fn cells(&self) -> usize {
        self.scale * MIB
    }

    /// Large bodies and lists of tools. One cell's half holds the largest batch with its replies.
    pub fn agents(&self) -> usize {
        BODY_BYTES * 5 / 2 * self.scale.div_ceil(2) + 8 * self.catalogue
    }

    /// One request at a time: its body and what that decodes to, or a reply, which can list every cell.
    pub fn owner(&self) -> usize {
        BODY_BYTES + BODY_BYTES.max(self.most_cells())
    }

    pub fn snapshot(&self) -> usize {
        bounds::snapshot_bytes(self.most_cells()).max(AUDIT_BYTES)
    }

    /// In a small VM there is none, and audit readers take turns with snapshots.
    pub fn audit(&self) -> Option<usize> {
        (self.scale > FULL / 2).then_some(AUDIT_BYTES / 7 * 8)
    }

    fn least(admitted: &Admitted, catalogue: &Catalogue, vault: bool, connections: usize) -> Self {
        let outbound = usize::from(vault || admitted.rules.has_servers());
        let fixed = BOOT_BYTES
            + bounds::SCRATCH_BYTES
            + bounds::GROUPS_BYTES
            + connections * CONNECTION_BYTES
            + outbound * anchorite_egress::HEAP_BYTES;
        Self {
            free: 0,
            scale: 1,
            fixed,
            store: admitted.rules.store_bytes(),
            stored_cells: 0,
            least_for_calls: bounds::least_for_calls(admitted),
            catalogue: catalogue.bytes(),
            outbound: outbound * anchorite_egress::CONNECTIONS,
        }
    }

    fn most_cells(&self) -> usize {
        self.cells().max(self.stored_cells)
    }

    fn set_aside(&self) -> usize {
        let requests = self.agents() + self.owner() + self.snapshot() + self.audit().unwrap_or(0);
        self.fixed + self.store + bounds::cells_bytes(self.most_cells()) + requests
    }

    fn needs(&self) -> usize {
        self.set_aside() + with_gaps(self.least_for_calls)
    }

    fn spare(&self, unread: usize, who: &str) -> Result<usize, String> {
        let (free, needs) = (self.free, self.needs() + unread);
        free.checked_sub(needs).filter(|_| unread == 0).ok_or_else(|| {
            let short = with_connections(needs.saturating_sub(free).max(unread)).div_ceil(MIB) + 1;
            format!("{who} {short} MiB more memory")
        })
    }
}

const MIB: usize = 1 << 20;
/// Keys, evidence and its collateral.
const BOOT_BYTES: usize = MIB;
const FULL: usize = CELLS_BYTES / MIB;
/// Besides the buffers named here, rustls holds a record that it is receiving and one that it has decrypted.
const CONNECTION_BYTES: usize = READ_BUFFER + SMALL_BODY + anchorite_tls::SEND_BUFFER + (56 << 10);

/// A quarter of what is left for calls stays free, for the gaps between allocations.
fn with_gaps(bytes: usize) -> usize {
    bytes.div_ceil(3) * 4
}

/// The RAM that gives this much more heap: two fifths of it go to more connections.
fn with_connections(bytes: usize) -> usize {
    bytes.div_ceil(3) * 5
}
