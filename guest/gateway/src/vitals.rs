//! `GET /vitals`: the free heap and the places for connections, for a principal of a test boot.
//!
//! The heap rises and falls with what every cell does, so on hardware nobody is told.

use anchorite_mcp::Fault;
use anchorite_wire::policy::Tee;
use hyper::HeaderMap;

use crate::body::Chunk;
use crate::connections::{self, Connection};
use crate::routes::{JSON, Response, reply};
use crate::{Gateway, owner};

pub fn get(
    gateway: &Gateway,
    connection: &Connection,
    headers: &HeaderMap,
) -> Result<Response, Fault> {
    if gateway.tee != Tee::None {
        return Err(Fault::http(404, "only a test boot tells its vitals"));
    }
    owner::principal(gateway, connection, headers)?;
    let (free, places) = (gateway.machine.free_memory(), connections::places(gateway));
    let vitals = format!(r#"{{"free_bytes":{free},"connections":{places}}}"#);
    Ok(reply(200, JSON, vec![Chunk::new(vitals, None)]))
}
