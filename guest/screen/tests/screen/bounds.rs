//! Limits on size, time and memory.

use anchorite_screen::{Action, MAX_BYTES, SCRATCH_BYTES, Scrubber};
use proptest::prelude::*;

use crate::{GITHUB, all, defaults, own, rules, seeded};

#[test]
fn text_over_the_limit_is_blocked_and_never_screened_in_part() {
    let mut text = vec![b' '; MAX_BYTES - GITHUB.len()];
    text.extend(GITHUB.bytes());
    assert_eq!(rules(defaults().outbound(&text).findings), ["github-token"]);
    text.push(b' ');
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
    for piece in
        near.into_iter().chain(["BEGIN PRIVATE KEY--", "GB82 ", "AccountKey=-", "ignore all "])
    {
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
    let text = piece.repeat((4 << 20) / piece.len());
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
        assert!(memory.bytes_max <= (2 * text.len() + SCRATCH_BYTES) as u64, "{memory:?}");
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
