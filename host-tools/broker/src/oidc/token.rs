//! Checks an ID token, as section 3.1.3.7 of OpenID Connect Core has it, and reads a person from it.

use anchorite_wire::person::{NAME_BYTES, is_person_name};
use anchorite_wire::text::quoted;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize as _;
use serde_json::Value;
use url::Url;

use super::Provider;

/// How far the provider's clock may be from the broker's.
const LEEWAY_SECONDS: u64 = 30;

/// Whom a token that has passed every check is for.
pub struct Identity {
    /// What the provider calls the account for good.
    pub subject: String,
    pub name: String,
    pub groups: Vec<String>,
}

/// Why a token is refused. Each message ends a sentence about it.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is not signed by any key that the provider publishes")]
    Signature,
    #[error("is from another issuer")]
    Issuer,
    #[error("is for another client")]
    Audience,
    #[error("has expired, or is not valid yet\n  help: check the broker's clock")]
    Time,
    #[error("has the nonce of another sign-in")]
    Nonce,
    #[error("lacks the claim {}\n  help: ask for it with --scope, or name another claim", quoted(.0))]
    Lacks(String),
    #[error("says that the e-mail address is not verified")]
    Unverified,
    #[error(
        "names the person {}, and a name is at most {NAME_BYTES} letters, digits and signs of ASCII\n  \
         help: choose another claim with --name-claim",
        quoted(.0)
    )]
    Name(String),
}

/// `keys` is the provider's JWK Set.
pub fn verify(
    token: &str,
    keys: &Value,
    provider: &Provider,
    nonce: &str,
) -> Result<Identity, Problem> {
    let claims = signed_claims(token, keys, provider)?;
    // A token for several audiences must say which of them it was given to.
    let has_others = claims["aud"].as_array().is_some_and(|all| all.len() > 1);
    let party = &claims["azp"];
    if claims["iss"] != *provider.issuer {
        return Err(Problem::Issuer);
    } else if (has_others || !party.is_null()) && *party != *provider.client_id {
        return Err(Problem::Audience);
    } else if claims["nonce"] != nonce {
        return Err(Problem::Nonce);
    }
    let text = |claim: &str| {
        let text = claims[claim].as_str().filter(|text| !text.is_empty());
        text.ok_or_else(|| Problem::Lacks(claim.into()))
    };
    // Some providers give it as text, and some never give it.
    let verified = &claims["email_verified"];
    if provider.name_claim == "email" && (verified == false || verified == "false") {
        return Err(Problem::Unverified);
    }
    let groups = &claims[&provider.groups_claim];
    let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
    Ok(Identity {
        subject: text("sub")?.into(),
        name: person_name(text(&provider.name_claim)?, &provider.issuer)?,
        groups: groups.iter().filter_map(Value::as_str).map(String::from).collect(),
    })
}

fn signed_claims(token: &str, keys: &Value, provider: &Provider) -> Result<Value, Problem> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| Problem::Signature)?;
    let mut rules = Validation::new(header.alg);
    rules.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
    rules.set_issuer(&[&provider.issuer]);
    rules.set_audience(&[&provider.client_id]);
    rules.validate_nbf = true;
    rules.leeway = LEEWAY_SECONDS;

    // A set may hold kinds of key that the library does not know. A symmetric key that is published is no key.
    let keys = keys["keys"].as_array().into_iter().flatten().filter(|key| key["use"] != "enc");
    let keys = (keys.filter_map(|key| Jwk::deserialize(key).ok()))
        .filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))
        .filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    for key in keys.filter_map(|key| DecodingKey::from_jwk(&key).ok()) {
        return match jsonwebtoken::decode(token, &key, &rules).map_err(|error| error.into_kind()) {
            Ok(token) => Ok(token.claims),
            Err(ErrorKind::InvalidIssuer) => Err(Problem::Issuer),
            Err(ErrorKind::InvalidAudience) => Err(Problem::Audience),
            Err(ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature) => Err(Problem::Time),
            Err(ErrorKind::MissingRequiredClaim(claim)) => Err(Problem::Lacks(claim)),
            Err(_) => continue,
        };
    }
    Err(Problem::Signature)
}

/// A name with no `@` gets the issuer's host, so that it can never be a fixed principal's.
fn person_name(claimed: &str, issuer: &str) -> Result<String, Problem> {
    let mut name = claimed.to_ascii_lowercase();
    if !name.contains('@') {
        let issuer = Url::parse(issuer).ok();
        name.extend(["@", issuer.as_ref().and_then(Url::host_str).unwrap_or_default()]);
    }
    if is_person_name(&name) { Ok(name) } else { Err(Problem::Name(name)) }
}
