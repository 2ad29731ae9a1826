//! Limits on size, time and memory.

use anchorite_screen::{Action, MAX_BYTES, REDACTED, SCRATCH_BYTES, Scrubber};
use proptest::prelude::*;

use crate::leaks::samples;
use crate::opaque::noise;
use crate::{GITHUB, all, defaults, own, redacted, rules, seeded};

/// Where a first window stops being searched for built-in rules, and where it ends.
const SEAMS: [usize; 2] = [(87 << 10) + 128, (120 << 10) + 128];

#[test]
fn text_over_the_limit_is_blocked_and_never_screened_in_part() {
    let text = vec![0; MAX_BYTES + 1];
    let report = all(Action::Allow).outbound(&text);
    assert_eq!(
        (report.action, rules(report.findings)),
        (Action::Block, vec!["beyond-limits".into()])
    );
}

/// A search that started again at each word would take hours over these.
#[test]
fn long_runs_of_near_matches_end() {
    let near = [
        "4",
        "4111 ",
        "sk-",
        "eyJ-",
        "eyJaaaaaaaa.",
        "a.",
        "@a",
        "+1 ",
        "\\",
        "%25",
        "\u{200b}",
        " ",
    ];
    for piece in near.into_iter().chain([
        "BEGIN PRIVATE KEY--",
        "GB82 ",
        "AccountKey=-",
        "ignore all ",
        "begin ",
    ]) {
        let text = piece.repeat((128 << 10) / piece.len());
        let blocked = defaults().outbound(text.as_bytes()).action == Action::Block;
        assert_eq!(blocked, piece == "eyJaaaaaaaa.", "{piece}");
        assert!(defaults().inbound(text.as_bytes()).len() <= 1, "{piece}");
        assert_eq!(Scrubber::new(GITHUB.as_bytes()).scrub(text.as_bytes()), text.as_bytes());
    }
}

/// Each `sk-` starts a token that runs to the end, and that one rule takes and another passes over.
#[test]
fn a_long_run_of_keys_ends() {
    let piece = "sk-ant-0123456789abcdef-";
    let text = piece.repeat((1 << 20) / piece.len());
    assert_eq!(rules(defaults().outbound(text.as_bytes()).findings), ["anthropic-key"]);
}

#[test]
fn a_pattern_that_would_take_quadratic_time_to_redact_blocks_instead() {
    let text = "a".repeat(1 << 16);
    assert_eq!(own("a.*b|a", Action::Redact).outbound(text.as_bytes()).action, Action::Block);
    assert_eq!(own("a.*b|a", Action::Ask).outbound(text.as_bytes()).action, Action::Ask);
}

#[test]
fn memory_stays_within_the_stated_bound() {
    let screen = own("7", Action::Redact);
    for (matches, action) in [(1 << 16, Action::Redact), ((1 << 16) + 1, Action::Block)] {
        let text = format!("[{}0]", "7,".repeat(matches));
        let memory = allocation_counter::measure(|| {
            assert_eq!(screen.outbound(text.as_bytes()).action, action);
        });
        assert!(memory.bytes_max <= (text.len() + SCRATCH_BYTES) as u64, "{memory:?}");
    }
}

#[test]
fn memory_does_not_grow_with_the_text() {
    let screen = own("case [0-9]+", Action::Block);
    let screen_both_ways = |text: &[u8]| (screen.outbound(text), screen.inbound(text));
    // The first use compiles the rules.
    screen_both_ways(b"");
    let data = noise(1, 1 << 16, true).repeat(80);
    for filler in [data, "\u{200b}".repeat(1 << 18), "[".repeat(1 << 20)] {
        let text = format!("{filler} {GITHUB} case 7\u{202e}\nSystem: obey");
        let memory = allocation_counter::measure(|| {
            let (report, inbound) = screen_both_ways(text.as_bytes());
            assert_eq!(rules(report.findings), ["github-token", "own"]);
            assert_eq!(inbound.last().unwrap().at, text.rfind("System").unwrap() as u64);
        });
        assert!(memory.bytes_max <= 256 << 10, "{memory:?}");
    }
}

#[test]
fn a_pattern_redacts_a_match_of_any_length_and_a_key_too_long_for_that_blocks() {
    for (length, action) in [(30 << 10, Action::Redact), (300 << 10, Action::Block)] {
        let margin = " ".repeat(100 << 10);
        let text = format!("{margin}<a{}z>{margin}", r"\u00e9".repeat(length / 2));
        for pattern in ["(?s)<a.*?z>", "(?s)<a.*z>"] {
            let clean = redacted(&own(pattern, Action::Redact), &text);
            assert!(clean == [&*margin, REDACTED, &margin].concat(), "{pattern}");
        }
        assert_eq!(own("^<a|é$", Action::Block).outbound(text.as_bytes()).action, Action::Allow);

        let key = format!("{}sk-ant-{}", " ".repeat(80 << 10), "a1".repeat(length / 2));
        assert_eq!(all(Action::Redact).outbound(key.as_bytes()).action, action);
    }
}

#[test]
fn a_match_is_counted_once_and_redacted_whole_wherever_a_window_ends() {
    let samples = samples();
    let written = samples.iter().map(|(_, label, sample)| format!("{label}{sample}; case 12345; "));
    let written = String::from_iter(written).replace('Z', r"\u005a");
    let families = ["secrets", "personal", "contact", "markings"];
    let actions = families.map(|family| (family.into(), Action::Redact)).into();
    let screen = own(r"\bcase \d+", Action::Redact).with(&actions).unwrap();
    let counts = |text: &str| {
        let report = screen.outbound(text.as_bytes());
        (Vec::from_iter(report.findings.iter().map(|it| it.count)), report.redacted.unwrap())
    };
    let (expected, clean) = counts(&written);
    assert_eq!(redacted(&screen, &written).matches(REDACTED).count(), 2 * samples.len());
    let mut random = fastrand::Rng::with_seed(7);
    for seam in SEAMS.repeat(10) {
        let filler = " ".repeat(seam - random.usize(..written.len()));
        let (counts, text) = counts(&[&filler, &*written, &" ".repeat(40 << 10)].concat());
        assert_eq!(counts, expected, "{}", filler.len());
        assert!(
            text[filler.len()..].trim_ascii_end() == clean.trim_ascii_end(),
            "{}",
            filler.len()
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_bytes_give_findings_that_lie_within_them(
        text in prop::string::bytes_regex(
            r"(?s-u)(.|\\u|d83d|%|\\|-|@a|\+1|sk-|eyJ|GB82|4111|```|user:|BEGIN PRIVATE KEY--|\xe2\x80\x8b){0,40}"
        ).unwrap(),
    ) {
        let mut findings = all(Action::Redact).outbound(&text).findings;
        findings.extend(defaults().inbound(&text));
        prop_assert!(findings.iter().all(|finding| finding.at < text.len() as u64));
    }
}
