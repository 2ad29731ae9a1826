//! Admits a destination, and the tools that stand for an upstream server or a model.

use anchorite_labels::Label;
use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::hash;
use anchorite_wire::manifest::{Level, Manifest};
use anchorite_wire::name::check_name;
use anchorite_wire::policy::{Api, Route, Service};

use super::rejection::DestinationProblem;
use super::{ToolBody, upstream};
use crate::compose::{ModelSchemas, http, model, path};
use crate::grant::Members;
use crate::rules::{Remote, Tool};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// The headers that frame, route or encode a request or its reply. Only the gateway sets them.
const RESERVED_HEADERS: &str = "host connection content-length content-encoding transfer-encoding te trailer \
    upgrade expect accept-encoding accept-charset range idempotency-key";

/// Checks a route's timeout, service, headers and allowed requests.
pub(super) fn check(capability: Capability, route: &Route) -> Result<(), DestinationProblem> {
    let Route { service, headers, login, seconds, .. } = route;
    if !(1..=3600).contains(seconds) {
        return Err(DestinationProblem::Timeout);
    } else if (capability == Capability::Egress) == matches!(service, Service::Sink(_)) {
        return Err(DestinationProblem::WrongService(capability));
    }
    let mut named = Vec::from_iter(headers.iter().map(|(name, value)| (&**name, &**value)));
    if let Some(login) = login {
        check_name("secret", &login.secret)?;
        named.extend(login.header.iter().map(|(name, prefix)| (&**name, &**prefix)));
    }
    if let Service::Api(api) = service {
        check_api(api)?;
        named.extend(api.headers.iter().map(|name| (&**name, "")));
    }
    for (index, &(name, value)) in named.iter().enumerate() {
        check_name("header", name)?;
        if RESERVED_HEADERS.split(' ').any(|reserved| reserved == name) {
            return Err(DestinationProblem::ReservedHeader(name.into()));
        } else if named.iter().take(index).any(|(other, _)| *other == name) {
            return Err(DestinationProblem::RepeatedHeader(name.into()));
        } else if !http::is_header_value(value) {
            return Err(DestinationProblem::UnprintableHeader(name.into()));
        }
    }
    Ok(())
}

/// The tools that stand for an upstream server or a model, each with the schema of its arguments.
/// The destination's own labels govern them, so their clearance is `top`.
pub(super) fn tools(
    destination: &str,
    route: &Route,
    top: Label,
) -> Result<Vec<(Tool, ToolBody)>, DestinationProblem> {
    let tool = |name: String, key: &str, definition: String, schema: &str, calls| {
        let capabilities = [(Capability::Egress, [destination.to_owned()].into())].into();
        Tool {
            manifest: Manifest { name, capabilities, ..Manifest::default() },
            code: hash(&[definition.as_bytes()]),
            level: Level::Unverified,
            clearance: top,
            signer: None,
            expires: None,
            remote: Some(Remote { destination: destination.into(), key: key.into(), calls }),
            members: Members::of(schema),
            fixed_lists: None,
        }
    };
    let mut tools = Vec::new();
    match &route.service {
        Service::Api(_) | Service::Sink(_) => {}
        Service::Upstream(upstream) => {
            for it in &upstream.tools {
                let checked =
                    upstream::check(it).map_err(|problem| DestinationProblem::UpstreamTool {
                        name: it.name.clone(),
                        problem: problem.into(),
                    })?;
                let (name, definition) = (it.local_name.clone(), it.definition.clone());
                let tool = tool(name, &it.name, definition, &checked.text, it.calls);
                tools.push((tool, ToolBody::Remote(checked.schema.with_wide_integers())));
            }
        }
        Service::Model(model) => {
            let field = model.max_tokens_field.as_deref();
            if !matches!(field, None | Some("max_tokens" | "max_completion_tokens")) {
                return Err(DestinationProblem::MaxTokensField);
            }
            let schemas = ModelSchemas::new(model).ok_or(DestinationProblem::RepeatedField)?;
            let members = model::members_schema(model);
            let tool = tool(destination.into(), "", model.id.clone(), &members, model.calls);
            tools.push((tool, ToolBody::Model(schemas.into())));
        }
    }
    Ok(tools)
}

fn check_api(Api { methods, paths, .. }: &Api) -> Result<(), DestinationProblem> {
    if methods.is_empty() || paths.is_empty() {
        return Err(DestinationProblem::NothingAllowed);
    } else if let Some(method) = methods.iter().find(|method| !METHODS.contains(&method.as_str())) {
        return Err(DestinationProblem::UnknownMethod { method: method.clone(), known: &METHODS });
    }
    paths.iter().try_for_each(|prefix| match path::normalise(prefix) {
        _ if prefix.contains(['?', '*']) => Err(DestinationProblem::PathIsAPattern(prefix.clone())),
        Ok(normal) if normal == *prefix => Ok(()),
        Ok(normal) => Err(DestinationProblem::PathNotNormal { path: prefix.clone(), normal }),
        Err(problem) => Err(DestinationProblem::BadPath { path: prefix.clone(), problem }),
    })
}
