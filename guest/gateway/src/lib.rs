//! What the VM serves: MCP, attestation and the owner's requests.
