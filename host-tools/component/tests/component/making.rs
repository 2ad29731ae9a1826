//! Makes components for tests, as toolchains do.

use std::process::Command;

use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::{Resolve, WorldId};

/// The one world of the last package.
pub fn world(packages: &[&str]) -> (Resolve, WorldId) {
    let mut resolve = Resolve::new();
    let added =
        Vec::from_iter(packages.iter().map(|it| resolve.push_source("test.wit", it).unwrap()));
    let world = resolve.select_world(&added[added.len() - 1..], None).unwrap();
    (resolve, world)
}

pub fn component(packages: &[&str], mut module: Vec<u8>) -> Vec<u8> {
    let (resolve, world) = world(packages);
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false).unwrap();
    ComponentEncoder::default().module(&module).unwrap().encode().unwrap()
}

/// A component that uses wasi:http, clocks, randomness and standard output; see its source.
pub fn visitor() -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("visitor.c"), include_str!("visitor.c")).unwrap();
    let mut clang = Command::new("clang");
    clang.args(["--target=wasm32-wasi", "-O1", "-nostartfiles", "-Wl,--no-entry", "visitor.c"]);
    assert!(clang.args(["-o", "visitor.wasm"]).current_dir(&scratch).status().unwrap().success());
    let module = std::fs::read(scratch.path().join("visitor.wasm")).unwrap();
    component(&[include_str!("visitor.wit")], module)
}
