//! The broker's destroyable keys: a tree in which each key derives from its parent, and a chain at each leaf.
//!
//! The keyring starts as the root alone. To destroy a key, it replaces the node above it with the nodes beside
//! the way down (the puncturing of Goldreich, Goldwasser and Micali's tree), and then steps the leaf's chain
//! forward. So it grows only when something is destroyed, and an older copy can derive all that a newer one
//! can: a backup opens whatever is stored after it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anchorite_files as files;
use anchorite_wire::fixed::{Hex, hash};
use anchorite_wire::keys::Secret;
use anyhow::Context as _;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use crate::home::versioned;
use crate::{Error, Result, random};

/// The keyring's file in the broker's folder.
pub const KEYRING: &str = "keyring.json";
/// The number of bits that name a leaf.
pub const DEPTH: u8 = 104;

/// The nodes from which every key that still exists derives, by the first leaf below each.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Encoded", try_from = "Encoded")]
pub struct Keyring(BTreeMap<u128, Node>);

#[derive(Clone, Serialize, Deserialize)]
struct Node {
    /// It has two to this power of leaves below it.
    height: u8,
    /// For a leaf: the place in its chain that `key` has.
    generation: u64,
    key: Secret,
}

/// The nodes in postcard, which takes half the room of JSON.
#[derive(Serialize, Deserialize)]
struct Encoded {
    nodes: String,
}

/// Where a broker keeps its keyring.
#[derive(Clone)]
pub struct KeyringFile(PathBuf);

impl Keyring {
    pub fn new() -> Result<Self> {
        let root = Node { height: DEPTH, generation: 0, key: Secret(Hex(random()?)) };
        Ok(Self([(0, root)].into()))
    }

    /// The first generation of this leaf that is not destroyed.
    pub fn generation(&self, leaf: u128) -> u64 {
        self.above(leaf).1.generation
    }

    /// The key of this generation of the leaf, unless it is destroyed.
    pub fn key(&self, leaf: u128, generation: u64) -> Option<Secret> {
        let (_, node) = self.above(leaf);
        let steps = generation.checked_sub(node.generation)?;
        let on_the_way = |key, height| child(&key, leaf >> height & 1);
        let key = (0..node.height).rev().fold(node.key.clone(), on_the_way);
        Some((0..steps).fold(key, |key, _| child(&key, NEXT)))
    }

    /// Destroys the leaf's generations before this one.
    pub fn destroy_before(&mut self, leaf: u128, generation: u64) {
        let Some(key) = self.key(leaf, generation).filter(|_| generation > self.generation(leaf))
        else {
            return;
        };
        let (first, node) = self.above(leaf);
        let Node { height, key: mut on_the_way, .. } = node.clone();
        self.0.remove(&first);
        for height in (0..height).rev() {
            let beside = (leaf >> height) ^ 1;
            let key = child(&on_the_way, beside & 1);
            self.0.insert(beside << height, Node { height, generation: 0, key });
            on_the_way = child(&on_the_way, leaf >> height & 1);
        }
        self.0.insert(leaf, Node { height: 0, generation, key });
    }

    /// The part that serves the leaves from `first` on, under one node of this `height`. Its holder keeps no
    /// key of any other leaf in memory, and must ask for none.
    pub fn subtree(&self, first: u128, height: u8) -> Self {
        let (_, node) = self.above(first);
        if node.height <= height {
            let within = self.0.range(first..first + (1 << height));
            return Self(within.map(|(&first, node)| (first, node.clone())).collect());
        }
        let on_the_way = |key, height| child(&key, first >> height & 1);
        let key = (height..node.height).rev().fold(node.key.clone(), on_the_way);
        Self([(first, Node { height, generation: 0, key })].into())
    }

    fn above(&self, leaf: u128) -> (u128, &Node) {
        let (&first, node) = self.0.range(..=leaf).next_back().expect("the nodes cover every leaf");
        (first, node)
    }
}

/// What takes the place of a bit, for the next key in a leaf's chain.
const NEXT: u128 = 2;

/// Every input has one length, and fits one block of SHA-256.
fn child(Secret(Hex(key)): &Secret, branch: u128) -> Secret {
    Secret(hash(&[b"anchorite/keyring/1", &branch.to_le_bytes()[..1], key]))
}

impl KeyringFile {
    pub fn within(folder: &Path) -> Self {
        Self(folder.join(KEYRING))
    }

