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
