//! Reads all that can be read of an instance's storage with the keys in a broker's folder.
//!
//! It shares no code with the broker, and honours nothing that the folder says about what is destroyed or has
//! expired: it tries whatever key it can derive, and lets the cipher decide.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anchorite_audit::group::{Group, GroupEntry, Opener};
use anchorite_audit::snapshot::{Loader, Snapshot, SnapshotPart};
use anchorite_broker::Admitted;
use anchorite_wire::fixed::{Digest, Hex, Salt, hash};
use anchorite_wire::keys::Secret;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use graviola::aead::AesGcm;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const INSTANCE: &str = "test";

/// Every object that has been seen in storage, as a write-once bucket would keep them.
#[derive(Default)]
pub struct Storage(BTreeMap<(&'static str, u64), Vec<u8>>);

/// The secrets in a broker's folder.
pub struct Keys {
    master: Secret,
    /// By first leaf: height, generation and key.
    nodes: BTreeMap<u128, (u8, u64, Secret)>,
}

#[derive(Deserialize)]
enum Entry {
    Boot(#[expect(dead_code)] Admitted),
    Group(Group),
    /// Its description, id, first object, number of objects, and segment.
    Snapshot((Snapshot, Digest, u64, u64, u64)),
    GroupWithAnnex(Group, Option<Sealed>, Option<Sealed>),
    DestroyKeysBefore(#[expect(dead_code)] Vec<(u64, u64)>),
}

#[derive(Deserialize)]
struct Sealed {
    /// Each as its leaf and generation.
    keys: Vec<(u64, u64)>,
    salt: Salt,
    tag: [u8; 16],
    ciphertext: Vec<u8>,
}

impl Storage {
    pub fn add_all_of(&mut self, broker: &Path) {
        for series in ["log", "snapshots"] {
            let folder = broker.join("storage").join(INSTANCE).join(series);
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if let Some(number) = entry.file_name().to_str().and_then(|it| it.parse().ok()) {
                    self.0.insert((series, number), fs::read(entry.path()).unwrap());
                }
            }
        }
    }

    /// The stored bytes, and all that `keys` decrypt of them.
    pub fn recover(&self, keys: &Keys) -> String {
        let mut found = Vec::from_iter(self.0.values().flatten().copied());
        let mut plain = Vec::<u8>::new();
        let mut keep = |entry: GroupEntry<'_>| {
            if let GroupEntry::Change(bytes) | GroupEntry::Record(bytes) = entry {
                plain.extend(bytes);
            }
            Ok(())
        };
        let segments = self.0.iter().filter(|((series, _), _)| *series == "log");
        // A segment's first frame is a summary, and each other a time and entries.
        let batches = segments.flat_map(|(_, segment)| frames(segment).skip(1));
        let mut state_key = keys.master.clone();
        for entry in batches.flat_map(|batch| decode::<(u64, Vec<Entry>)>(batch).1) {
            let group = match entry {
                Entry::Group(group) => group,
                Entry::GroupWithAnnex(group, changes, items) => {
                    let items = items.map(|list| decode::<Vec<Sealed>>(&keys.open(list).unwrap()));
                    let all = changes.into_iter().chain(items.into_iter().flatten());
                    found.extend(all.filter_map(|sealed| keys.open(sealed)).flatten());
                    group
                }
                Entry::Snapshot((snapshot, _, first, objects, _)) => {
                    let mut loader = Loader::new(&state_key, snapshot).unwrap();
                    let objects =
                        (first..first + objects).filter_map(|it| self.0.get(&("snapshots", it)));
                    let opened =
                        objects.filter_map(|it| keys.open(decode(frames(it).next().unwrap())));
                    for part in opened.flat_map(|parts| decode::<Vec<SnapshotPart>>(&parts)) {
                        loader.read(part, &mut keep).unwrap();
                    }
                    continue;
                }
                Entry::Boot(_) | Entry::DestroyKeysBefore(_) => continue,
            };
            let root = keys.derive("anchorite/state-root/1");
            state_key = Secret(root.mac("anchorite/state-key/2", &group.key.0.0));
            Opener::new(state_key.clone()).open(group, &mut keep).unwrap();
        }
        found.extend(plain);
        String::from_utf8_lossy(&found).into()
    }
}

impl Keys {
    pub fn of(broker: &Path) -> Self {
        let read =
            |name| serde_json::from_slice::<Value>(&fs::read(broker.join(name)).unwrap()).unwrap();
        let master = Secret(read("broker.json")["master"].as_str().unwrap().parse().unwrap());
        let nodes =
            BASE64_STANDARD.decode(read("keyring.json")["nodes"].as_str().unwrap()).unwrap();
        Self { master, nodes: decode(&nodes) }
    }

    /// The earliest day, counted from 1970, whose key is left.
    pub fn first_day(&self) -> u64 {
        self.nodes.range(..=self.leaf(1)).next_back().unwrap().1.1
    }

    fn open(&self, Sealed { keys, salt, tag, mut ciphertext }: Sealed) -> Option<Vec<u8>> {
        let mut key =
            Secret(self.derive("anchorite/annex-key/1").mac("anchorite/sealed/1", &salt.0));
        for (leaf, generation) in keys {
            key = Secret(
                self.nearest(self.leaf(leaf), generation).mac("anchorite/sealed/1", &key.0.0),
            );
        }
        AesGcm::new(&key.0.0)
            .decrypt(&[0; 12], &[], &mut ciphertext, &tag)
            .ok()
            .map(|()| ciphertext)
    }

    /// That generation of the leaf's chain, or else the earliest that can be derived.
    fn nearest(&self, leaf: u128, generation: u64) -> Secret {
        let (_, (height, first, key)) = self.nodes.range(..=leaf).next_back().unwrap();
        let down = (0..*height).rev().map(|height| u8::from(leaf >> height & 1 == 1));
        let along = (*first..generation).map(|_| 2);
        Secret(
            down.chain(along)
                .fold(key.0, |Hex(key), step| hash(&[b"anchorite/keyring/1", &[step], &key])),
        )
    }

    fn leaf(&self, leaf: u64) -> u128 {
        let instance = self.derive("anchorite/annex-key/1").mac("anchorite/subtree/1", &[]);
        u128::from_be_bytes(instance.prefix().0) >> 80 << 56 | u128::from(leaf)
    }

    fn derive(&self, purpose: &str) -> Secret {
        Secret(self.master.mac(purpose, INSTANCE.as_bytes()))
    }
}

/// The bodies of an object's frames.
fn frames(object: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = &object[b"anchorite\0\x01".len()..];
    std::iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let (body, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        rest = after.get(32..)?;
        Some(body).filter(|body| !body.is_empty())
    })
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    anchorite_wire::decode(bytes).unwrap()
}
