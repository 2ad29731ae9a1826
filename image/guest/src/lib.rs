//! The compiled guest binary, for host tools to embed.
