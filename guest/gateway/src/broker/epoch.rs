//! Proves this boot to the broker, which then starts a new epoch and fences the VM before it.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use anchorite_audit::link::{self, Hello, Identity, Purpose, Welcome};
use anchorite_machine::Report;
use anchorite_wire::attestation::{Attestation, Binding};
use anchorite_wire::policy::{Claims, Policy, Tee};

use super::dialer::{BrokerConnection, BrokerDialer, RETRY_PAUSE};
use super::error::BrokerError;
use super::restore::{RestoredState, restore};
use super::session::Broker;
use crate::reports::encode_evidence;
use crate::stop::StopReason;

/// What a new epoch starts with.
pub(crate) struct NewEpoch {
    pub broker: Broker,
    /// The connection that began the epoch, which goes on to carry the log.
    pub log_connection: BrokerConnection,
    /// The evidence for the boot's first record.
    pub attestation: Attestation,
    /// What the broker fetched from the CPU's vendor to check that evidence.
    pub collateral: Vec<u8>,
    pub restored: RestoredState,
}

/// Tries until the broker accepts or refuses this boot, and reads the stored state.
pub(crate) async fn start_epoch(
    dialer: BrokerDialer,
    policy: &Policy,
) -> Result<NewEpoch, StopReason> {
    let mut last_line = String::new();
    let AcceptedBoot { connection, attestation, welcome, restored } = loop {
        match try_to_boot(&dialer, policy).await {
            Ok(accepted) => break accepted,
            Err(BrokerError::Fatal(reason)) => return Err(reason),
            Err(BrokerError::Lost(error)) => {
                let line = format!("waiting for the broker: {error}");
                if line != last_line {
                    dialer.machine.say(&line);
                    last_line = line;
                }
            }
        }
        dialer.machine.sleep(RETRY_PAUSE).await;
    };
    let broker = Broker {
        dialer,
        epoch: welcome.boot.statement.epoch,
        identity: identity(policy, attestation.evidence.clone(), &attestation.binding.statement),
        state_key: welcome.state_key,
        grant: Rc::new(RefCell::new(welcome.grant)),
        refused_tokens: Rc::default(),
        lease: RefCell::default(),
    };
    let collateral = welcome.collateral;
    Ok(NewEpoch { broker, log_connection: connection, attestation, collateral, restored })
}

struct AcceptedBoot {
    connection: BrokerConnection,
    attestation: Attestation,
    welcome: Welcome,
    restored: RestoredState,
}

async fn try_to_boot(dialer: &BrokerDialer, policy: &Policy) -> Result<AcceptedBoot, BrokerError> {
    let (mut connection, binding) = dialer.connect().await?;
    let report = match policy.tee {
        Tee::None => None,
        _ => Some(report_for(dialer, &binding.statement).await?),
    };
    let evidence = |collateral: &[u8]| {
        report.clone().map_or_else(Vec::new, |report| encode_evidence(report, collateral.into()))
    };
    // A test boot has no evidence, and shows a token from its launcher instead.
    let token = dialer.hints.token.as_ref().filter(|_| policy.tee == Tee::None);
    let token_proof = token.map(|token| link::token_proof(token, &binding.statement));
    let hello = Hello {
        binding: binding.clone(),
        version: link::VERSION,
        identity: identity(policy, evidence(&[]), &binding.statement),
        purpose: Purpose::Boot { token_proof, retains: policy.retention.is_some() },
    };
    dialer.send(&mut connection, &hello).await?;
    let welcome: Welcome = dialer.receive(&mut connection).await?;

    let restored = restore(dialer, &mut connection, &welcome).await?;
    let evidence = evidence(&welcome.collateral);
    let attestation =
        Attestation { kind: policy.tee, evidence, binding, boot: welcome.boot.clone() };
    Ok(AcceptedBoot { connection, attestation, welcome, restored })
}

async fn report_for(dialer: &BrokerDialer, binding: &Binding) -> io::Result<Report> {
    let report = dialer.machine.report(binding.report_data().0).await;
    report.map_err(|error| {
        io::Error::other(format!("the hardware gave no report to show it: {error}"))
    })
}

fn identity(policy: &Policy, evidence: Vec<u8>, binding: &Binding) -> Identity {
    Identity { claims: Claims::of(policy), kind: policy.tee, evidence, binding: binding.clone() }
}
