//! The head of the log, signed as a C2SP checkpoint.

use anchorite_wire::fixed::{Digest, Hex, hash};
use anchorite_wire::keys::{PublicKey, Signature};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The number of records.
    pub size: u64,
    pub root: Digest,
    /// A hash chain over the sealed groups, so that one signature covers the state too.
    pub chain: Digest,
}

impl Checkpoint {
    pub fn empty() -> Self {
        Self { size: 0, root: crate::tree::Tree::default().root(), chain: Digest::default() }
    }

    /// The text that is signed. The chain is an extension line.
    pub fn body(&self, instance: &str) -> String {
        let [root, chain] = [self.root, self.chain].map(|digest| BASE64_STANDARD.encode(digest.0));
        format!("{}\n{}\n{root}\nchain {chain}\n", origin(instance), self.size)
    }

    /// The signed note: the body, an empty line, and the signature under its key's id.
    pub fn note(&self, instance: &str, key: &PublicKey, signature: &Signature) -> String {
        let name = origin(instance);
        let key_id = hash(&[name.as_bytes(), b"\n\x01", &key.0.0]);
        let signed = BASE64_STANDARD.encode([&key_id.0[..4], &signature.0].concat());
        format!("{}\n\u{2014} {name} {signed}\n", self.body(instance))
    }

    /// The checkpoint in `note`, if that is exactly what `key` signed for `instance`.
    pub fn open(note: &str, instance: &str, key: &PublicKey) -> Option<Self> {
        let [_, size, root, chain, _, signature] = *note.lines().collect::<Vec<_>>() else {
            return None;
        };
        let checkpoint =
            Self { size: size.parse().ok()?, root: last_word(root)?, chain: last_word(chain)? };
        let signature = last_word(signature)?;
        let genuine = key.verifies(checkpoint.body(instance).as_bytes(), &signature);
        (genuine && checkpoint.note(instance, key, &signature) == note).then_some(checkpoint)
    }
}

fn origin(instance: &str) -> String {
    format!("anchorite/{instance}")
}

/// The last `N` bytes of the base64 that ends `line`.
fn last_word<const N: usize>(line: &str) -> Option<Hex<N>> {
    BASE64_STANDARD.decode(line.rsplit(' ').next()?).ok()?.last_chunk().copied().map(Hex)
}
