//! The headers that go to a provider with a request, and those of its reply that go to the client.

use anchorite_dispatch::compose::ModelTerms;
use anchorite_dispatch::gate::ReplyHeaders;
use anchorite_mcp::models::KEY_HEADER;
use anchorite_wire::policy::Model;
use hyper::HeaderMap;

use crate::outside::outbound::OutboundRequest;

/// Tells the client the limit that was sent in place of its own.
const IMPOSED_LIMIT: &str = "anchorite-max-tokens";
/// The headers by which clients decide when to try again, and by which people find a request at the provider.
const PASSED: [&str; 7] = [
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "request-id",
    "x-request-id",
    "apim-request-id",
    "openai-processing-ms",
];
/// How the names of the headers about rate limits begin.
const PASSED_PREFIXES: [&str; 3] = ["x-ratelimit-", "anthropic-ratelimit-", "ratelimit"];
/// The most headers that are passed on.
const HEADERS: usize = 32;
/// The longest of them, with its name.
const HEADER_BYTES: usize = 192;

/// Anthropic reads a key from a header of its own, and most compatible servers from `authorization`. So unless
/// the project has chosen, a key goes in both.
pub(crate) fn key_header<'a>(
    request: &OutboundRequest<'a>,
    model: &Model,
    terms: ModelTerms,
) -> Option<(&'a str, &'a str)> {
    let wants_key = model.sends_api_key && terms.dialect.is_anthropic();
    let secret = request.secret.filter(|secret| wants_key && !secret.is_token)?;
    Some((KEY_HEADER, secret.value))
}

/// The headers for the client. One that echoes the credential is left out.
pub(crate) fn for_client(
    request: &OutboundRequest<'_>,
    headers: &HeaderMap,
    terms: ModelTerms,
) -> ReplyHeaders {
    let echoes_in_name = request.echoes_in_name();
    let is_passed = |&(name, value): &(&str, &str)| {
        (PASSED.contains(&name) || PASSED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            && name.len().saturating_add(value.len()) <= HEADER_BYTES
            && !echoes_in_name(name)
            && request.scrub(value.into()) == value.as_bytes()
    };
    let texts =
        headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let passed =
        texts.filter(is_passed).take(HEADERS).map(|(name, value)| (name.into(), value.into()));
    passed
        .chain(terms.imposed_limit.map(|limit| (IMPOSED_LIMIT.into(), limit.to_string())))
        .collect()
}
