//! Seeded property tests over generated schemes, whose few names collide in every way they can.

use anchorite_labels::{
    About, GroupSpec, Integrity, Label, LevelSpec, PRESETS, Scheme, SchemeSpec,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};

const LEVELS: [&str; 8] = ["L", "M", "TOP É", "X", "L//X", "M//X/Y", "L//REL TO P", "N/A"];
const MARKINGS: [&str; 5] = ["X", "Y", "G", "Z Z", "P"];
const AUDIENCES: [&str; 4] = ["P", "Q", "R", "G"];

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn some(names: &[&str], least: usize, most: usize) -> impl Strategy<Value = Vec<String>> + use<> {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    subsequence(names, least..=most).prop_shuffle()
}

fn schemes() -> impl Strategy<Value = Scheme> {
    let parts =
        (some(&LEVELS, 1, 4), 1..3usize, some(&MARKINGS, 0, 4), some(&AUDIENCES, 0, 4), 0..4usize);
    parts.prop_filter_map(
        "invalid",
        |(levels, names_each, mut compartments, audiences, members)| {
            let level = |names: &[String]| LevelSpec {
                name: names[0].clone(),
                aliases: names[1..].to_vec(),
            };
            let group = audiences
                .get(..members)
                .map(|m| GroupSpec { name: "G".into(), members: m.to_vec() });
            let spec = SchemeSpec {
                id: "generated".into(),
                levels: levels.chunks(names_each).map(level).collect(),
                restrictions: compartments.split_off(compartments.len() / 2),
                compartments,
                groups: group.into_iter().collect(),
                audiences,
            };
            Scheme::new(&spec).ok()
        },
    )
}

/// The labels of every banner with one marking. All others are joins of these.
fn atoms(scheme: &Scheme) -> Vec<Label> {
    let spec = scheme.spec();
    let all_but = |out| {
        let rest: Vec<_> =
            spec.audiences.iter().filter(|name| Some(*name) != out).cloned().collect();
        format!("REL TO {}", if rest.is_empty() { "NOBODY".into() } else { rest.join(",") })
    };
    let audiences = spec.audiences.iter().map(Some).chain([None]).map(all_but);
    let markings = spec.compartments.iter().chain(&spec.restrictions).cloned().chain(audiences);
    let subjects = ["SUBJECT customer:a", "SUBJECT customer:b", "SUBJECT patient:a"];
    let markings = markings.chain(subjects.map(String::from));
    let marked = markings.map(|marking| format!("{}//{marking}", spec.levels[0].name));
    let banners = spec.levels.iter().map(|level| level.name.clone()).chain(marked);
    banners.map(|banner| scheme.parse(&banner).unwrap()).collect()
}

fn labels() -> impl Strategy<Value = (Scheme, [Label; 3])> {
    let preset = |name| Scheme::new(&SchemeSpec::preset(name).unwrap()).unwrap();
    prop_oneof![3 => schemes(), 1 => select(&PRESETS[..]).prop_map(preset)].prop_flat_map(
        |scheme| {
            let join = |atoms: Vec<Label>| atoms.into_iter().fold(Label::BOTTOM, Label::join);
            let label = vec(select(atoms(&scheme)), 0..6).prop_map(join);
            (Just(scheme), prop::array::uniform3(label))
        },
    )
}

#[test]
fn labels_form_a_lattice() {
    proptest!(seeded(1000), |((scheme, [a, b, c]) in labels())| {
        prop_assert_eq!(a.join(a), a);
        prop_assert_eq!(a.join(b), b.join(a));
        prop_assert_eq!(a.join(b).join(c), a.join(b.join(c)));
        prop_assert_eq!(a.dominates(b) && b.dominates(a), a == b);
        prop_assert_eq!(c.dominates(a) && c.dominates(b), c.dominates(a.join(b)));
        prop_assert!(a.join(b).join(c).dominates(a));
        prop_assert!(scheme.top().dominates(a) && a.dominates(Label::BOTTOM));
    });
}

#[test]
fn subjects_are_apart_and_integrity_only_falls() {
    proptest!(seeded(1000), |((scheme, [a, b, _]) in labels())| {
        if let (Some(one), Some(other)) = (a.subject(), b.subject()) {
            prop_assert_eq!(a.join(b).about() == About::All, one != other);
        }
        let bare = a.with(About::Nobody);
        prop_assert_eq!(bare.dominates(a), a.about() == About::Nobody);
        let about = |id| scheme.parse(&format!("{}//SUBJECT customer:{id}", scheme.banner(bare))).unwrap();
        prop_assert!(!about("Ann").dominates(about("ann")) && !about("7").dominates(about("70")));
    });
    let both = [Integrity::Trusted, Integrity::Untrusted];
    for (a, b) in both.into_iter().flat_map(|a| both.map(|b| (a, b))) {
        assert_eq!(a.join(b) == Integrity::Trusted, [a, b] == [Integrity::Trusted; 2]);
    }
}

#[test]
fn every_label_survives_printing_and_parsing() {
    proptest!(seeded(1000), |((scheme, labels) in labels())| {
        for label in labels.into_iter().chain([scheme.top(), Label::BOTTOM]) {
            let banner = scheme.banner(label);
            prop_assert_eq!(scheme.parse(&banner), Ok(label));
            prop_assert_eq!(scheme.parse(&banner.to_lowercase().replace('/', " / ")), Ok(label));
        }
    });
}

#[test]
fn a_change_that_is_called_safe_orders_no_new_pair() {
    let markings = MARKINGS.map(|name| format!("//{name}"));
    let audiences =
        ["P", "Q", "G", "P,Q", "Q,R", "P,Q,R", "NOBODY"].map(|list| format!("//REL TO {list}"));
    let endings: Vec<_> =
        markings.into_iter().chain(audiences).chain(["".into(), "//X/Y".into()]).collect();
    let banners: Vec<_> =
        LEVELS.iter().flat_map(|l| endings.iter().map(move |e| format!("{l}{e}"))).collect();
    let safe = (schemes(), schemes()).prop_filter("lowers", |(old, new)| new.lowers(old).is_none());
    proptest!(seeded(600), |((old, new) in safe)| {
        let both = |banner| Some((banner, old.parse(banner).ok()?, new.parse(banner).ok()?));
        let stored: Vec<_> = banners.iter().map(String::as_str).filter_map(both).collect();
        for (a, a_was, a_is) in &stored {
            for (b, b_was, b_is) in &stored {
                prop_assert!(a_was.dominates(*b_was) || !a_is.dominates(*b_is), "{} over {}", a, b);
            }
        }
    });
}
