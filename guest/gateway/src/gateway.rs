//! The state that every endpoint shares.

use std::rc::Rc;

use anchorite_dispatch::engine::Dispatcher;
use anchorite_dispatch::memory::{MemoryPool, Plan};
use anchorite_machine::Machine;
use anchorite_tls::Acceptor;
use anchorite_wire::attestation::Boot;
use anchorite_wire::keys::{SecretKey, Signed};
use anchorite_wire::policy::Tee;
use tokio::sync::Semaphore;

use crate::broker::Broker;
use crate::catalogue::Catalogue;
use crate::http::table::ConnectionTable;
use crate::reports::ReportBatcher;

/// A booted gateway.
pub(crate) struct Gateway {
    pub machine: Rc<dyn Machine>,
    pub tee: Tee,
    /// This boot's key, which signs the log, receipts and bindings.
    pub audit_key: Rc<SecretKey>,
    /// The broker's statement that it has accepted this boot.
    pub boot: Signed<Boot>,
    pub acceptor: Acceptor,
    pub reports: Rc<ReportBatcher>,
    pub broker: Rc<Broker>,
    /// The engine, which runs calls and holds the gate.
    pub dispatcher: Rc<Dispatcher>,
    pub catalogue: Catalogue,
    pub connections: ConnectionTable,
    pub plan: Plan,
    /// The heap for agents' large bodies and lists of tools.
    pub agent_memory: Rc<MemoryPool>,
    /// The heap for principals' requests. It is separate, so that agents cannot keep a person from
    /// stopping them.
    pub owner_memory: Rc<MemoryPool>,
    /// The heap for reading the log.
    pub audit_memory: Rc<MemoryPool>,
    /// Limits the readers of the log, each of which takes a connection to the broker.
    pub audit_readers: Semaphore,
}
