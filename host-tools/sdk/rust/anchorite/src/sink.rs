//! Destinations that take posts and payments.

use crate::{Error, abi};

/// `publish`: posts `body`, and returns the reply's body. A status other than 2xx is a failure.
pub fn publish(destination: &str, body: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
    abi::sink_publish(destination.as_bytes(), body.as_ref())
}

/// `pay`: pays from the cell's budget, and returns the reply's body. `amount` must be above zero.
pub fn pay(destination: &str, amount: i64, memo: &str) -> Result<Vec<u8>, Error> {
    abi::pay(destination.as_bytes(), amount, memo.as_bytes())
}