    /// A broker's folder from before there was retention has none.
    pub fn read(&self) -> Result<Option<Keyring>> {
        let exists =
            self.0.try_exists().with_context(|| format!("cannot read {}", self.0.display()));
        exists?.then(|| versioned::read(&self.0)).transpose()
    }

    /// Changes the keyring while no other thread or process does.
    pub fn amend(&self, change: impl FnOnce(&mut Keyring)) -> Result<Keyring> {
        let lock = files::lock_file(&self.0.with_extension("lock"))?;
        lock.lock().context("cannot lock the broker's keyring")?;
        let mut keyring = versioned::read(&self.0)?;
        change(&mut keyring);
        self.write(&keyring).map(|()| keyring)
    }

    pub fn write(&self, keyring: &Keyring) -> Result<()> {
        versioned::write(&self.0, keyring)
    }

    /// Fails if the keyring has nearly the size that a file, or the start of a backup, may have.
    pub fn check_room(&self) -> Result<()> {
        let found =
            self.0.metadata().with_context(|| format!("cannot read {}", self.0.display()))?;
        if found.len() < versioned::FILE_BYTES as u64 / 4 * 3 {
            return Ok(());
        }
        Err(Error::Refused(
            "it erases something, and the broker's keyring is full; launch it again".into(),
        ))
    }
}

impl From<Keyring> for Encoded {
    fn from(Keyring(nodes): Keyring) -> Self {
        Self { nodes: BASE64_STANDARD.encode(anchorite_wire::encode(&nodes)) }
    }
}

impl TryFrom<Encoded> for Keyring {
    type Error = &'static str;

    /// A key that is missing or out of place would look like one that was destroyed, so the cover is checked.
    fn try_from(Encoded { nodes }: Encoded) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(nodes).ok();
        let nodes = bytes.and_then(|it| anchorite_wire::decode::<BTreeMap<u128, Node>>(&it).ok());
        let end_of = |nodes: &BTreeMap<u128, Node>| {
            nodes.iter().try_fold(0, |end, (&first, node)| {
                (first == end && node.height <= DEPTH).then(|| first + (1 << node.height))
            })
        };
        nodes
            .filter(|nodes| end_of(nodes) == Some(1 << DEPTH))
            .map(Self)
            .ok_or("its keys are damaged")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Leaves that are neighbours, and leaves that are far apart.
    fn leaf() -> impl Strategy<Value = u128> {
        (0..4_u128, 0..4_u128).prop_map(|(high, low)| high << (DEPTH - 2) | low)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn destroying_takes_exactly_the_keys_asked_for_and_changes_no_other(
            steps in prop::collection::vec((leaf(), 0..5_u64), 1..12),
            asked in prop::collection::vec((leaf(), 0..6_u64), 16),
        ) {
            let backup = Keyring::new().unwrap();
            let mut keyring = backup.clone();
            let mut gone = Vec::new();
            for &(leaf, before) in &steps {
                gone.extend((0..before).map(|generation| backup.key(leaf, generation).unwrap()));
                keyring.destroy_before(leaf, before);
            }
            let keyring: Keyring = versioned::parse(versioned::text(&keyring).as_bytes()).unwrap();
            for (leaf, generation) in asked {
                let is_gone = steps.iter().any(|it| it.0 == leaf && generation < it.1);
                let expected = backup.key(leaf, generation).filter(|_| !is_gone);
                prop_assert!(keyring.key(leaf, generation) == expected);
                prop_assert!(keyring.subtree(leaf >> 56 << 56, 56).key(leaf, generation) == expected);
            }
            // Whoever holds the file can also ignore what each node says of itself.
            for (&first, node) in &keyring.0 {
                let careless = Keyring([(first, Node { generation: 0, ..node.clone() })].into());
                for &(leaf, _) in steps.iter().filter(|it| (first..first + (1 << node.height)).contains(&it.0)) {
                    prop_assert!((0..5).all(|it| !gone.contains(&careless.key(leaf, it).unwrap())));
                }
            }
        }
    }

    #[test]
    fn a_keyring_that_lacks_a_node_is_refused() {
        let mut keyring = Keyring::new().unwrap();
        keyring.destroy_before(5, 1);
        keyring.0.remove(&4);
        let refusal =
            versioned::parse::<Keyring>(versioned::text(&keyring).as_bytes()).err().unwrap();
        assert!(refusal.to_string().contains("its keys are damaged"), "{refusal}");
    }
}
