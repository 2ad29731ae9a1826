//! What the broker keeps on disk: each instance's state key, newest boot, and sealed groups.

use std::path::Path;

use anchorite_audit::group::{Group, Head};
use anchorite_wire::attestation::Boot;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{PublicKey, Secret};
use anchorite_wire::{Time, decode, encode};
use redb::{Builder, Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u64 = 1;
const FORMAT: TableDefinition<&str, u64> = TableDefinition::new("format");
const INSTANCES: TableDefinition<&str, &[u8]> = TableDefinition::new("instances");
const GROUPS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("groups");

pub struct Store(Database);

/// The store as it was at one moment.
pub struct View(ReadTransaction);

#[derive(Serialize, Deserialize)]
pub struct Instance {
    pub state_key: Secret,
    /// Every older boot is fenced.
    pub boot: Option<Boot>,
}

impl Store {
    /// Makes a store with one instance. The file must not exist.
    pub fn create(path: &Path, instance: &str) -> Result<(), Error> {
        use std::os::unix::fs::OpenOptionsExt as _;
        std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        let database = builder().create(path)?;
        let write = database.begin_write()?;
        let row = Instance { state_key: Secret(Hex(crate::random()?)), boot: None };
        write.open_table(FORMAT)?.insert("version", VERSION)?;
        write.open_table(INSTANCES)?.insert(instance, &*encode(&row))?;
        write.open_table(GROUPS)?;
        Ok(write.commit()?)
    }

    /// A store that is missing or damaged is an error, and is never replaced by an empty one.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let store = Self(builder().open(path)?);
        store.view()?;
        Ok(store)
    }

    pub fn view(&self) -> Result<View, Error> {
        let read = self.0.begin_read()?;
        let version = read.open_table(FORMAT)?.get("version")?.map(|version| version.value());
        match version.ok_or_else(|| Error::Damaged("it has no version".into()))? {
            VERSION => Ok(View(read)),
            other => Err(Error::Version(other)),
        }
    }

    /// Gives `audit_key` the next epoch, which fences every earlier boot.
    pub fn begin_epoch(&self, name: &str, audit_key: PublicKey, time: Time) -> Result<(), Error> {
        let write = self.0.begin_write()?;
        {
            let mut instances = write.open_table(INSTANCES)?;
            let (mut row, head) =
                (instance(&instances, name)?, head(&write.open_table(GROUPS)?, name)?);
            let epoch = row.boot.map_or(1, |boot| boot.epoch + 1);
            row.boot = Some(Boot {
                instance: name.into(),
                epoch,
                audit_key,
                root: head.checkpoint.root,
                time,
            });
            instances.insert(name, &*encode(&row))?;
        }
        Ok(write.commit()?)
    }

    /// Appends groups from the newest boot, each only on top of the head, and returns once they are durable.
    pub fn append(&self, boot: &Boot, new: &[Group]) -> Result<(), Error> {
        let name = boot.instance.as_str();
        let write = self.0.begin_write()?;
        instance(&write.open_table(INSTANCES)?, name)?.check_newest(boot.epoch, &boot.audit_key)?;
        if new.is_empty() {
            return Ok(write.abort()?);
        }
        {
            let mut groups = write.open_table(GROUPS)?;
            let mut head = head(&groups, name)?;
            for group in new {
                let bytes = encode(group);
                // An acknowledgement can be lost, and then the guest sends the group again.
                if group.number < head.groups
                    && groups.get((name, group.number))?.is_some_and(|held| held.value() == bytes)
                {
                    continue;
                }
                if group.key != boot.audit_key || !group.follows(&head) || !group.is_signed(name) {
                    return Err(Error::Refused(format!(
                        "its group {} does not continue the stored log",
                        group.number
                    )));
                }
                groups.insert((name, group.number), &*bytes)?;
                head = group.head();
            }
        }
        Ok(write.commit()?)
    }
}

impl View {
    pub fn instance(&self, name: &str) -> Result<Instance, Error> {
        instance(&self.0.open_table(INSTANCES)?, name)
    }

    pub fn head(&self, name: &str) -> Result<Head, Error> {
        head(&self.0.open_table(GROUPS)?, name)
    }

    pub fn groups(
        &self,
        name: &str,
        first: u64,
    ) -> Result<impl Iterator<Item = Result<Group, Error>> + use<>, Error> {
        let range = self.0.open_table(GROUPS)?.range_owned((name, first)..=(name, u64::MAX))?;
        Ok(range.map(|entry| parse(entry?.1.value())))
    }
}

