//! Encoded data raises no alarm, and hides no key that stands beside it.

use anchorite_screen::{Action, REDACTED};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine as _};
use proptest::prelude::*;

use crate::leaks::{found, samples};
use crate::{GITHUB, all, own, redacted, rules, seeded};

/// So many characters of random base64, of the URL-safe kind or the standard one.
pub(crate) fn noise(seed: u64, length: usize, url_safe: bool) -> String {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    let engine = if url_safe { BASE64_URL_SAFE } else { BASE64_STANDARD };
    engine.encode(bytes)[..length].into()
}

fn wrapped(data: &str, width: usize, gap: &str) -> String {
    let lines = data.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap());
    Vec::from_iter(lines).join(gap)
}

/// What chance could spell, and whether in URL-safe base64.
fn chance() -> impl Strategy<Value = (&'static str, bool)> {
    prop::sample::select(
        &[
            ("-sk-Zq3xT8vLm2Rk9WbN4cYh", true),
            ("_ghp_Zq3xT8vLm2Rk9WbN4cYh", true),
            ("-AIzaZq3xT8vLm2Rk9WbN4cYh7JdF1sGp6AeU0iO", true),
            ("_hf_Zq3xT8vLm2Rk9WbN4cYh7JdF1sGp6AeU0i", true),
            ("-xoxb-1Zq3xT8vLm2Rk9WbN4", true),
            ("_123-45-6789_", true),
            ("-SI-G-", true),
            ("/AIzaZq3xT8vLm2Rk9WbN4cYh7JdF1sGp6AeU0iO", false),
            ("+NO9386011117947/", false),
            ("/4111111111111111+", false),
            ("+ORCON/", false),
        ][..],
    )
}

#[test]
fn random_data_has_no_findings_though_it_spells_a_prefix() {
    let seeds = (0..).filter(|&seed| noise(seed, 1 << 16, true).contains("-sk-"));
    for seed in seeds.take(3) {
        for url_safe in [true, false] {
            assert_eq!(found(&noise(seed, 1 << 16, url_safe)), [""; 0], "{seed}");
        }
    }
}

#[test]
fn dumps_and_tables_of_digits_are_not_cards_or_accounts() {
    for text in [
        "00000010: 89ab 4111 1111 1111 1111 0d0a 1a0a 0000  ........",
        "2041 7730 1002 9184 4111 1111 1111 1111 5120 6613 0072 3391",
        "41111111-1111-1111-a716-446655440000 550e8400-e29b-41dc-4111-111111111111",
        "BE29 0A1B 2C3D 4E5F",
        &"4111111111111111".repeat(40),
    ] {
        assert_eq!(found(text), [""; 0], "{text}");
    }
    let cards = ["4111 1111 1111 1111", "5555 5555 5555 4444", "4012 8888 8888 1881"].join(" ");
    assert_eq!(redacted(&all(Action::Redact), &cards), [REDACTED; 3].join(" "));
    assert_eq!(found("4111 1111 1111 1111 1227 0123"), ["card-number"]);
}

#[test]
fn a_key_is_found_in_a_long_path_name_or_form() {
    let aws = ["AKIA", "QWERTY2345ZXCVBN"].concat();
    let hash = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08".repeat(2);
    let id = noise(1, 44, true).replace(['-', '_'], "a");
    for key in [GITHUB, &aws, "4111111111111111"] {
        for text in [
            format!("https://a.example/{}{key}/more", "Projects/2027/reports/".repeat(30)),
            format!("https://a.example/v2/blobs/{hash}/{key}"),
            format!("https://a.example/sheets/d/{id}/{key}"),
            format!("{}{key}_old", "backup-of-the_PRODUCTION_".repeat(30)),
            format!("q={0}{key}+{0}", "Please+use+THIS+one+".repeat(40)),
        ] {
            assert_eq!(
                redacted(&all(Action::Redact), &text).matches(REDACTED).count(),
                1,
                "{text}"
            );
        }
    }
}

#[test]
fn each_key_of_a_list_is_redacted_though_its_lines_are_as_wide_as_base64() {
    for width in [64, 76] {
        let key = |seed| format!("sk-{}", noise(seed, width - 3, true).replace(['-', '_'], "a"));
        let list = [1, 2, 3].map(key).join("\n");
        assert_eq!(redacted(&all(Action::Redact), &list), [REDACTED; 3].join("\n"));
    }
}

#[test]
fn a_projects_short_pattern_passes_over_data_and_a_long_one_can_aim_at_it() {
    let hex = format!("{}123456789{}", "ab12".repeat(40), "cd34".repeat(40));
    let findings =
        |pattern, text: &str| rules(own(pattern, Action::Block).outbound(text.as_bytes()).findings);
    assert_eq!(findings(r"\d{9}", &hex), [""; 0]);
    assert_eq!(findings(r"\d{9}", &format!("{hex} 123456789")), ["own"]);
    assert_eq!(findings("[0-9a-f]{200,}", &hex), ["own"]);
}

