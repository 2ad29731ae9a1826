//! Carries the journal's groups to the broker, and its acknowledgements and leases back.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use anchorite_audit::link::{self, LogRequest, Notice, Purpose, Welcome};
use anchorite_dispatch::engine::{Dispatcher, Journal};
use anchorite_machine::{cancel_on, yield_now};
use anchorite_wire::lease;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt as _};

use super::dialer::{BrokerConnection, RETRY_PAUSE, receive_frame};
use super::error::BrokerError;
use super::session::Broker;
use crate::stop::StopReason;

/// Begins on `first`, and connects again as often as it takes. Returns only when the VM must stop.
pub(crate) async fn carry_log(
    broker: &Broker,
    first: BrokerConnection,
    dispatcher: &Dispatcher,
) -> StopReason {
    let machine = &broker.dialer.machine;
    let mut first = Some(first);
    loop {
        let attempts = async {
            loop {
                if let Err(BrokerError::Fatal(reason)) =
                    carry(broker, first.take(), dispatcher).await
                {
                    return reason;
                }
                machine.sleep(RETRY_PAUSE).await;
            }
        };
        // When the journal has waited too long for an acknowledgement, the connection is given up.
        if let Some(reason) = cancel_on(dispatcher.journal.stall(), attempts).await {
            return reason;
        }
        machine.say("the broker is not answering; calls fail until it does");
    }
}

/// Carries the log on one connection, which is opened if none is given, until that fails.
async fn carry(
    broker: &Broker,
    connection: Option<BrokerConnection>,
    dispatcher: &Dispatcher,
) -> Result<Infallible, BrokerError> {
    let journal = &*dispatcher.journal;
    let connection = match connection {
        Some(connection) => connection,
        None => resume(broker).await?,
    };
    journal.reconnected();
    let (notices, requests) = tokio::io::split(connection);
    let broken = cancel_on(lease_lapses(broker), send_groups(requests, broker, journal));
    let outcome = cancel_on(broken, take_notices(notices, broker, dispatcher)).await;
    outcome.unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::BrokenPipe).into()))
}

async fn resume(broker: &Broker) -> Result<BrokerConnection, BrokerError> {
    let mut connection = broker.connect_for(Purpose::Resume { epoch: broker.epoch }).await?;
    let welcome: Welcome = broker.dialer.receive(&mut connection).await?;
    broker.grant.replace(welcome.grant);
    Ok(connection)
}

/// Finishes when a write fails.
async fn send_groups(mut requests: impl AsyncWrite + Unpin, broker: &Broker, journal: &Journal) {
    while requests.write_all(&journal.next_frame().await).await.is_ok()
        && requests.write_all(&refusal_frames(broker)).await.is_ok()
        && requests.flush().await.is_ok()
    {
        // Yielding lets the network send the group, so that its receipts are signed while the broker
        // stores it. This is only for speed: a receipt is not given out before the acknowledgement.
        yield_now().await;
        journal.sign_receipts();
    }
}

/// The frames that tell the broker of each token that has been refused since the last time.
fn refusal_frames(broker: &Broker) -> Vec<u8> {
    let frame = |(secret, token)| link::frame(&LogRequest::TokenRefused { secret, token });
    broker.refused_tokens.take().into_iter().flat_map(frame).collect()
}

async fn take_notices(
    mut notices: impl AsyncRead + Unpin,
    broker: &Broker,
    dispatcher: &Dispatcher,
) -> Result<Infallible, BrokerError> {
    let journal = &*dispatcher.journal;
    loop {
        match receive_frame(&mut notices).await? {
            Notice::Ack(mut ack) => {
                if let Some(grant) = ack.grant.take() {
                    broker.grant.replace(grant);
                }
                journal.acknowledge(ack).map_err(StopReason::BrokerFault)?;
            }
            Notice::Lease(lease) => *broker.lease.borrow_mut() = Some(lease),
            Notice::Revocations(revocations) => dispatcher.set_revocations(revocations),
        }
    }
}

/// Finishes once no lease has come for a whole term. Clients send nothing without a lease, so no stalled
/// call would show that the connection has died.
async fn lease_lapses(broker: &Broker) {
    loop {
        let before = broker.lease.borrow().clone();
        broker.dialer.machine.sleep(Duration::from_millis(lease::TERM)).await;
        if *broker.lease.borrow() == before {
            return;
        }
    }
}
