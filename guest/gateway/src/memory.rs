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
/// The sockets that are kept free for newcomers and for the broker.
const SPARE_SOCKETS: usize = 8;
/// The outbound connections that cells cannot take, so that Vault can always be reached.
pub(crate) const VAULT_CONNECTIONS: usize = 2;
/// The RAM at which the kernel has sockets for 1,000 requests to servers, and for their clients.
const MIB_FOR_SERVERS: u32 = 2112;

/// How the machine's sockets are shared out.
pub(crate) struct Sockets {
    /// How many clients can be connected at once.
    pub clients: usize,
    /// How many connections to servers and to Vault can be open at once.
    pub outbound: usize,
}

// That is how `Sockets::divide` counts them, so the plan's share for connections covers both kinds.
const _: () = assert!(2 * anchorite_egress::CONNECTION_BYTES <= 3 * CONNECTION_BYTES);

impl Sockets {
    /// Clients keep at least half, and two outbound connections take the memory of three of theirs.
    pub(crate) fn divide(sockets: usize, has_servers: bool, has_vault: bool) -> Self {
        let most = (sockets / 2).saturating_sub(SPARE_SOCKETS).saturating_mul(2) / 3;
        let most = most.max(2 * VAULT_CONNECTIONS);
        let outbound = match (has_servers, has_vault) {
            (true, _) => most,
            (false, true) => most.min(16),
            (false, false) => 0,
        };
        let kept_free = outbound.saturating_mul(3).div_ceil(2).saturating_add(SPARE_SOCKETS);
        Self { clients: sockets.saturating_sub(kept_free.min(sockets / 2)), outbound }
    }
}

/// A size for the VM's RAM at which every limit is at its highest, and calls seldom wait.
pub fn suggested_mib(admitted: &Admitted, policy_bytes: usize) -> u32 {
    let needs = server_needs(&Catalogue::new(&admitted.rules), 0);
    let for_sockets = if admitted.rules.has_servers() { MIB_FOR_SERVERS } else { 0 };
    memory::suggested_mib(admitted, needs, policy_bytes).max(for_sockets)
}

/// The needs of a server with this many `sockets`.
pub(crate) fn server_needs(catalogue: &Catalogue, sockets: usize) -> ServerNeeds {
    let connections = sockets.saturating_mul(CONNECTION_BYTES);
    ServerNeeds {
        fixed: (BOOT_BYTES + PEOPLE_BYTES)
            .saturating_add(connections)
            .saturating_add(catalogue.sessions_bytes),
        body: BODY_BYTES,
        catalogue: catalogue.bytes(),
        audit_reader: AUDIT_BYTES,
    }
}