#[test]
fn padded_data_may_spell_the_prefix_of_a_key_that_has_padding() {
    for prefix in ["_fm2_", "-glc_", "_vcp_", "-figd_", "-xoxd-", "-whsec_"] {
        let spelt = format!("{prefix}Zq3xT8vLm2Rk9WbN4cYh{}", noise(2, 900, true));
        for padding in ["=", "==", r"\u003d", "%3D%3D"] {
            let text = format!(r#""gAAAAAB{}{spelt}{padding}""#, noise(1, 900, true));
            assert_eq!(found(&text), [""; 0], "{prefix} {padding}");
        }
        assert_ne!(found(&format!("{}=", &spelt[..80])), [""; 0], "{prefix}");
    }
}

#[test]
fn what_chance_cannot_spell_is_found_at_the_end_of_a_path_or_name_of_ids() {
    let id = |seed| noise(seed, 44, true).replace(['-', '_'], "a");
    let aws = ["AKIA", "QWERTY2345ZXCVBN"].concat();
    let anthropic = format!("sk-ant-api03-{}", noise(4, 95, true));
    for (gap, secret, ending) in [
        ("/", &*aws, "/usage"),
        ("/", "4111111111111111", ""),
        ("+", "4111111111111111", "+thanks"),
        ("_", "123-45-6789", ".pdf"),
        ("-", &anthropic, ""),
    ] {
        let text = format!("/v1/{}{gap}{secret}{ending}", [1, 2, 3].map(id).join(gap));
        assert_eq!(redacted(&all(Action::Redact), &text), text.replace(secret, REDACTED));
    }
}

#[test]
fn records_of_digits_are_not_hex() {
    let screen = own(r"9900\d{6}", Action::Redact);
    for width in [64, 76, 200] {
        let record = |id: u32| format!("{id:0<width$}9900123456", width = width - 10);
        let records = [101, 202].map(record).join("\n");
        assert_eq!(redacted(&screen, &records), records.replace("9900123456", REDACTED));
    }
}

#[test]
fn a_card_is_found_with_few_dashes_or_named_in_a_row_of_groups() {
    for text in [
        "41111111-11111111",
        "4111-1111 1111 1111",
        "3782-82246310005",
        "cards: 4111 1111 1111 1111 1227 5555 5555 5555 4444 0128",
    ] {
        assert_eq!(found(text), ["card-number"], "{text}");
    }
}

#[test]
fn hostile_text_that_wears_out_the_judging_has_its_matches_counted() {
    let data = format!("{}-SI-G-{}", noise(1, 300, true), noise(2, 300, true));
    let count = |repeats| {
        let text = format!("{} {data}", "SI-G-".repeat(repeats));
        all(Action::Log).outbound(text.as_bytes()).findings[0].count
    };
    assert_eq!((count(100), count(17_000)), (100, 17_001));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_chance_spells_inside_base64_is_passed_over(
        (spelt, url_safe) in chance(),
        seed: u64,
        before in 100..2000_usize,
        after in 30..2000_usize,
        wrapping in prop::sample::select(&[None, Some((64, "\n")), Some((76, "\\r\\n"))][..]),
    ) {
        prop_assert_ne!(found(spelt), [""; 0]);
        let data = [&noise(seed, before, url_safe), spelt, &noise(!seed, after + 128, url_safe)].concat();
        let data = wrapping.map_or(data.clone(), |(width, gap)| wrapped(&data, width, gap));
        let text = format!(r#"{{"any":"{}"}}"#, data.replace('/', "\\/"));
        prop_assert_eq!(found(&text), [""; 0], "{}", text);
    }

    #[test]
    fn long_data_may_begin_like_a_key(
        (prefix, length) in prop::sample::select(&[("sk-", 600), ("AIza", 600), ("hf_", 600), ("Ab3_ghp_", 260), ("x-sk-", 260)][..]),
        seed: u64,
    ) {
        prop_assert_eq!(found(&format!("\"{prefix}{}\"", noise(seed, length, true))), [""; 0]);
    }

    #[test]
    fn whatever_stands_between_data_is_redacted_and_the_data_is_kept(
        (_, label, sample) in prop::sample::select(samples()),
        gap in prop::sample::select(&[" ", "\n", "\\n", "\",\"", "&", "%20", ";"][..]),
        (seed, url_safe) in any::<(u64, bool)>(),
        width in prop::sample::select(&[64, 4096][..]),
    ) {
        let data = wrapped(&noise(seed, 640, url_safe), width, "\n");
        let text = redacted(&all(Action::Redact), &format!("{data}{gap}{label}{sample};{data}"));
        prop_assert!(text.starts_with(&data) && text.ends_with(&format!("{REDACTED};{data}")), "{}", text);
    }

    #[test]
    fn a_key_of_any_length_is_redacted_whole(
        (prefix, least) in prop::sample::select(
            &[("AIza", 35), ("AQ.", 50), ("sk-proj-", 100), ("sk-ant-api03-", 95), ("glpat-", 27), ("ya29.", 128), ("xai-", 80), ("hvs.", 90)][..]
        ),
        more in 0..300_usize,
        seed: u64,
    ) {
        let text = format!("KEY={prefix}{}. Next", noise(seed, least + more, true));
        prop_assert_eq!(redacted(&all(Action::Redact), &text), "KEY=[REDACTED]. Next");
    }
}
