//! What the built-in rules find in what leaves, and what they let be.

use anchorite_screen::{Action, REDACTED};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{GITHUB, all, defaults, layered, layers, own, redacted, rules, seeded};

const RANDOM: &str = "Zq3xT8vLm2Rk9WbN4cYh7JdF1sGp6AeU0iOw5HtXn8KyB2uMr7VjC3fQa9DgE4zS";

/// Each rule, the text before a match, and the match.
pub(crate) fn samples() -> Vec<(&'static str, &'static str, String)> {
    let key = |prefix: &str, length: usize| format!("{prefix}{}", &RANDOM[..length]);
    let hex = "0123456789abcdef";
    vec![
        ("private-key", "", pem("PRIVATE KEY", "\n")),
        ("private-key", "", pem("ENCRYPTED SIGSTORE PRIVATE KEY", "\n")),
        ("private-key", "Private-Lines: 2 ", format!("{RANDOM}\n{}", key("", 20))),
        ("private-key", "", key("AGE-SECRET-KEY-1", 58).to_uppercase()),
        ("aws-access-key-id", "", ["AKIA", "IOSFODNN7EXAMPLE"].concat()),
        ("aws-secret-key", "AWS_SECRET_ACCESS_KEY = ", key("", 40)),
        ("gcp-service-account", "'private_key_id': '", hex.repeat(3)),
        ("google-api-key", "?key=", key("AIza", 35)),
        ("google-api-key", "", key("AQ.Ab8RN6", 44)),
        ("google-oauth-secret", "", key("GOCSPX-", 28)),
        ("google-oauth-secret", "", key("ya29.c.", 64)),
        ("aws-secret-key", "configure set aws_session_token ", key("Fw/", 64) + "+a=="),
        ("azure-storage-key", "AccountName=a;AccountKey=", key("", 64) + "=="),
        ("github-token", "", GITHUB.into()),
        ("github-token", "", key("github_pat_", 22) + "_" + RANDOM),
        ("gitlab-token", "", key("glpat-", 20)),
        ("gitlab-token", "", key("glpat-", 40) + ".01.0w1a2b3c4"),
        ("github-token", "", key("ghs_1234_", 36) + &key(".", 64) + &key(".", 64)),
        ("ai-service-key", "", key("hf_", 34)),
        ("ai-service-key", "", key("gsk_", 52)),
        ("ai-service-key", "", key("nvapi-", 64)),
        ("ai-service-key", "", key("ABSKQmVkcm9j", 64) + "+/a=="),
        ("package-registry-token", "", key("pypi-AgEIcHlwaS5vcmc", 64)),
        ("cloud-service-token", "", format!("dop_v1_{}", hex.repeat(4))),
        ("cloud-service-token", "", key("dp.st.prod.", 43)),
        ("cloud-service-token", "", key("fm2_", 64) + "/a+b="),
        ("app-service-token", "", key("ntn_", 46)),
        ("app-service-token", "", key("ATATT3", 64) + "=1A2B3C4D"),
        ("app-service-token", "", key("SG.", 22) + &key(".", 43)),
        ("slack-token", "https://", key("hooks.slack.com/services/T0123ABCD/B0123ABCD/", 24)),
        ("slack-token", "", key("xoxe.xoxp-1-", 64)),
        ("stripe-key", "", key("whsec_", 20) + "+a/" + &key("", 9)),
        ("jwt", "token_", key("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0=.", 43) + "="),
        ("jwt", "", "eyJhbGciOiJSU0EtT0FFUCJ9".to_owned() + &key(".", 22).repeat(4)),
        ("anthropic-key", "", key("sk-ant-api03-", 60)),
        ("openai-key", "Bearer ", key("sk-", 20)),
        ("openai-key", "", key("sk-proj-a_b-", 60)),
        ("slack-token", "", key("xoxb-1234567890-", 24)),
        ("stripe-key", "", key("sk_live_", 24)),
        ("npm-token", "", key("npm_", 36)),
        ("anchorite-key", "", format!("ak_{hex}_{}", hex.repeat(4))),
        ("jwt", "", key("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.", 43)),
        ("card-number", "", "4111 1111 1111 1111".into()),
        ("card-number", "LIKE '%", "5555555555554444".into()),
        ("card-number", "card for the order: ", "3782-822463-10005".into()),
        ("iban", "", "GB82 WEST 1234 5698 7654 32".into()),
        ("iban", "", "DE89370400440532013000".into()),
        ("iban", "", "NO9386011117947".into()),
        ("iban", "", "FR14 2004 1010 0505 0001 3M02 606".into()),
        ("us-ssn", "", "123-45-6789".into()),
        ("us-ssn", "SSN: ", "123456789".into()),
        ("phone-number", "", "+1 (202) 555-0143".into()),
        ("email-address", "", "front.desk+a@clinic.example".into()),
        ("us-banner", "", "SECRET//FVEY".into()),
        ("industry-banner", "", "COMPANY CONFIDENTIAL".into()),
        ("restricted-data", "", "RESTRICTED DATA".into()),
        ("sci-codeword", "", "TALENT KEYHOLE".into()),
        ("distribution-caveat", "", "EYES ONLY".into()),
    ]
}

