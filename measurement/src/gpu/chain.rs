//! Follows the chains of NVIDIA's two roots, which list the signer first and the root last.

use crate::evidence::chain::{Chain, ChainError, PinnedRoot};
use crate::hardware::Der;

/// "NVIDIA Device Identity CA".
pub const DEVICES: PinnedRoot = PinnedRoot {
    whose: "NVIDIA's root for devices",
    hash: "102bf659d5419614c9d8e6aecebc80454eb26b1df6a769ac720b9a690b167b48",
};

/// "NVIDIA CoRIM signing Root CA". It is another root, so that no GPU's key can sign a RIM.
pub const RIMS: PinnedRoot = PinnedRoot {
    whose: "NVIDIA's root for RIMs",
    hash: "12977b5115acb0381179279fffeb5a8c4d264971ebb32298023a465fa41df5d1",
};

#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("its certificates do not end at {0}")]
    Root(&'static str),
    #[error(transparent)]
    Link(ChainError),
}

/// Follows `certificates` to `root`, or to the one that is `given` in its place.
pub fn follow(
    root: &PinnedRoot,
    given: Option<&Der>,
    certificates: &[Der],
) -> Result<Chain, Broken> {
    let (leaf, above) = certificates.split_first().ok_or(Broken::Root(root.whose))?;
    let authorities = Vec::from_iter(above.iter().rev().cloned());
    root.follow(given, &authorities, leaf).map_err(|error| match error {
        ChainError::Root(whose) => Broken::Root(whose),
        other => Broken::Link(other),
    })
}
