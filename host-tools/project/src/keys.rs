//! Private keys on disk: Ed25519 in PKCS #8, as `openssl genpkey -algorithm ed25519` writes them.

use std::path::{Path, PathBuf};

use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{Secret, SecretKey};
use anyhow::{Result, anyhow, ensure};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey as _, EncodePrivateKey as _, KeypairBytes};

use crate::{PRIVATE, files};

/// Where `init` puts the key of the `owner`, `signer` or `broker`.
pub fn path(root: &Path, role: &str) -> PathBuf {
    root.join(PRIVATE).join("keys").join(role).with_extension("key")
}

/// Makes a key and writes it to `path`. It never replaces a key.
pub fn create(path: &Path) -> Result<SecretKey> {
    ensure!(!path.exists(), "{} already exists", path.display());
    let pair = KeypairBytes { secret_key: anchorite_machine::system::random()?, public_key: None };
    files::write_secret(
        path,
        pair.to_pkcs8_pem(LineEnding::LF).map_err(|error| anyhow!("{error}"))?.as_bytes(),
    )?;
    Ok(SecretKey::from_seed(pair.secret_key))
}

/// Reads PEM or DER, from a file that no other user has access to.
pub fn read(path: &Path) -> Result<SecretKey> {
    Ok(SecretKey::from_seed(*read_seed(path)?.as_bytes()))
}

/// Like [`read`], and returns the key's 32 bytes.
pub fn read_seed(path: &Path) -> Result<Secret> {
    let bytes = files::read_secret(path)?;
    let pair = match KeypairBytes::from_pkcs8_der(&bytes) {
        Ok(pair) => Some(pair),
        Err(_) => files::text(path, bytes)
            .ok()
            .and_then(|pem| KeypairBytes::from_pkcs8_pem(pem.trim()).ok()),
    };
    let pair = pair.ok_or_else(|| {
        anyhow!("{} is not an unencrypted Ed25519 private key in PKCS #8", path.display())
    })?;
    Ok(Secret(Hex(pair.secret_key)))
}
