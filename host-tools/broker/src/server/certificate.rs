//! The broker's own certificate authority, so that Vault can fetch its keys over TLS with no other PKI;
//! and a lone certificate, for a server that has no authority.

use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::keys::{PublicKey, Secret, SecretKey};
use anyhow::{Context as _, Result, anyhow};
use ed25519_dalek::pkcs8::spki::der::pem::{self, LineEnding};
use ed25519_dalek::pkcs8::{EncodePrivateKey as _, KeypairBytes};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyIdMethod,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::Home;

struct Key(SecretKey, PublicKey);

/// A certificate for `host` that vouches only for itself, in PEM, and the settings that serve with it.
/// The same seed and host give the same certificate.
pub fn self_signed(seed: &Secret, host: &str) -> Result<(String, ServerConfig)> {
    let key = Key::new(seed);
    let mut fields = CertificateParams::new([host.into()]).context("a host name is not valid")?;
    let serial = hash(&[&key.1.0.0, host.as_bytes()]).prefix::<16>();
    fields.serial_number = Some(serial.0.to_vec().into());
    fields.distinguished_name.push(DnType::CommonName, format!("Anchorite {}", key.1.0.id()));
    fields.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = fields.self_signed(&key)?.der().clone();
    Ok((to_pem(&certificate)?, server_config(certificate, seed)?))
}

impl Home {
    /// The certificate that vouches for this broker's HTTPS port. It stays the same, also after a restore.
    pub fn authority_pem(&self) -> Result<String> {
        let (fields, key) = self.authority();
        to_pem(fields.self_signed(&key)?.der())
    }

    /// The settings of the HTTPS port, and the hash of its certificate.
    pub(super) fn https_config(&self, names: Vec<String>) -> Result<(ServerConfig, Digest)> {
        let (authority, authority_key) = self.authority();
        let seed = self.derive("anchorite/https-key/1", "server");
        let mut fields = CertificateParams::new(names).context("a host name is not valid")?;
        fields.serial_number = Some(crate::random::<16>()?.to_vec().into());
        fields.distinguished_name.push(DnType::CommonName, "Anchorite broker");
        fields.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        fields.use_authority_key_identifier_extension = true;
        let issuer = rcgen::Issuer::new(authority, authority_key);
        let certificate = fields.signed_by(&Key::new(&seed), &issuer)?.der().clone();
        let tls_key = hash(&[&certificate]);
        Ok((server_config(certificate, &seed)?, tls_key))
    }

    fn authority(&self) -> (CertificateParams, Key) {
        let key = Key::new(&self.derive("anchorite/https-key/1", "authority"));
        let mut fields = CertificateParams::default();
        fields.serial_number = Some(1.into());
        fields.distinguished_name.push(DnType::CommonName, "Anchorite broker authority");
        fields.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        fields.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        fields.key_identifier_method = KeyIdMethod::PreSpecified(key.1.0.prefix::<20>().0.into());
        (fields, key)
    }
}

fn to_pem(certificate: &[u8]) -> Result<String> {
    pem::encode_string("CERTIFICATE", LineEnding::LF, certificate)
        .map_err(|error| anyhow!("{error}"))
}

fn server_config(certificate: CertificateDer<'static>, seed: &Secret) -> Result<ServerConfig> {
    let pair = KeypairBytes { secret_key: seed.0.0, public_key: None };
    let key = pair.to_pkcs8_der().map_err(|error| anyhow!("{error}"))?;
    let key = PrivatePkcs8KeyDer::from(key.as_bytes().to_vec());
    Ok(ServerConfig::builder_with_provider(rustls_graviola::default_provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key.into())?)
}

impl Key {
    fn new(seed: &Secret) -> Self {
        let secret = SecretKey::from_seed(seed.0.0);
        let public = secret.public();
        Self(secret, public)
    }
}

impl rcgen::PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.1.0.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.0.sign_bytes(message).0.into())
    }
}
