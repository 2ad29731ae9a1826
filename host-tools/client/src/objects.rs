//! Moves all the objects of a collection into or out of the VM, in as many requests as that takes.

use std::collections::BTreeMap;

use anchorite_wire::fields::{self, Malformed};
use anchorite_wire::owner::{IMPORT_PART_OBJECTS, Import, ImportMode, Reply, Request, Version};

use crate::{Error, Principal};

/// How often an export goes through a collection that keeps changing.
const PASSES: usize = 16;

/// A collection as it was at one moment.
#[derive(Debug, Default)]
pub struct Exported {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// Names that state, for [`ImportMode::ReplaceIfUnchanged`].
    pub version: Version,
}

impl Principal {
    /// Stores all the objects at one moment, or none of them, and returns their number. `progress` is told
    /// how many bytes have been sent, and of how many.
    pub async fn import(
        &mut self,
        collection: &str,
        objects: impl IntoIterator<Item = (String, Vec<u8>)>,
        mode: ImportMode,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<usize, Error> {
        let Parts { parts, objects, bytes } = Parts::of(objects);
        let too_many = |_| Error::BadInput("no collection holds that many objects".into());
        let terms = Import {
            collection: collection.into(),
            mode,
            objects: objects.try_into().map_err(too_many)?,
            bytes,
        };
        let Reply::Import(import) = self.ask(&Request::BeginImport(terms)).await? else {
            return Err(Error::unexpected());
        };
        let all = parts.iter().map(Vec::len).sum();
        let mut sent = 0;
        for part in parts {
            progress(sent, all);
            sent += part.len();
            self.ask(&Request::ImportPart { import, objects: part.into() }).await?;
        }
        progress(sent, all);
        self.ask(&Request::FinishImport(import)).await?;
        Ok(objects)
    }

    /// Reads a collection as it was at one moment, and holds up no call. A missing member of a family is empty.
    ///
    /// A pass over the collection takes many requests, and calls may write between them. So each further
    /// pass asks only for what has been written since the one before began, until nothing is written during
    /// one. The objects are then all up to date, and their number shows whether any has been deleted.
    pub async fn export(&mut self, collection: &str) -> Result<Exported, Error> {
        let mut objects = BTreeMap::new();
        let mut since = 0;
        for _ in 0..PASSES {
            let [first, last] = self.read_pass(collection, since, &mut objects).await?;
            if first.last_write != last.last_write {
                since = first.last_write;
            } else if objects.len() as u64 == last.objects {
                return Ok(Exported { objects, version: last });
            } else {
                objects.clear();
                since = 0;
            }
        }
        Err(Error::Refused(format!(
            "\"{collection}\" changes faster than it can be read\n  help: pause the cells that write to it"
        )))
    }

    /// Adds the objects that were written after `since`. Returns the versions at the first and the last page.
    async fn read_pass(
        &mut self,
        collection: &str,
        since: u64,
        objects: &mut BTreeMap<String, Vec<u8>>,
    ) -> Result<[Version; 2], Error> {
        let mut first = None;
        let mut from = String::new();
        loop {
            let request = Request::Export { collection: collection.into(), from, since };
            let Reply::Objects { version, page } = self.ask(&request).await? else {
                return Err(Error::unexpected());
            };
            from = read_page(&page, objects).map_err(|Malformed| Error::unexpected())?.into();
            let first = *first.get_or_insert(version);
            if from.is_empty() {
                return Ok([first, version]);
            }
        }
    }
}

/// Objects, encoded and divided among requests.
#[derive(Default)]
struct Parts {
    parts: Vec<Vec<u8>>,
    objects: usize,
    /// The length of all keys and values.
    bytes: u64,
}

impl Parts {
    fn of(objects: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let mut all = Self::default();
        let mut in_part = 0;
        for (key, value) in objects {
            let open = all.parts.last_mut().filter(|_| in_part < IMPORT_PART_OBJECTS);
            if !open.is_some_and(|part| fields::try_push_object(part, &key, &value)) {
                let mut part = Vec::new();
                fields::try_push_object(&mut part, &key, &value);
                all.parts.push(part);
                in_part = 0;
            }
            in_part += 1;
            all.objects += 1;
            all.bytes += (key.len() + value.len()) as u64;
        }
        all
    }
}

/// Adds a page's objects, and returns the key at which the next page starts.
fn read_page<'a>(
    mut page: &'a [u8],
    objects: &mut BTreeMap<String, Vec<u8>>,
) -> Result<&'a str, Malformed> {
    let next = fields::take_key(&mut page)?;
    for object in fields::objects(page) {
        let (key, value) = object?;
        objects.insert(key.into(), value.into());
    }
    Ok(next)
}
