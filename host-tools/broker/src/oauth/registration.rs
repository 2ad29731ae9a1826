//! Registers the broker as a client of an authorization server (RFC 7591).

use anchorite_wire::text::quoted;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;

use super::issuer::Issuer;
use super::tokens::reason;
use crate::provider::{self, Application};
use crate::{Error, Result};

/// The ways to authenticate that the broker has, the most wanted first.
const METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];

pub(super) async fn register(
    issuer: &Issuer,
    authority: Option<&str>,
    redirect_uri: &str,
    scope: Option<&str>,
) -> Result<Application> {
    let refused = |problem: &str| {
        Error::Refused(format!(
            "the issuer {} {problem}\n  help: register an application there, with the redirect URI \
             {redirect_uri}, and give --client-id, that --port, and --client-secret-file if it has a secret",
            quoted(&issuer.name)
        ))
    };
    if issuer.metadata["registration_endpoint"].is_null() {
        return Err(refused("does not let clients register themselves"));
    }
    let url = issuer.endpoint("registration_endpoint")?;
    let is_offered = |method: &&str| {
        issuer.lists("token_endpoint_auth_methods_supported", method) != Some(false)
    };
    let method = METHODS.into_iter().find(is_offered).unwrap_or("none");
    let mut grants = vec!["authorization_code"];
    if issuer.lists("grant_types_supported", "refresh_token") != Some(false) {
        grants.push("refresh_token");
    }
    let mut wanted = json!({
        "client_name": "Anchorite",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": grants,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    if let Some(scope) = scope {
        wanted["scope"] = scope.into();
    }
    let request = provider::client(&url, authority)?.post(url).body(wanted.to_string());
    let (status, reply) = provider::ask(request.header(CONTENT_TYPE, "application/json")).await?;
    let Some(id) = reply["client_id"].as_str().filter(|_| status.is_success()) else {
        return Err(refused(&format!(
            "refused to register a client: {}",
            reason(status, &reply, &[])
        )));
    };
    // The server may choose another method than the one that was asked for.
    let chosen = reply["token_endpoint_auth_method"].as_str();
    let secret =
        reply["client_secret"].as_str().filter(|it| !it.is_empty() && chosen != Some("none"));
    Ok(Application {
        id: id.into(),
        secret: secret.map(String::from),
        sends_secret_in_body: chosen.map_or_else(
            || provider::wants_secret_in_body(&issuer.metadata),
            |method| method == "client_secret_post",
        ),
    })
}
