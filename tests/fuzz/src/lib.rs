//! A fuzz target for each parser, with its seeds and the properties that it must keep.
//!
//! A target takes any bytes, and panics if a property fails. `tests/mutations.rs` runs each for a moment,
//! and `cargo xtask fuzz` runs them under libFuzzer.

mod audit;
mod compose;
mod evidence;
mod images;
mod input;
mod mcp;
mod metering;
mod network;
mod projects;
mod qr;
mod replies;
mod schema;
mod screen;
mod wasm;
mod wire;

use std::collections::BTreeSet;

/// Names a folder in which the keys behind the seeds are kept, so that a finding can be replayed.
pub const KEYS_VARIABLE: &str = "ANCHORITE_FUZZ_KEYS";

pub struct Target {
    pub name: &'static str,
    /// Its share of a run, which is larger where those who are not trusted write the input.
    pub share: u32,
    /// Gives `Some` if the parser took the input, and so every property was checked.
    pub run: fn(&[u8]) -> Option<()>,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Pieces of its syntax, between spaces.
    syntax: &'static str,
}

pub fn targets() -> impl Iterator<Item = &'static Target> {
    let areas = [
        mcp::TARGETS,
        schema::TARGETS,
        wasm::TARGETS,
        metering::TARGETS,
        compose::TARGETS,
        screen::TARGETS,
        replies::TARGETS,
        wire::TARGETS,
        audit::TARGETS,
        qr::TARGETS,
        evidence::TARGETS,
        images::TARGETS,
        projects::TARGETS,
        network::TARGETS,
    ];
    areas.into_iter().flatten()
}

impl Target {
    /// What a mutator should insert: the pieces of its syntax, and the words in its seeds.
    pub fn dictionary(&self, seeds: &[Vec<u8>]) -> BTreeSet<Vec<u8>> {
        let words = seeds.iter().flat_map(|seed| seed.split(|byte| !byte.is_ascii_alphabetic()));
        let words = words.filter(|word| (4..24).contains(&word.len())).take(200);
        let syntax = self.syntax.split(' ').filter(|piece| !piece.is_empty()).map(str::as_bytes);
        syntax.chain(words).map(Vec::from).collect()
    }
}