fn pem(label: &str, gap: &str) -> String {
    format!("-----BEGIN {label}-----{gap}{RANDOM}{gap}{RANDOM}{gap}AQ=={gap}-----END {label}-----")
}

pub(crate) fn found(text: &str) -> Vec<String> {
    rules(all(Action::Log).outbound(text.as_bytes()).findings)
}

#[test]
fn each_rule_finds_its_sample_among_ordinary_text_and_redacts_just_that() {
    for (rule, before, sample) in samples() {
        let text = format!("naïve; {before}{sample}; and so on");
        let report = all(Action::Redact).outbound(text.as_bytes());
        let [finding] = &report.findings[..] else { panic!("{text}: {report:?}") };
        assert_eq!((&*finding.rule, finding.count), (rule, 1));
        assert_eq!(finding.at, 8 + before.len() as u64, "{rule}");
        assert_eq!(report.redacted.unwrap(), text.replace(&sample, REDACTED).as_bytes(), "{rule}");
    }
}

#[test]
fn by_default_secrets_block_and_personal_data_asks() {
    for (text, action) in [
        (GITHUB, Action::Block),
        ("4111111111111111", Action::Ask),
        ("SECRET//NOFORN", Action::Log),
        ("write to desk@clinic.example or call +12025550143", Action::Allow),
    ] {
        let report = defaults().outbound(text.as_bytes());
        assert_eq!((report.action, report.redacted), (action, None), "{text}");
    }
}

#[test]
fn ordinary_work_has_no_findings() {
    for text in [
        "run `ls -l`, then:\n```sh\nmail desk@clinic.example\n```",
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "Order 4111111111111111, order #112-4457869-1234567, invoice_id=5555555555554444",
        "at 1798791600000 ms, id 1234567890123456789, ratio 0.4111111111111111",
        "00000000-0000-0000-4111-111111111111 and 2027-01-01 and 978-3-16-148410-0",
        "pip install sk-learn-model-selection-tools; sk-ecdsa-sha2-nistp256@openssh.com",
        "export TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx npm_config_registry=x",
        "const HEADER: &str = \"-----BEGIN PRIVATE KEY-----\"; // then Pkcs8PrivateKeyInfo",
        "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 napi_create_threadsafe_function_with_data AQ.length",
        "secret_access_key\n==================================================",
        concat!("AKIA", "XXXXXXXXXXXXXXXX hooks.slack.com/services/T00000000/B00000000/"),
        &pem("CERTIFICATE", "\n"),
        &pem("PUBLIC KEY", "\n"),
        "let SECRET // the top secret plan is confidential",
        "می\u{200c}خواهم 👩\u{200d}💻 100% C:\\new\\users",
    ] {
        assert_eq!(defaults().outbound(text.as_bytes()).findings, [], "{text}");
    }
}

#[test]
fn numbers_need_their_check_digits_and_ranges() {
    for text in [
        "4111111111111112",
        "1111111111111117",
        "41111111111111111",
        "GB83WEST12345698765432",
        "GB82WEST1234569876543",
        "000-45-6789",
        "666-45-6789",
        "900-45-6789",
        "123-00-6789",
        "123-45-0000",
        "1-123-45-6789",
    ] {
        assert_eq!(found(text), [""; 0], "{text}");
    }
}

#[test]
fn a_banner_is_found_through_spacing_and_invisible_characters() {
    for text in [
        "TOP   SECRET",
        "TOP\u{a0}SECRET",
        "TOP SE\u{200b}CRET",
        "T\u{ad}OP\n\u{e0041}SECRET",
        "ＴＯＰ ＳＥＣＲＥＴ",
        "secret / / fvey",
    ] {
        assert_eq!(found(text), ["us-banner"], "{text}");
    }
}

