//! Asks an outside server for its evidence, and finds the TLS key that this vouches for.

use std::sync::Arc;
use std::time::Duration;

use anchorite_client::{Channel, coverage};
use anchorite_measurement::evidence::inference::{Document, ProviderPins, reason};
use anchorite_measurement::evidence::{Checks, Sources, saved};
use anchorite_measurement::pins::Pins;
use anchorite_wire::Time;
use anchorite_wire::attested::{AttestedKey, Demand, EVIDENCE_BYTES, NotAttested, ServerKind};
use anchorite_wire::fixed::{Digest, Hex};
use anchorite_wire::policy::{Endpoint, Root};
use anyhow::{Context as _, anyhow, ensure};
use reqwest::header::ACCEPT;
use reqwest::tls::TlsInfo;
use rustls::pki_types::TrustAnchor;
use rustls::{ClientConfig, RootCertStore};

use crate::{now, random};

/// How long a provider has to answer. Eight GPUs take some seconds to sign.
const TIMEOUT: Duration = Duration::from_secs(45);

/// A server that has passed.
pub struct Attested {
    pub key: AttestedKey,
    pub checks: Checks,
}

/// A server that has not. It displays as the checks that failed, which can quote the server.
#[derive(Debug, thiserror::Error)]
#[error("{}", checks.failures())]
pub struct Unattested {
    /// What a guest is told.
    pub reason: NotAttested,
    pub checks: Checks,
}

/// A provider's answer to a fresh nonce. It has not been checked.
pub struct Fetched {
    pub document: Document,
    pub nonce: Digest,
    /// The key of the connection on which it came.
    pub tls_key: Digest,
}

impl Unattested {
    fn new(reason: NotAttested, check: &'static str, detail: impl Into<anyhow::Error>) -> Self {
        Self { reason, checks: Checks::failed(check, format_args!("{:#}", detail.into())) }
    }

    /// Whether there is no verdict, so that another try may pass.
    pub fn is_unreachable(&self) -> bool {
        matches!(self.reason, NotAttested::Unreachable | NotAttested::NoCollateral)
    }
}

/// Holds the server at `endpoint` to `demand`. Only for a test boot may it be a test boot itself.
pub async fn attest(
    endpoint: &Endpoint,
    demand: &Demand,
    for_test_boot: bool,
) -> Result<Attested, Unattested> {
    let attested = match demand.kind {
        ServerKind::Anchorite => anchorite(endpoint, demand, for_test_boot).await?,
        ServerKind::Tinfoil | ServerKind::Near => provider(endpoint, demand).await?,
    };
    let bytes = attested.key.document.len() + attested.key.collateral.len();
    if bytes > EVIDENCE_BYTES {
        let problem = anyhow!("it has {bytes} bytes, and the log takes {EVIDENCE_BYTES}");
        return Err(Unattested::new(NotAttested::Format, "format", problem));
    }
    // Collateral is used up to its last second, and may have expired while the rest was fetched.
    // Once in the log, it would fail every audit.
    coverage::check_key(&attested.key).map_err(|cause| {
        let problem = anyhow!("it would not pass an audit as at the end of this check: {cause}");
        Unattested::new(NotAttested::NoCollateral, "dates", problem)
    })?;
    Ok(attested)
}

/// What whoever uses these pins must be warned of. Pins that cannot be read fail [`attest`].
pub fn caveat(demand: &Demand) -> Option<String> {
    match demand.kind {
        ServerKind::Anchorite => Pins::parse(&demand.pins).ok()?.caveat(),
        ServerKind::Tinfoil | ServerKind::Near => ProviderPins::parse(&demand.pins).ok()?.caveat(),
    }
}

/// Asks a provider of this kind for its document. No secret goes with the request.
pub async fn fetch(endpoint: &Endpoint, kind: ServerKind) -> Result<Fetched, Unattested> {
    let ask = async {
        let nonce = Hex(random()?);
        let target = Document::target(kind, nonce).context("it is not a model's provider")?;
        let (body, tls_key) = get(endpoint, &target).await?;
        anyhow::Ok((nonce, body, tls_key))
    };
    let unreachable = |error| Unattested::new(NotAttested::Unreachable, "connection", error);
    let (nonce, body, tls_key) = ask.await.map_err(unreachable)?;
    let document = Document::parse(kind, &body)
        .map_err(|error| Unattested::new(NotAttested::Format, "format", error))?;
    Ok(Fetched { document, nonce, tls_key })
}

