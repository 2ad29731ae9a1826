//! Stores what can be erased under keys that can be destroyed, since storage itself may be write-once.

mod keyring;
mod keys;
mod sealed;

pub use self::keyring::{KEYRING, Keyring, KeyringFile};
pub use self::keys::{ErasableKeys, KeyName};
pub use self::sealed::SealedAnnex;
