//! Runs every target on its seeds and past findings, and on mutations of them that a fixed seed chooses.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use anchorite_fuzz::{Target, targets};
use fastrand::Rng;

#[test]
fn every_target_keeps_its_properties() {
    let failures = Vec::from_iter(targets().filter_map(|target| {
        let failure =
            catch_unwind(|| exercise(target)).unwrap_or(Err("its seeds cannot be made".into()));
        failure.err().map(|failure| format!("{}: {failure}", target.name))
    }));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn exercise(target: &Target) -> Result<(), String> {
    let is_taken = |input: &[u8]| {
        let outcome = catch_unwind(|| (target.run)(input));
        outcome
            .map(|it| it.is_some())
            .map_err(|_| format!("it fails on b\"{}\"", input.escape_ascii()))
    };
    let seeds = (target.seeds)();
    let taken = seeds.iter().map(|seed| is_taken(seed)).collect::<Result<Vec<_>, _>>()?;
    // Seeds that the parser no longer takes would leave the properties unchecked.
    if !taken.contains(&true) {
        return Err("it takes none of its seeds".into());
    }
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(target.name);
    for finding in fs::read_dir(findings).into_iter().flatten() {
        is_taken(&fs::read(finding.unwrap().path()).unwrap())?;
    }
    let (words, mut rng) = (Vec::from_iter(target.dictionary(&seeds)), Rng::with_seed(1));
    let rounds = if std::env::var_os("ANCHORITE_FULL").is_some() { 2000 } else { 40 };
    for _ in 0..rounds * target.share {
        let mut input = rng.choice(&seeds).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, &words, &mut rng));
        is_taken(&input)?;
    }
    Ok(())
}

fn mutate(input: &mut Vec<u8>, words: &[Vec<u8>], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let mut end = input.len().min(start + rng.usize(..9));
    let piece = &input[start..end];
    let instead = match rng.u8(..16) {
        0 => {
            end = input.len();
            Vec::new()
        }
        1..3 => Vec::new(),
        3..5 => piece.repeat(2),
        5..7 => vec![rng.choice([0, 0x7F, 0x80, 0xFF]).unwrap(); piece.len()],
        7..11 => [rng.choice(words).map_or(&[][..], |word| word), piece].concat(),
        _ => {
            end = input.len().min(start + 1);
            input[start..end].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect()
        }
    };
    input.splice(start..end, instead);
}
