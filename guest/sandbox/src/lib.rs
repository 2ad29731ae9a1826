//! Runs one wasm tool under fuel and memory limits.