impl Instance {
    /// The newest boot, if it is this one.
    pub fn check_newest(&self, epoch: u64, audit_key: &PublicKey) -> Result<&Boot, Error> {
        let boot =
            self.boot.as_ref().filter(|boot| boot.epoch == epoch && boot.audit_key == *audit_key);
        boot.ok_or_else(|| {
            Error::Refused("a later boot of this instance has taken its place".into())
        })
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    // Sharing the file with readers in other processes would take a second flush for each commit.
    builder.set_cache_size(16 << 20);
    builder
}

fn instance(
    table: &impl ReadableTable<&'static str, &'static [u8]>,
    name: &str,
) -> Result<Instance, Error> {
    parse(
        table
            .get(name)?
            .ok_or_else(|| Error::Refused("its instance is not registered".into()))?
            .value(),
    )
}

fn head(
    table: &impl ReadableTable<(&'static str, u64), &'static [u8]>,
    name: &str,
) -> Result<Head, Error> {
    let last = table.range((name, 0)..=(name, u64::MAX))?.next_back().transpose()?;
    last.map_or(Ok(Head::empty()), |(_, bytes)| Ok(parse::<Group>(bytes.value())?.head()))
}

fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    decode(bytes).map_err(|error| Error::Damaged(error.to_string()))
}

macro_rules! store_errors {
    ($($kind:ident),*) => {$(
        impl From<redb::$kind> for Error {
            fn from(error: redb::$kind) -> Self {
                Self::Store(error.into())
            }
        }
    )*};
}
store_errors!(CommitError, DatabaseError, StorageError, TableError, TransactionError);

#[cfg(test)]
mod tests {
    use anchorite_audit::group::{Reader, Writer};
    use anchorite_wire::keys::SecretKey;

    use super::*;

    struct Guest {
        key: SecretKey,
        boot: Boot,
        writer: Writer,
    }

    impl Guest {
        fn boot(store: &Store, seed: u8) -> Self {
            let key = SecretKey::from_seed([seed; 32]);
            store.begin_epoch("test", key.public(), 0).unwrap();
            let view = store.view().unwrap();
            let Instance { state_key, boot } = view.instance("test").unwrap();
            let mut reader = Reader::new(state_key);
            view.groups("test", 0)
                .unwrap()
                .for_each(|group| reader.read(group.unwrap(), |_| Ok(())).unwrap());
            let writer =
                reader.into_writer(&view.head("test").unwrap(), "test", key.public()).unwrap();
            Self { key, boot: boot.unwrap(), writer }
        }

        fn group(&mut self) -> [Group; 1] {
            self.writer.change(&"something");
            [self.writer.seal(&self.key)]
        }
    }

    fn store() -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        Store::create(&folder.path().join("store"), "test").unwrap();
        let store = Store::open(&folder.path().join("store")).unwrap();
        (folder, store)
    }

    #[test]
    fn a_group_goes_only_on_top_of_the_head_and_may_come_twice() {
        let (_folder, store) = store();
        let mut guest = Guest::boot(&store, 1);
        let (first, second) = (guest.group(), guest.group());
        assert!(matches!(store.append(&guest.boot, &second), Err(Error::Refused(_))));
        for group in [&first, &first, &second, &first] {
            store.append(&guest.boot, group).unwrap();
        }
        assert_eq!(store.view().unwrap().head("test").unwrap(), second[0].head());
    }

    #[test]
    fn a_group_that_the_boot_did_not_sign_is_refused() {
        let (_folder, store) = store();
        let mut guest = Guest::boot(&store, 1);
        guest.key = SecretKey::from_seed([9; 32]);
        let forged = guest.group();
        assert!(matches!(store.append(&guest.boot, &forged), Err(Error::Refused(_))));
    }

    #[test]
    fn a_new_boot_fences_the_one_before() {
        let (_folder, store) = store();
        let (mut old, mut new) = (Guest::boot(&store, 1), Guest::boot(&store, 2));
        let (late, next) = (old.group(), new.group());
        for groups in [&late[..], &[]] {
            assert!(
                store.append(&old.boot, groups).unwrap_err().to_string().contains("a later boot")
            );
        }
        store.append(&new.boot, &next).unwrap();
    }

    #[test]
    fn a_missing_or_emptied_store_is_not_made_anew() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        assert!(Store::open(&path).is_err());
        std::fs::write(&path, "").unwrap();
        assert!(Store::open(&path).is_err());
        assert!(Store::create(&path, "test").is_err());
    }
}
