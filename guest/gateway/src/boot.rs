//! Checks the policy, restores the state from the broker, builds the gateway, and runs its tasks.

use std::convert::Infallible;
use std::rc::Rc;

use anchorite_audit::record::Event;
use anchorite_dispatch::admission;
use anchorite_dispatch::engine::{Dispatcher, Journal};
use anchorite_dispatch::gate::{BootId, Gate};
use anchorite_dispatch::memory::{MemoryPool, Plan};
use anchorite_egress::{Client, Connector, Direct, Proxy};
use anchorite_machine::console::SERVING;
use anchorite_machine::{Hardware, Machine, cancel_on, random};
use anchorite_tls::Acceptor;
use anchorite_wire::fixed::hash;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::policy::{Policy, Tee};
use tokio::sync::Semaphore;

use crate::broker::{self, BrokerDialer, NewEpoch, RETRY_PAUSE};
use crate::catalogue::Catalogue;
use crate::gateway::Gateway;
use crate::http::table::ConnectionTable;
use crate::memory::{Sockets, server_needs};
use crate::outside::{AttestedServers, Destinations};
use crate::reports::ReportBatcher;
use crate::secrets::Secrets;
use crate::stop::StopReason;
use crate::{hints, makers, server};

/// How many principals can read the log at once.
const AUDIT_READERS: usize = 2;

/// Returns only when the VM must stop.
pub(crate) async fn boot_and_serve(machine: Rc<dyn Machine>) -> Result<Infallible, StopReason> {
    // The broker fences the running VM when it accepts a new one. So every check that needs no broker
    // comes first, and a bad image leaves the running VM alone.
    let policy = read_policy(&*machine)?;
    let tee = policy.tee;
    let admitted = admission::admit(&policy)?;
    let catalogue = Catalogue::new(&admitted.rules);
    let sockets = Sockets::divide(
        machine.connection_limit(),
        admitted.rules.has_servers(),
        policy.vault.is_some(),
    );
    let mut needs = server_needs(&catalogue, machine.connection_limit());
    needs.fixed = needs.fixed.saturating_add(AttestedServers::heap_bytes(&admitted.rules));
    let mut plan = Plan::new(&admitted, needs, machine.free_memory())?;
    let hints = hints::parse(machine.hints())?;

    let audit_key = Rc::new(SecretKey::from_seed(random(&*machine)));
    let acceptor = Acceptor::new(random(&*machine)).map_err(StopReason::NoTlsKey)?;
    let connector: Box<dyn Connector> = match hints.proxy.clone() {
        Some(address) => Box::new(Proxy { machine: machine.clone(), address }),
        None => Box::new(Direct(machine.clone())),
    };
    let client = Client::new(machine.clone(), connector, policy.web_roots.clone());
    let client = Rc::new(client.with_connections(sockets.outbound));

    let dialer = BrokerDialer {
        machine: machine.clone(),
        hints,
        broker_key: policy.broker,
        audit_key: audit_key.clone(),
        tls_key: acceptor.tls_key(),
    };
    let NewEpoch { broker, log_connection, attestation, collateral, restored } =
        broker::start_epoch(dialer, &policy).await?;
    let boot = attestation.boot.clone();
    let instance = boot.statement.instance.clone();
    admission::check_expiry(&policy, boot.statement.time)?;

    let journal =
        Journal::new(machine.clone(), audit_key.clone(), restored.writer, boot.statement.time);
    let vault = policy.vault.clone().map(|vault| vault.for_instance(&instance));
    let secrets = Secrets::start(
        machine.clone(),
        client.clone(),
        vault,
        journal.clone(),
        broker.grant.clone(),
        broker.refused_tokens.clone(),
    );
    // The policy holds every tool's wasm, and the plan counts on that memory being free.
    drop(policy);

    let first_record =
        Event::Boot { attestation: Box::new(attestation), policy: hash(&[machine.policy()]) };
    let id = BootId { instance, audit_key: audit_key.public() };
    let rules = admitted.rules.clone();
    let gate = Gate::boot(rules.clone(), restored.state, id, journal.clock(), Some(first_record));
    let mut gate = gate.map_err(|fault| match plan.settle(None, restored.unread_bytes) {
        // A state that was read only in part can look wrong for that reason alone.
        Err(lack) if restored.unread_bytes > 0 => StopReason::TooLittleMemory(lack),
        _ => StopReason::StoredState(fault.into()),
    })?;
    let calls = plan.settle(Some(&gate), restored.unread_bytes)?;
    gate.limit_cells(plan.cells());

    let broker = Rc::new(broker);
    let attested = AttestedServers::new(broker.clone(), journal.clone(), &rules);
    let outside =
        Destinations::new(machine.clone(), rules, client, sockets.outbound, secrets, attested);
    let dispatcher =
        Dispatcher::new(machine.clone(), admitted, gate, journal, calls, Box::new(outside));
    let snapshot_memory = MemoryPool::new(plan.snapshot());
    let gateway = Rc::new(Gateway {
        dispatcher,
        connections: ConnectionTable::new(sockets.clients),
        agent_memory: MemoryPool::new(plan.agents()),
        owner_memory: MemoryPool::new(plan.owner()),
        audit_memory: plan.audit().map_or_else(|| snapshot_memory.clone(), MemoryPool::new),
        audit_readers: Semaphore::new(AUDIT_READERS),
        plan,
        reports: ReportBatcher::start(machine.clone(), collateral),
        broker,
        machine,
        tee,
        audit_key,
        boot,
        acceptor,
        catalogue,
    });

    gateway.machine.spawn(Box::pin(server::close_stalled(gateway.clone())));
    let serving = serve(&gateway, &snapshot_memory, restored.snapshot_bytes);
    let logging = broker::carry_log(&gateway.broker, log_connection, &gateway.dispatcher);
    Err(cancel_on(serving, logging).await.unwrap_or(StopReason::ServerEnded))
}

/// Decodes the measured policy, and checks that it is for this kind of machine.
fn read_policy(machine: &dyn Machine) -> Result<Policy, StopReason> {
    let policy = Policy::decode(machine.policy()).map_err(|_| StopReason::MalformedPolicy)?;
    let tee = match machine.hardware() {
        Some(Hardware::Snp) => Tee::Snp,
        Some(Hardware::Tdx) => Tee::Tdx,
        Some(Hardware::Nitro) => Tee::Nitro,
        None => Tee::None,
    };
    if policy.tee != tee {
        return Err(StopReason::WrongPlatform(policy.tee));
    }
    Ok(policy)
}

/// Waits until the boot's own records are durable, and then accepts clients and takes snapshots for ever.
async fn serve(
    gateway: &Rc<Gateway>,
    snapshot_memory: &Rc<MemoryPool>,
    last_snapshot_bytes: usize,
) {
    let Gateway { machine, broker, dispatcher, .. } = &**gateway;
    makers::restore(gateway).await;
    while dispatcher.journal.flush().await.is_err() {
        machine.sleep(RETRY_PAUSE).await;
    }
    dispatcher.let_calls_resume().await;
    machine.say(SERVING);
    let snapshots =
        broker::send_snapshots(broker, dispatcher, snapshot_memory, last_snapshot_bytes);
    cancel_on(snapshots, server::accept_all(gateway.clone())).await;
}
