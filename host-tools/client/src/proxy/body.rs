//! Reads the body of a request to the proxy.

use anchorite_mcp::Fault;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Limited};
use hyper::body::Incoming;

/// All of `body`, which may have `limit` bytes.
pub async fn read_body(mut body: Incoming, limit: usize) -> Result<Bytes, Fault> {
    if let Ok(whole) = Limited::new(&mut body, limit).collect().await {
        return Ok(whole.to_bytes());
    }
    // Most clients read no answer until they have sent everything, and would report only a broken pipe.
    while let Some(Ok(_)) = body.frame().await {}
    Err(Fault::over(limit))
}
