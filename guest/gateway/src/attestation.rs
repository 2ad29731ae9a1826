//! `GET /attestation?nonce=HEX[&key=ID]`: shows a client who is at the other end of its connection.

use anchorite_mcp::Fault;
use anchorite_wire::attestation::{Attestation, Binding, Role};
use anchorite_wire::fixed::{Hex, Id};

use crate::Gateway;
use crate::body::Chunk;
use crate::connections::Connection;
use crate::routes::{JSON, Response, reply};

pub fn get(
    gateway: &Gateway,
    connection: &Connection,
    query: Option<&str>,
) -> Result<Response, Fault> {
    let virtual_key: Option<Id> = parameter(query, "key")?;
    let binding = Binding {
        role: Role::Server,
        nonce: parameter(query, "nonce")?
            .ok_or_else(|| Fault::http(400, "add ?nonce= and 64 random hexadecimal digits"))?,
        exporter: connection.exporter.get(),
        tls_key: gateway.acceptor.tls_key(),
        audit_key: gateway.audit_key.public(),
        instance: gateway.boot.statement.instance.clone(),
        cell: virtual_key.and_then(|key| Some(gateway.dispatcher.gate().cell_of(key)?.0)),
        virtual_key,
        head: gateway.dispatcher.journal.head(),
    };
    let binding = gateway.audit_key.sign(binding);
    let attestation = Attestation {
        kind: gateway.tee,
        evidence: Vec::new(),
        binding,
        boot: gateway.boot.clone(),
    };
    let json =
        serde_json::to_vec(&attestation).map_err(|error| Fault::http(500, error.to_string()))?;
    Ok(reply(200, JSON, vec![Chunk::new(json, None)]))
}

fn parameter<const N: usize>(query: Option<&str>, name: &str) -> Result<Option<Hex<N>>, Fault> {
    let value = query
        .unwrap_or_default()
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value
        .map(str::parse)
        .transpose()
        .map_err(|error| Fault::http(400, format!("bad {name}: {error}")))
}
