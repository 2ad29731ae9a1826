//! Checks a Sigstore bundle over a digest, with no network.

use sigstore_verify::crypto::{KeyAlgorithm, verify_signature, verify_signature_prehashed};
use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::types::{
    Bundle, DerPublicKey, HashAlgorithm, Sha256Hash, SignatureContent, Statement,
};
use sigstore_verify::{PublicKeyVerificationPolicy, VerificationPolicy, Verifier};

use crate::digest::Digest;

/// Whose signature is wanted.
#[derive(Clone, Debug)]
pub enum Signer {
    /// The holder of this public key, in PEM.
    Key(String),
    /// Whoever `issuer` knows as `identity`. Both must match exactly.
    Keyless { identity: String, issuer: String },
}

/// A digest whose signature has been checked. Only [`verify`] makes one.
#[derive(Clone, Debug)]
pub struct Verified {
    digest: Digest,
    logged: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SigstoreError {
    /// One of the inputs cannot be read, so nothing was checked.
    #[error("not a {what}: {why}")]
    Input { what: &'static str, why: String },
    #[error("the signature is refused: {0}")]
    Refused(String),
}

/// Checks that `bundle` holds `signer`'s signature on `digest`, or on a statement about it.
///
/// Without `trusted_root`, the root of the public Sigstore service is used, as it was when this
/// program was built. A keyless signature must be in the transparency log. A signature by key
/// need not be, but any log entry that it carries must hold.
pub fn verify(
    bundle: &str,
    digest: Digest,
    signer: &Signer,
    trusted_root: Option<&str>,
) -> Result<Verified, SigstoreError> {
    let bundle = Bundle::from_json(text(bundle)).map_err(unreadable("Sigstore bundle"))?;
    let root = text(trusted_root.unwrap_or(SIGSTORE_PRODUCTION_TRUSTED_ROOT));
    let root = TrustedRoot::from_json(root).map_err(unreadable("trusted root"))?;
    let verifier = Verifier::new(&root).map_err(unreadable("trusted root"))?;

    check_hash(&bundle.content)?;
    let artifact = Sha256Hash::new(digest.0.0);
    let result = match signer {
        Signer::Key(pem) => {
            let key = DerPublicKey::from_pem(text(pem)).map_err(unreadable("PEM public key"))?;
            let material = &bundle.verification_material;
            let unlogged = material.tlog_entries.is_empty();
            if unlogged && material.timestamp_verification_data.rfc3161_timestamps.is_empty() {
                verify_bare(&bundle.content, &artifact, &key).map_err(refused)?;
                return Ok(Verified { digest, logged: false });
            }
            let mut policy = PublicKeyVerificationPolicy::new(key);
            if unlogged {
                policy = policy.skip_tlog_unsafe();
            }
            verifier.verify(artifact, &bundle, &policy)
        }
        Signer::Keyless { identity, issuer } => {
            verifier.verify(artifact, &bundle, &VerificationPolicy::new(identity, issuer))
        }
    };
    Ok(Verified { digest, logged: result.map_err(refused)?.tlog_verified() })
}

impl Verified {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Whether the signature is proven to be in a transparency log.
    pub fn logged(&self) -> bool {
        self.logged
    }
}

#[derive(Debug, thiserror::Error)]
enum BareError {
    #[error("it was not made with this key, or not for this digest")]
    NotTheirs,
    #[error("it signs neither a digest nor an in-toto statement")]
    OtherContent,
}

/// Cosign hashes a file to suit the key, and only an image's SHA-256 is known here.
fn check_hash(content: &SignatureContent) -> Result<(), SigstoreError> {
    let SignatureContent::MessageSignature(message) = content else { return Ok(()) };
    match message.message_digest.as_ref().map(|digest| digest.algorithm) {
        None | Some(HashAlgorithm::Sha2256) => Ok(()),
        Some(other) => Err(refused(format_args!(
            "it is over a SHA-{} hash, and an image's digest is SHA-256\n  \
             help: sign with a P-256 key, as `cosign generate-key-pair` makes",
            other.digest_size() * 8
        ))),
    }
}

/// Checks what Cosign writes offline. `Verifier` insists on a time of signing, which such a bundle
/// lacks, and which only a short-lived certificate needs.
fn verify_bare(
    content: &SignatureContent,
    artifact: &Sha256Hash,
    key: &DerPublicKey,
) -> Result<(), Box<dyn std::error::Error>> {
    let algorithm = KeyAlgorithm::from_spki(key)?;
    match content {
        SignatureContent::MessageSignature(message) => {
            let scheme = algorithm.resolve_signing_scheme(HashAlgorithm::Sha2256)?;
            verify_signature_prehashed(key, artifact.as_bytes(), &message.signature, scheme)
                .map_err(|_| BareError::NotTheirs.into())
        }
        SignatureContent::DsseEnvelope(envelope)
            if envelope.payload_type == "application/vnd.in-toto+json" =>
        {
            let scheme = algorithm.default_signing_scheme();
            verify_signature(key, &envelope.pae(), &envelope.signature.sig, scheme)
                .map_err(|_| BareError::NotTheirs)?;
            let statement: Statement = serde_json::from_slice(envelope.payload.as_bytes())?;
            statement
                .matches_sha256(artifact)
                .then_some(())
                .ok_or_else(|| BareError::NotTheirs.into())
        }
        _ => Err(BareError::OtherContent.into()),
    }
}

fn refused(error: impl std::fmt::Display) -> SigstoreError {
    SigstoreError::Refused(error.to_string())
}

fn text(file: &str) -> &str {
    file.trim_start_matches('\u{feff}').trim()
}

fn unreadable<E: std::fmt::Display>(what: &'static str) -> impl Fn(E) -> SigstoreError {
    move |error| SigstoreError::Input { what, why: error.to_string() }
}
