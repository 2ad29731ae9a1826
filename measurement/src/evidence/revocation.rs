//! What a verdict rests on that a vendor can revoke, and the memory of what it has revoked.
//!
//! An older list stays in date for weeks after a newer one, and a host shows the one that it likes. So
//! each revocation that is seen leaves a file, which no later collateral replaces.

use std::path::Path;

use anchorite_wire::encode;
use anchorite_wire::fixed::{Digest, hash};
use serde::Serialize;

use super::appraisal::{Appraisal, Standing};
use super::x509::Certificate;
use crate::hardware::Der;

/// A certificate, or one platform's versions.
#[derive(Clone, Debug)]
pub(super) struct Ground {
    id: Digest,
    name: String,
    revoked: bool,
}

impl Ground {
    /// `revoked` must rest on a signature under `root`, which is None for the vendor's.
    pub fn new(root: Option<&Der>, identity: &impl Serialize, name: String, revoked: bool) -> Self {
        Self { id: hash(&[b"anchorite/revoked/1\0", &encode(&(root, identity))]), name, revoked }
    }
}

impl Appraisal {
    /// Notes that the verdict rests on these certificates, and stops if any is revoked.
    pub(super) fn rest_on<'a>(
        &mut self,
        root: Option<&Der>,
        certificates: impl IntoIterator<Item = &'a Certificate>,
        is_revoked: impl Fn(&Certificate) -> bool,
    ) -> Result<(), Standing> {
        self.grounds.extend(certificates.into_iter().map(|it| {
            let name =
                format!("the certificate {} (serial {})", it.name(), hex::encode(it.serial()));
            Ground::new(root, &it.identity(), name, is_revoked(it))
        }));
        let Some(revoked) = self.grounds.iter().find(|it| it.revoked) else { return Ok(()) };
        Err(self.stop("revocation", format!("{} is revoked", revoked.name), Standing::Revoked))
    }

    /// Leaves a file in `folder` for each revocation that it found.
    pub(super) fn remember(&self, folder: &Path) {
        for Ground { id, name, .. } in self.grounds.iter().filter(|it| it.revoked) {
            let path = folder.join(id.to_string());
            if !path.exists() {
                // This appraisal refuses the evidence, whether or not the folder can be written.
                _ = anchorite_files::write(&path, format!("{name}\n"));
            }
        }
    }

    /// Refuses authentic evidence that rests on something for which `folder` has a file.
    pub(super) fn recall(&mut self, folder: &Path) {
        let seen = |it: &&Ground| !it.revoked && folder.join(it.id.to_string()).exists();
        if let Some(Ground { name, .. }) =
            self.grounds.iter().find(seen).filter(|_| self.authentic())
        {
            let why = format!("{name} is revoked, by other collateral that was seen here before");
            self.standing = self.stop("revocation", why, Standing::Revoked);
        }
    }
}
