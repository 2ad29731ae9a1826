//! TLS to an ordinary server, whose certificate must name it and lead to one of the given roots.

use std::io;
use std::sync::{Arc, LazyLock};

use anchorite_wire::Time;
use anchorite_wire::policy::Root;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{ServerName, TrustAnchor};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::client::TlsStream as ClientStream;

use crate::settings::{FixedTime, PROVIDER, SEND_BUFFER};
use crate::verifier::{RootsVerifier, has_cause};

/// Why there is no connection. Agents read these words, so they hold nothing that the peer chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum HandshakeError {
    #[error("that is not a host's name")]
    BadHost,
    #[error(
        "its certificate is not from a CA that is trusted for it\n  help: give a private CA's certificate, or a self-signed one, as `ca`"
    )]
    UntrustedIssuer,
    #[error("its certificate is for another name")]
    WrongName,
    #[error(
        "its certificate has no subjectAltName, and its CN does not count\n  help: make it again, with `openssl req -x509 -addext subjectAltName=DNS:HOST` or `=IP:ADDRESS`"
    )]
    NoNames,
    #[error(
        "it shares no version or algorithm of TLS with this client\n  help: it needs TLS 1.2 or 1.3, and a key of P-256, P-384, Ed25519 or RSA"
    )]
    NothingInCommon,
    #[error("its certificate has expired")]
    Expired,
    #[error("its certificate is not valid yet")]
    NotValidYet,
    #[error("its certificate is not a valid one for a server")]
    InvalidCertificate,
    #[error("the TLS handshake failed")]
    Failed,
}

/// Shakes hands with `host`, whose certificate must be valid at `now`.
pub async fn connect_to<T: AsyncRead + AsyncWrite + Unpin>(
    stream: T,
    host: &str,
    roots: &[Root],
    now: Time,
) -> Result<ClientStream<T>, HandshakeError> {
    let name = ServerName::try_from(host.to_owned()).map_err(|_| HandshakeError::BadHost)?;
    tokio_rustls::TlsConnector::from(config(roots, now).ok_or(HandshakeError::Failed)?)
        .connect_with(name, stream, |tls| tls.set_buffer_limit(Some(SEND_BUFFER)))
        .await
        .map_err(explain)
}

/// rustls links its TLS 1.2 client in any case, so these suites add little. A server of that version
/// can use a P-384 certificate only if that curve is offered for key exchange too.
static WITH_TLS12: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    use rustls_graviola::suites;
    let mut provider = CryptoProvider::clone(&PROVIDER);
    provider.cipher_suites.extend([
        suites::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        suites::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        suites::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        suites::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        suites::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        suites::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    ]);
    provider.kx_groups.push(&rustls_graviola::kx::P384);
    Arc::new(provider)
});

fn config(roots: &[Root], now: Time) -> Option<Arc<ClientConfig>> {
    let anchor = |Root { subject, key, constraints }: &Root| TrustAnchor {
        subject: subject.to_vec().into(),
        subject_public_key_info: key.to_vec().into(),
        name_constraints: constraints.as_ref().map(|constraints| constraints.to_vec().into()),
    };
    let roots = RootCertStore { roots: roots.iter().map(anchor).collect() };
    let verifier = RootsVerifier::new(roots, WITH_TLS12.signature_verification_algorithms);
    let mut config =
        ClientConfig::builder_with_details(WITH_TLS12.clone(), Arc::new(FixedTime(now)))
            .with_safe_default_protocol_versions()
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Some(Arc::new(config))
}

fn explain(error: io::Error) -> HandshakeError {
    use CertificateError::*;
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(problem)) => match problem {
            UnknownIssuer | BadSignature => HandshakeError::UntrustedIssuer,
            _ if has_cause(problem, &webpki::Error::CaUsedAsEndEntity) => {
                HandshakeError::UntrustedIssuer
            }
            // Version 1 has no extensions. OpenSSL 1 and 3.0 make it when they are given none.
            _ if has_cause(problem, &webpki::Error::UnsupportedCertVersion) => {
                HandshakeError::NoNames
            }
            NotValidForNameContext { presented, .. } if presented.is_empty() => {
                HandshakeError::NoNames
            }
            NotValidForName | NotValidForNameContext { .. } => HandshakeError::WrongName,
            Expired | ExpiredContext { .. } => HandshakeError::Expired,
            NotValidYet | NotValidYetContext { .. } => HandshakeError::NotValidYet,
            _ => HandshakeError::InvalidCertificate,
        },
        Some(
            rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(
                AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion,
            ),
        ) => HandshakeError::NothingInCommon,
        _ => HandshakeError::Failed,
    }
}
