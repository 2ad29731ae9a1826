//! Every target under libFuzzer, in one program. `cargo xtask fuzz` builds and runs it.
//!
//! `ANCHORITE_FUZZ` names a target's folder, whose last part is the target's name. The seeds are written
//! to its `corpus`, and the dictionary beside that. Without it, each target is listed with its share.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use anchorite_fuzz::{Target, targets};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Some(folder) = std::env::var_os("ANCHORITE_FUZZ").map(PathBuf::from) else {
        targets().for_each(|target| println!("{} {}", target.name, target.share));
        std::process::exit(0)
    };
    let target = targets().find(|target| folder.ends_with(target.name)).expect("no such target");
    let seeds = (target.seeds)();
    fs::create_dir_all(folder.join("corpus")).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(format!("corpus/seed-{number}")), seed).unwrap();
    }
    let line = |word: Vec<u8>| {
        format!("\"{}\"\n", String::from_iter(word.iter().map(|byte| format!("\\x{byte:02x}"))))
    };
    let words = String::from_iter(target.dictionary(&seeds).into_iter().map(line));
    // libFuzzer refuses an empty dictionary. This is the largest number in postcard.
    fs::write(folder.join("dictionary"), words + &line(anchorite_wire::encode(&u64::MAX))).unwrap();
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    (TARGET.run)(input);
});
