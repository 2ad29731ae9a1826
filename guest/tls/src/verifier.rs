//! Judges a server's certificate as rustls does, and also accepts one that is itself a trusted root.
//!
//! `openssl req -x509` marks its certificate as a CA's, which rustls refuses from a server. Whoever holds a
//! root's key could issue a certificate for the same name, so accepting the root trusts nobody new.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Accepts a current certificate for the server's name, which leads to one of the roots or is one.
#[derive(Debug)]
pub(crate) struct RootsVerifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl RootsVerifier {
    pub(crate) fn new(roots: RootCertStore, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { roots, algorithms }
    }

    /// A root with name constraints does not count, since only the checking of a chain applies those.
    fn is_root(&self, certificate: &CertificateDer<'_>) -> bool {
        webpki::anchor_from_trusted_cert(certificate).is_ok_and(|anchor| {
            anchor.name_constraints.is_none() && self.roots.roots.contains(&anchor.to_owned())
        })
    }
}

impl ServerCertVerifier for RootsVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (roots, all) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all) {
            // webpki finds this only after it has accepted the certificate's dates.
            Err(Error::InvalidCertificate(problem))
                if has_cause(&problem, &webpki::Error::CaUsedAsEndEntity)
                    && self.is_root(certificate) => {}
            verdict => verdict?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether `problem` is one for which rustls has no name of its own, and webpki has this one.
pub(crate) fn has_cause(problem: &CertificateError, cause: &webpki::Error) -> bool {
    matches!(problem, CertificateError::Other(other) if other.0.downcast_ref() == Some(cause))
}