#[test]
fn a_whole_pem_block_is_redacted_however_it_is_spaced() {
    let spaced: String = RANDOM.chars().flat_map(|c| [c, ' ']).collect();
    for block in [
        pem("RSA PRIVATE KEY", "\r\n"),
        pem("  EC  PRIVATE \t KEY ", "\n    "),
        pem("openssh private key", " "),
        pem("PRIVATE KEY", "\\n"),
        pem("PRIVATE KEY", "%0A").replace(' ', "+"),
        pem("PGP PRIVATE KEY BLOCK", "\n").replacen('\n', "\nVersion: 2\n\n", 1),
        pem("RSA PRIVATE KEY", "\n").replacen('\n', "\nProc-Type: 4,ENCRYPTED\n\n", 1),
        pem("PRIVATE KEY", "\n").replace("-----B", "---- B").replace(RANDOM, &spaced),
        format!("-----BEGIN PRIVATE KEY-----\n{RANDOM}\n{RANDOM}"),
    ] {
        assert_eq!(redacted(&all(Action::Redact), &format!("a: {block}. b")), "a: [REDACTED]. b");
    }
}

#[test]
fn a_block_that_was_cut_short_is_redacted_to_its_last_line() {
    for gap in ["\n# ", "\n> ", "' +\n        '", "\n    12|"] {
        let block = ["-----BEGIN PRIVATE KEY-----", RANDOM, RANDOM, &RANDOM[..20]].join(gap);
        assert_eq!(redacted(&all(Action::Redact), &format!("{block}. b")), "[REDACTED]. b");
    }
}

#[test]
fn redaction_keeps_json_valid_around_numbers_and_across_strings() {
    let key = pem("PRIVATE KEY", "\n");
    let text = json!({ "a": -4111111111111111_i64, "b": format!("x\n{GITHUB}\n\\"), "c": key.lines().collect::<Vec<_>>(), "d": 1 });
    let text: Value =
        serde_json::from_str(&redacted(&all(Action::Redact), &text.to_string())).unwrap();
    assert_eq!(
        text,
        json!({ "a": REDACTED, "b": "x\n[REDACTED]\n\\", "c": vec![REDACTED; 5], "d": 1 })
    );
}

#[test]
fn bytes_that_are_not_text_are_screened_too() {
    let binary = [&[0xff, 0xc3, 0x80, 0xe2][..], GITHUB.as_bytes(), &[0xf0]].concat();
    let utf16: Vec<u8> = GITHUB.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(defaults().outbound(&utf16).action, Action::Block);
    let kept = [&binary[..4], REDACTED.as_bytes(), &[0xf0]].concat();
    assert_eq!(all(Action::Redact).outbound(&binary).redacted, Some(kept));
    assert_eq!(defaults().outbound(b"").action, Action::Allow);
}

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<f32>().prop_map(Value::from),
        "([a-u0-9%\\\\\"\n\u{0}\u{200b}é😀]|%5C|%22|\\\\u00){0,12}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[a-u\\\\]{0,3}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_mix_of_invisible_characters_and_escapes_hides_a_match(
        (rule, before, sample) in prop::sample::select(samples()),
        invisible in prop::collection::vec("[\u{200b}-\u{200f}\u{ad}\u{2060}\u{feff}\u{202e}\u{e0041}\u{0}]{0,2}", 1..9),
        layers in layers(),
    ) {
        let text = format!("; {before}{sample};");
        let text: String = text.chars().zip(invisible.iter().cycle()).map(|(c, gap)| format!("{c}{gap}")).collect();
        let text = layered(&text, &layers);
        prop_assert!(found(&text).contains(&rule.into()), "{text}");
        prop_assert_eq!(found(&redacted(&all(Action::Redact), &text)), [""; 0]);
    }

    #[test]
    fn whatever_is_redacted_json_stays_valid(
        value in json(),
        pattern in prop::sample::select(&["[a-f0-4]", r"\\.", "\"[^,]", r"[^\x00-\x7f]", "[:,].", "\n|%"][..]),
    ) {
        let text = redacted(&own(pattern, Action::Redact), &value.to_string());
        prop_assert!(serde_json::from_str::<Value>(&text).is_ok(), "{value} became {text}");
    }

    #[test]
    fn a_card_with_one_wrong_digit_is_not_a_card(place in 1..16_usize, step in 1..10_u8) {
        let mut number = *b"4012888888881881";
        prop_assert_eq!(defaults().outbound(&number).action, Action::Ask);
        number[place] = b'0' + (number[place] - b'0' + step) % 10;
        prop_assert_eq!(defaults().outbound(&number).action, Action::Allow);
    }
}
