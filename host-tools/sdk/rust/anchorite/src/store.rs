//! Labelled collections. Each function names the capability that it needs.

use crate::{Error, abi};

/// `fs.read`: the value, if there is one.
pub fn get(collection: &str, key: &str) -> Result<Option<Vec<u8>>, Error> {
    match abi::store_get(collection.as_bytes(), key.as_bytes()) {
        Err(Error::Missing) => Ok(None),
        other => other.map(Some),
    }
}

/// `fs.read`: up to 1,000 keys after `after`, in byte order. Start with `""`.
pub fn list(collection: &str, after: &str) -> Result<Vec<String>, Error> {
    Ok(serde_json::from_slice(&abi::store_list(collection.as_bytes(), after.as_bytes())?)?)
}

/// `fs.read`: each key and value with `from <= key < before`, in byte order. An empty `before` is no
/// bound. Each 2 MiB is one effect.
pub fn scan<'a>(
    collection: &'a str,
    from: &str,
    before: &'a str,
) -> impl Iterator<Item = Result<(String, Vec<u8>), Error>> + use<'a> {
    let mut next_page = Some(from.as_bytes().to_vec());
    let mut page = Page::default();
    std::iter::from_fn(move || {
        while page.offset == page.bytes.len() {
            // The last page is freed before the next is read.
            page = Page::default();
            match abi::store_scan(collection.as_bytes(), &next_page.take()?, before.as_bytes()) {
                Ok(bytes) => page.bytes = bytes,
                Err(error) => return Some(Err(error)),
            }
            next_page = Some(page.field()?.to_vec()).filter(|from| !from.is_empty());
        }
        let key = String::from_utf8_lossy(page.field()?).into_owned();
        Some(Ok((key, page.field()?.to_vec())))
    })
}

/// `fs.write.rev`: stages a write, which commits when the call succeeds.
pub fn put(collection: &str, key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
    abi::store_put(collection.as_bytes(), key.as_bytes(), value.as_ref()).map(drop)
}

/// `fs.write.rev`: stages a deletion, which commits when the call succeeds.
pub fn delete(collection: &str, key: &str) -> Result<(), Error> {
    abi::store_delete(collection.as_bytes(), key.as_bytes()).map(drop)
}

/// `fs.write.irrev`: writes at once, with no undo.
pub fn overwrite(collection: &str, key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
    abi::store_overwrite(collection.as_bytes(), key.as_bytes(), value.as_ref()).map(drop)
}

/// `fs.write.irrev`: deletes at once, and purges the key's undo history.
pub fn erase(collection: &str, key: &str) -> Result<(), Error> {
    abi::store_erase(collection.as_bytes(), key.as_bytes()).map(drop)
}

/// `fs.write.irrev`: overwrites below the cell's label, once an approver declassifies the value.
pub fn release(collection: &str, key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
    abi::store_release(collection.as_bytes(), key.as_bytes(), value.as_ref()).map(drop)
}

/// `mutate.schema`: creates a member of a family that the project declares, such as `case-*`.
pub fn create_collection(collection: &str) -> Result<(), Error> {
    abi::collection_create(collection.as_bytes()).map(drop)
}

/// `mutate.schema`: drops such a member.
pub fn drop_collection(collection: &str) -> Result<(), Error> {
    abi::collection_drop(collection.as_bytes()).map(drop)
}

/// The answer to one scan, and how far it has been read.
#[derive(Default)]
struct Page {
    bytes: Vec<u8>,
    offset: usize,
}

impl Page {
    fn field(&mut self) -> Option<&[u8]> {
        let (length, rest) = self.bytes.get(self.offset..)?.split_first_chunk()?;
        let field = rest.get(..u32::from_le_bytes(*length) as usize)?;
        self.offset += length.len() + field.len();
        Some(field)
    }
}
