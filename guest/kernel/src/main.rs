//! The one binary in the VM.

fn main() {}