async fn provider(endpoint: &Endpoint, demand: &Demand) -> Result<Attested, Unattested> {
    let pins = ProviderPins::parse(&demand.pins)
        .map_err(|error| Unattested::new(NotAttested::Pins, "pins", error))?;
    let Fetched { document, nonce, tls_key } = fetch(endpoint, demand.kind).await?;
    let mut verdict = document.verify(&Sources::for_user(), &pins, nonce, None).await;
    verdict.require_key(&document, tls_key);
    if !verdict.accepted() {
        let reason = reason(&verdict.checks, verdict.unreachable);
        return Err(Unattested { reason, checks: verdict.checks });
    }
    let key = AttestedKey {
        nonce,
        tls_key,
        time: verdict.time,
        expires: term(demand, verdict.time),
        kind: demand.kind,
        pins: demand.pins.clone(),
        document: document.json,
        collateral: verdict.collateral,
    };
    Ok(Attested { key, checks: verdict.checks })
}

/// Another VM is checked as any client would check it, and its key is used no longer than its lease.
async fn anchorite(
    endpoint: &Endpoint,
    demand: &Demand,
    for_test_boot: bool,
) -> Result<Attested, Unattested> {
    let read_pins = || {
        let pins = Pins::parse(&demand.pins)?;
        ensure!(
            for_test_boot || !pins.releases.is_empty(),
            "they are for a test boot, to which only another test boot may send"
        );
        Ok(pins)
    };
    let pins = read_pins().map_err(|error| Unattested::new(NotAttested::Pins, "pins", error))?;
    let vm = anchorite_client::Endpoint { url: format!("https://{endpoint}"), pins };
    let examined = Channel::examine(&vm, None).await;
    let channel = examined
        .map_err(|error| Unattested::new(NotAttested::Unreachable, "connection", error))?
        .map_err(|refused| Unattested {
            reason: reason(&refused.checks, refused.unreachable),
            checks: refused.checks,
        })?;
    let time = now();
    let key = AttestedKey {
        nonce: channel.binding().nonce,
        tls_key: channel.binding().tls_key,
        time,
        expires: term(demand, time).min(channel.lease_ends()),
        kind: demand.kind,
        pins: demand.pins.clone(),
        document: channel.document().into(),
        collateral: channel.accepted().collateral.clone(),
    };
    Ok(Attested { key, checks: channel.accepted().checks.clone() })
}

fn term(demand: &Demand, time: Time) -> Time {
    time.saturating_add(Time::from(demand.seconds) * 1000)
}

/// The body of the reply, and the key of the connection.
async fn get(endpoint: &Endpoint, target: &str) -> anyhow::Result<(String, Digest)> {
    let mut client = anchorite_outbound::client().timeout(TIMEOUT).tls_info(true);
    if !endpoint.roots.is_empty() {
        client = client.tls_backend_preconfigured(trusting(&endpoint.roots)?);
    }
    let request = (client.build()?.get(format!("https://{endpoint}{target}")))
        .header(ACCEPT, "application/json");
    // The URL has the nonce, which would make each report of one fault a new line.
    let lost = |error: reqwest::Error| {
        anyhow!(error.without_url()).context(format!("cannot reach {endpoint}"))
    };
    let mut response = request.send().await.map_err(lost)?;
    let status = response.status();
    let path = target.split('?').next().unwrap_or_default();
    ensure!(status == 200, "{endpoint} answered {status} for {path}");
    let certificate = response.extensions().get().and_then(TlsInfo::peer_certificate);
    let tls_key = certificate.and_then(anchorite_tls::key_hash).context("it showed no key")?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= saved::MAX_BYTES, "its answer is over {} bytes", saved::MAX_BYTES);
    }
    Ok((String::from_utf8(body).context("its answer is not text")?, tls_key))
}

fn trusting(roots: &[Root]) -> Result<ClientConfig, rustls::Error> {
    let anchor = |Root { subject, key, constraints }: &Root| TrustAnchor {
        subject: subject.to_vec().into(),
        subject_public_key_info: key.to_vec().into(),
        name_constraints: constraints.as_ref().map(|names| names.to_vec().into()),
    };
    Ok(ClientConfig::builder_with_provider(Arc::new(rustls_graviola::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore { roots: roots.iter().map(anchor).collect() })
        .with_no_client_auth())
}
