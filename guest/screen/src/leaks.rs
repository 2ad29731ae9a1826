//! The built-in rules for what leaves: secrets, personal data, contact details and markings.

use crate::automaton::{Detector, DetectorSet};
use crate::keys::{self, plain_token, token, token_with, value};
use crate::numbers;
use crate::rule::Family::{self, Contact, Markings, Personal, Secrets};
use crate::rule::ScreenRule;
use crate::span::{Span, run, run_back, whole_words};

pub(crate) static TABLE: DetectorSet = DetectorSet::new(&[
    secret(
        "private-key",
        r"(?i)BEGIN[\s+]*([A-Z0-9]+[-\s+]+){0,3}[A-Z0-9]*PRIVATE[\s+]*KEY([\s+]*BLOCK)?[\s+]*--",
        keys::private_key,
    ),
    secret("private-key", r"Private-Lines: \d+\s+", keys::putty_key),
    secret("private-key", "AGE-SECRET-KEY-(PQ-)?1", |text, head| token(text, head, 58, 58)),
    secret("aws-access-key-id", "A(KI|SI|BI|CC)A[A-Z0-9]{16}", keys::aws_key_id),
    secret(
        "aws-secret-key",
        r#"(?i)((aws)?secret[_-]?access[_-]?key|aws_secret_key|aws_session_token)[\s"':=>]+"#,
        value,
    ),
    secret("gcp-service-account", r#"private_key_id["']\s*:\s*["']"#, value),
    secret("google-api-key", "AIza", |text, head| token(text, head, 35, 6)),
    secret("google-api-key", r"AQ\.", |text, head| token_with(b".", text, head, 40, 8)),
    secret("google-oauth-secret", "GOCSPX-", |text, head| token(text, head, 28, 6)),
    secret("google-oauth-secret", r"ya29\.|1//0", |text, head| {
        token_with(b".", text, head, 60, 16)
    }),
    secret("azure-storage-key", r"(?i)(Account|SharedAccess)Key\s*=\s*", value),
    secret("github-token", "gh[pousr]_|github_pat_", |text, head| {
        // An installation's token can be a number and a JWT.
        let has_dots = text.get(head.start..)?.starts_with(b"ghs_");
        token_with(if has_dots { b"." } else { b"" }, text, head, 20, 16)
    }),
    secret(
        "gitlab-token",
        "gl(pat|dt|rtr?|ptt|cbt|oas|ft|imt|agent|soat|ffct)-|GR1348941",
        |text, head| token_with(b".", text, head, 16, 6),
    ),
    secret("anthropic-key", "sk-ant-", |text, head| token(text, head, 20, 12)),
    secret("openai-key", "sk-", |text, head| {
        // Anthropic's keys are ruled out first, since reading a token can take to the end of the text.
        if text.get(head.end..)?.starts_with(b"ant-") { None } else { token(text, head, 20, 16) }
    }),
    // Hugging Face, Replicate, Groq, Perplexity, Cerebras and Tavily.
    secret("ai-service-key", "hf_|r8_|gsk_|pplx-|csk-|tvly-(dev-|prod-)?", |text, head| {
        plain_token(text, head, 32)
    }),
    // xAI, NVIDIA, Together, LangSmith, Pinecone, and Weights & Biases.
    secret(
        "ai-service-key",
        "xai-|nvapi-|tgp_v1_|lsv2_(pt|sk)_|pcsk_|wandb_v1_|hf_oauth_",
        |text, head| token_with(b".", text, head, 40, 12),
    ),
    secret("ai-service-key", "ABSKQmVkcm9j|bedrock-api-key-YmVk", |text, head| {
        token_with(b"+/=", text, head, 24, 12)
    }),
    secret("slack-token", r"((xoxe\.)?xox[abceoprs]|xapp)-[0-9]", |text, head| {
        token(text, head, 14, 8)
    }),
    secret(
        "slack-token",
        r"xoxd-|hooks\.slack\.com/(services|workflows|triggers)/",
        |text, head| token_with(b"+/=", text, head, 40, 20),
    ),
    secret("stripe-key", "[sr]k_(live|test|prod)_", |text, head| token(text, head, 16, 16)),
    secret("stripe-key", "whsec_", |text, head| token_with(b"+/=", text, head, 24, 10)),
    secret("npm-token", "npm_", |text, head| token(text, head, 36, 36)),
    // PyPI, RubyGems and Docker Hub.
    secret("package-registry-token", "pypi-AgE|rubygems_|dckr_[po]at_", |text, head| {
        token(text, head, 27, 10)
    }),
    // DigitalOcean, Databricks, Supabase, Neon and Pulumi.
    secret("cloud-service-token", "do[opr]_v1_|dapi|sbp_|napi_|pul-", |text, head| {
        plain_token(text, head, 32)
    }),
    // Vault, Doppler, Heroku, PlanetScale, Supabase, Tailscale, Vercel and Grafana.
    secret(
        "cloud-service-token",
        r"hv[sb]\.|dp\.(pt|st|sa|ct)\.|HRKU-|pscale_(tkn|pw|oauth)_|sb_secret_|tskey-|vc[pk]_|glsa_",
        |text, head| token_with(b".=", text, head, 28, 14),
    ),
    // 1Password, Fly.io, Grafana and Sentry.
    secret("cloud-service-token", "ops_eyJ|fm2_|fm1[ar]_|fo1_|glc_|sntry[su]_", |text, head| {
        token_with(b"+/=", text, head, 40, 16)
    }),
    // Shopify, Linear and Notion.
    secret("app-service-token", "shp(at|ca|pa|ss)_|lin_api_|ntn_", |text, head| {
        plain_token(text, head, 32)
    }),
    // Atlassian, Figma, Postman, Brevo and Telegram.
    secret(
        "app-service-token",
        r"AT[AC]TT3|figd_|PMAK-|xkeysib-|(bot)?\d{8,10}:AA",
        |text, head| token_with(b"=", text, head, 32, 10),
    ),
    // SendGrid.
    secret("app-service-token", r"SG\.", |text, head| token_with(b".=", text, head, 66, 10)),
    secret("anchorite-key", "ak_[0-9a-fA-F]{4}", |text, head| token(text, head, 76, 60)),
    secret("jwt", "eyJ", keys::jwt),
    rule(
        "card-number",
        Personal,
        r"[2-6]\d{3}([-+ ]?\d{4}){3}|3\d{3}[-+ ]?\d{6}[-+ ]?\d{4,5}",
        numbers::card,
    ),
    rule("iban", Personal, r"[A-Z]{2}\d\d", numbers::iban),
    rule(
        "us-ssn",
        Personal,
        r#"\d{3}-\d\d-\d{4}|(?i:ssn|social[ _]security([ _]number)?)["':=# ]{1,5}\d{3} ?\d\d ?\d{4}"#,
        numbers::ssn,
    ),
    rule("phone-number", Contact, r"\+[1-9]", numbers::phone),
    rule("email-address", Contact, "@[A-Za-z0-9]", email),
    rule(
        "us-banner",
        Markings,
        r"TOP[\s_-]+SECRET|(?i:(SECRET|CONFIDENTIAL|UNCLASSIFIED|CUI|TS)\s*/\s*/\s*(SCI|SI|TK|HCS|NOFORN|ORCON|PROPIN|REL|FVEY|F?RD|FOUO|SP))",
        whole_words,
    ),
    rule(
        "industry-banner",
        Markings,
        r"(COMPANY|STRICTLY|HIGHLY)\s+CONFIDENTIAL|(PROPRIETARY|PRIVILEGED)\s+(AND|&)\s+CONFIDENTIAL|INTERNAL\s+USE\s+ONLY|TRADE\s+SECRET",
        whole_words,
    ),
    rule("restricted-data", Markings, r"RESTRICTED\s+DATA|CNWDI", whole_words),
    rule("sci-codeword", Markings, r"TALENT\s+KEYHOLE|HCS-[OP]|SI-G|TS/SCI", whole_words),
    rule(
        "distribution-caveat",
        Markings,
        r"NOFORN|ORCON|PROPIN|REL\s+TO\s+USA|EYES[\s_]+ONLY|DO[\s_]+NOT[\s_]+(FORWARD|DISTRIBUTE)",
        whole_words,
    ),
]);

pub(crate) fn rules() -> impl Iterator<Item = ScreenRule> {
    TABLE.rules()
}

const fn rule(
    name: &'static str,
    family: Family,
    head: &'static str,
    extent: fn(&[u8], Span) -> Option<Span>,
) -> Detector {
    Detector { name, family, head, extent }
}

const fn secret(
    name: &'static str,
    head: &'static str,
    extent: fn(&[u8], Span) -> Option<Span>,
) -> Detector {
    rule(name, Secrets, head, extent)
}

fn email(text: &[u8], head: Span) -> Option<Span> {
    let local = |byte: &u8| byte.is_ascii_alphanumeric() || b"._+-".contains(byte);
    let start = run_back(text, head.start, 64, local);
    let end = run(text, head.end, 255, |byte| byte.is_ascii_alphanumeric() || b".-".contains(byte));
    let end = run_back(text, end, 255, |byte| b".-".contains(byte));
    let ending = run_back(text, end, 63, u8::is_ascii_alphabetic);
    (start < head.start && (ending..end).len() >= 2 && text.get(..ending)?.ends_with(b"."))
        .then_some(start..end)
}
