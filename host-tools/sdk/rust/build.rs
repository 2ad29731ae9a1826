//! Sets the size of the tool's stack.

fn main() {
    // Each call starts by clearing it. A tool that overflows it traps with an access out of bounds.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg=-zstack-size={}", 128 * 1024);
    }
    println!("cargo::rerun-if-changed=build.rs");
}
