//! What the server's own buffers take. `anchorite_dispatch::memory` divides the heap by that.

use anchorite_audit::link::FRAME_BYTES;
use anchorite_dispatch::admission::Admitted;
use anchorite_dispatch::gate::PEOPLE_BYTES;
use anchorite_dispatch::memory::{self, ServerNeeds};
use anchorite_mcp::BODY_BYTES;

use crate::catalogue::Catalogue;

/// The most of a request that hyper holds at once, and so the limit on its headers.
pub(crate) const READ_BUFFER: usize = 32 << 10;
/// A body up to this size is covered by its connection's share.
pub(crate) const SMALL_BODY: usize = 8 << 10;
/// One reader of the audit log: a stored group or what an export makes of it, and pieces yet to be sent.
pub(crate) const AUDIT_BYTES: usize = FRAME_BYTES + (256 << 10);
/// What reading the stored state needs: a frame, its group, and a change in two forms. The shares that are
/// still unused at that time come to more, so a state that leaves less would be refused anyway.
pub(crate) const RESTORE_BYTES: usize = 2 * FRAME_BYTES + 2 * BODY_BYTES;

/// Keys, evidence and its collateral.
const BOOT_BYTES: usize = 1 << 20;
/// Besides the buffers named here, rustls holds a record that it is receiving and one that it has decrypted.
const CONNECTION_BYTES: usize = READ_BUFFER + SMALL_BODY + anchorite_tls::SEND_BUFFER + (56 << 10);

/// A size for the VM's RAM at which every limit is at its highest, and calls seldom wait.
pub fn suggested_mib(admitted: &Admitted, policy_bytes: usize) -> u32 {
    let needs = server_needs(&Catalogue::new(&admitted.rules), 0, admitted.rules.has_servers());
    memory::suggested_mib(admitted, needs, policy_bytes)
}

/// The needs of a server with this many `connections`. It `connects_out` if it has destinations or Vault.
pub(crate) fn server_needs(
    catalogue: &Catalogue,
    connections: usize,
    connects_out: bool,
) -> ServerNeeds {
    let outbound = if connects_out { anchorite_egress::HEAP_BYTES } else { 0 };
    let outbound = outbound.saturating_add(catalogue.sessions_bytes);
    let inbound = connections.saturating_mul(CONNECTION_BYTES);
    ServerNeeds {
        fixed: (BOOT_BYTES + PEOPLE_BYTES).saturating_add(inbound).saturating_add(outbound),
        body: BODY_BYTES,
        catalogue: catalogue.bytes(),
        audit_reader: AUDIT_BYTES,
    }
}
