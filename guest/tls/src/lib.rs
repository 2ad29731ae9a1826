//! TLS 1.3 between peers that prove who they are after the handshake.
