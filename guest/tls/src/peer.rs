//! Says which key is at the other end of a connection to an ordinary server.

use anchorite_wire::fixed::{Digest, hash};
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;
use tokio_rustls::client::TlsStream as ClientStream;

/// The [`key_hash`] of the certificate whose key signed the handshake.
pub fn peer_key<T>(stream: &ClientStream<T>) -> Option<Digest> {
    let (_, tls) = stream.get_ref();
    key_hash(tls.peer_certificates()?.first()?)
}

/// SHA-256 of a certificate's SubjectPublicKeyInfo, by which providers' evidence names a TLS key.
pub fn key_hash(certificate: &[u8]) -> Option<Digest> {
    let certificate = CertificateDer::from(certificate);
    Some(hash(&[&ParsedCertificate::try_from(&certificate).ok()?.subject_public_key_info()]))
}
