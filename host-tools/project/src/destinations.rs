//! The tables `[destinations]`, `[upstreams]` and `[models]`, each entry of which is a labelled destination.

mod literal_keys;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anchorite_labels::Integrity;
use anchorite_screen::Actions;
use anchorite_wire::dialect::Dialect;
use anchorite_wire::effect::Capability;
use anchorite_wire::owner::Otherwise;
use anchorite_wire::policy::{
    Api, Destination, Login, Model, OnChange, Permission, Route, Service, Signer, Upstream,
    UpstreamTool,
};
use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;

use crate::files::any_case;
use crate::{endpoint, pinned};

/// An entry of any of the three. Each kind takes its own keys out, and what is left is refused.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    accepts: String,
    returns: String,
    #[serde(default)]
    declassifies: bool,
    #[serde(default, deserialize_with = "any_case")]
    write_down: Option<Otherwise>,
    untrusted: Option<bool>,
    url: Option<String>,
    ca: Option<PathBuf>,
    secret: Option<String>,
    secret_header: Option<String>,
    secret_prefix: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    not_secret: Option<BTreeSet<String>>,
    seconds: Option<u32>,
    #[serde(default, deserialize_with = "any_case")]
    dlp: Option<Actions>,

    capability: Option<Capability>,
    methods: Option<Vec<String>>,
    paths: Option<BTreeSet<String>>,
    tool_headers: Option<Vec<String>>,

    #[serde(default, deserialize_with = "any_case")]
    tools: Option<BTreeMap<String, Permission>>,
    vouched_by: Option<BTreeSet<String>>,
    per: Option<String>,
    bindings: Option<BTreeSet<String>>,
    #[serde(default, deserialize_with = "any_case")]
    on_change: Option<OnChange>,
    check_seconds: Option<u32>,

    model: Option<String>,
    #[serde(default, deserialize_with = "any_case")]
    calls: Option<Permission>,
    max_tokens: Option<NonZeroU64>,
    max_tokens_field: Option<String>,
    stream_usage: Option<bool>,
    fields: Option<BTreeSet<String>>,
}

impl Table {
    /// Reads an entry of `[destinations]`. One with no `url` is gated and logged like any other,
    /// and nothing is sent to it.
    pub fn destination(mut self, root: &Path) -> Result<Destination> {
        let capability = self.capability.take().context("capability is missing")?;
        if self.url.is_none() {
            return self.finish(capability, None, "a destination with no url");
        }
        let route = self.route(root, 30, |table, target| {
            if capability != Capability::Egress {
                return Ok(Service::Sink(target));
            }
            let (path, query) = target.split_once('?').unwrap_or((&target, ""));
            ensure!(
                !path.contains(Login::PLACEHOLDER),
                "tools name the path for net.egress, so a secret can be only in the query of url"
            );
            let paths = match table.paths.take() {
                None => vec![path.into()],
                Some(paths) if path == "/" => paths.into_iter().collect(),
                Some(_) => bail!("with paths, url has no path of its own: each of them is whole"),
            };
            let methods = table.methods.take().unwrap_or(vec!["GET".into()]);
            let headers = table.tool_headers.take().unwrap_or_default();
            Ok(Service::Api(Api {
                methods: respelt(methods, str::to_ascii_uppercase),
                paths,
                query: query.into(),
                headers: respelt(headers, str::to_ascii_lowercase),
            }))
        })?;
        self.finish(capability, Some(route), &format!("a destination for {capability}"))
    }

    /// Reads an entry of `[upstreams]`. Its tools have no local names yet, and no definitions until
    /// [`pinned::fill`] adds them.
    pub fn upstream(
        mut self,
        root: &Path,
        signers: &BTreeMap<String, Signer>,
    ) -> Result<Destination> {
        let route = self.route(root, 60, |table, path| {
            let tools = table.tools.take().context(
                "tools is missing\n  help: list each as in tools = { search = \"allow\", send = \"trusted\", delete = \"ask\" }",
            )?;
            let tool = |(name, calls)| UpstreamTool {
                name,
                local_name: String::new(),
                definition: pinned::UNPINNED.into(),
                calls,
            };
            let voucher = |name: String| {
                let signer = signers.get(&name).cloned();
                anyhow::Ok((name.clone(), signer.with_context(|| format!("there is no [signers.{name}]"))?))
            };
            let vouchers = table.vouched_by.take();
            ensure!(vouchers.as_ref().is_none_or(|all| !all.is_empty()), "vouched_by names nobody");
            let per = table.per.take();
            let on_change = table.on_change.take().unwrap_or_default();
            let usual_seconds = if on_change == OnChange::Refuse { 0 } else { 300 };
            Ok(Service::Upstream(Upstream {
                bindings: table.bindings.take().into_iter().flatten().chain(per.clone()).collect(),
                per,
                on_change,
                check_seconds: table.check_seconds.take().unwrap_or(usual_seconds),
                path,
                tools: tools.into_iter().map(tool).collect(),
                vouchers: vouchers.into_iter().flatten().map(voucher).collect::<Result<_>>()?,
            }))
        })?;
        self.finish(Capability::Egress, Some(route), "an upstream")
    }

    /// Reads an entry of `[models]`.
    pub fn model(mut self, root: &Path, name: &str) -> Result<Destination> {
        let mut names = self.headers.iter().flatten().map(|(name, _)| name);
        let has_chosen = self.secret_header.is_some()
            || self.secret_prefix.is_some()
            || names.any(|name| name.eq_ignore_ascii_case("x-api-key"));
        let takes_stream_options = self.url.as_deref().is_some_and(takes_stream_options);
        let route = self.route(root, 600, |table, target| {
            let (base, query) = target.split_at(target.find('?').unwrap_or(target.len()));
            let base = base.trim_end_matches('/');
            let without_route = |it: &Dialect| base.strip_suffix(it.name())?.strip_suffix('/');
            let base = Dialect::ALL.iter().find_map(without_route).unwrap_or(base);
            let calls = table
                .calls
                .take()
                .context("calls is missing: it is \"allow\", \"trusted\" or \"ask\"")?;
            Ok(Service::Model(Model {
                path: [base, query].concat(),
                id: table.model.take().unwrap_or(name.into()),
                calls,
                max_tokens: table.max_tokens.take().map(NonZeroU64::get),
                max_tokens_field: table.max_tokens_field.take(),
                stream_usage: table.stream_usage.take().unwrap_or(takes_stream_options),
                sends_api_key: !has_chosen && !target.contains(Login::PLACEHOLDER),
                fields: table.fields.take().into_iter().flatten().collect(),
            }))
        })?;
        self.finish(Capability::Egress, Some(route), "a model")
    }

    /// Takes the keys that every server has. `seconds` is the default timeout.
    fn route(
        &mut self,
        root: &Path,
        seconds: u32,
        service: impl FnOnce(&mut Self, String) -> Result<Service>,
    ) -> Result<Route> {
        let url = self.url.take().context("url is missing")?;
        let (endpoint, target) = endpoint::read(root, &url, self.ca.take().as_deref())?;
        let login = self.login(&target)?;
        let headers = self.headers.take().into_iter().flatten();
        let mut headers =
            Vec::from_iter(headers.map(|(name, value)| (name.to_ascii_lowercase(), value)));
        headers.sort();
        literal_keys::check(&target, &headers, &self.not_secret.take().unwrap_or_default())?;
        Ok(Route {
            endpoint,
            service: service(self, target)?,
            headers,
            login,
            seconds: self.seconds.take().unwrap_or(seconds),
            screening: self.dlp.take().unwrap_or_default(),
        })
    }

    /// Takes the keys for a secret, which goes where `target` has a placeholder, or else in a
    /// header.
    fn login(&mut self, target: &str) -> Result<Option<Login>> {
        let placeholder = Login::PLACEHOLDER;
        let rest = target.replace(placeholder, "");
        let is_misspelt = rest.replace("%7B", "{").to_ascii_lowercase().contains("{secret");
        ensure!(
            !is_misspelt,
            "the only placeholder in url is {placeholder}, for the one that `secret` names"
        );
        let in_url = target.contains(placeholder);
        let Some(secret) = self.secret.take() else {
            ensure!(!in_url, "url has {placeholder}, and `secret` is missing");
            return Ok(None);
        };
        let header = (!in_url).then(|| {
            let name =
                self.secret_header.take().unwrap_or("authorization".into()).to_ascii_lowercase();
            let usual = if name == "authorization" { "Bearer " } else { "" };
            (name, self.secret_prefix.take().unwrap_or(usual.into()))
        });
        Ok(Some(Login { secret, header }))
    }

    /// Refuses any key that has not been taken, since it means nothing in this `kind` of entry.
    fn finish(
        self,
        capability: Capability,
        route: Option<Route>,
        kind: &str,
    ) -> Result<Destination> {
        // A model answers from what the cell has told it. Any other server can pass on a stranger's words.
        let speaks_for_others =
            route.as_ref().is_some_and(|it| !matches!(it.service, Service::Model(_)));
        let integrity = Integrity::untrusted_if(self.untrusted.unwrap_or(speaks_for_others));
        let write_down = self.write_down.unwrap_or(Otherwise::Refuse);
        macro_rules! refuse_the_rest {
            ($($key:ident)*) => {{
                let Self { accepts, returns, declassifies, capability: _, write_down: _, untrusted: _, $($key),* } = self;
                $(ensure!($key.is_none(), "{} has no meaning here, in {kind}", stringify!($key));)*
                Ok(Destination { capability, accepts, returns, declassifies, write_down, integrity, route })
            }};
        }
        ensure!(self.capability.is_none(), "capability has no meaning here, in {kind}");
        refuse_the_rest!(url ca secret secret_header secret_prefix headers not_secret seconds dlp methods
            paths tool_headers tools vouched_by per bindings model calls max_tokens max_tokens_field stream_usage
            fields on_change check_seconds)
    }
}

/// Whether the provider at `url` is known to take `stream_options`, which some others refuse.
fn takes_stream_options(url: &str) -> bool {
    const HOSTS: [&str; 6] = [
        "api.openai.com",
        "openai.azure.com",
        "api.anthropic.com",
        "generativelanguage.googleapis.com",
        "api.deepseek.com",
        "api.x.ai",
    ];
    let host = url::Url::parse(url).ok().and_then(|url| Some(format!(".{}", url.domain()?)));
    host.is_some_and(|host| HOSTS.iter().any(|known| host.ends_with(&format!(".{known}"))))
}

fn respelt(words: Vec<String>, case: fn(&str) -> String) -> Vec<String> {
    BTreeSet::from_iter(words.iter().map(|word| case(word.trim()))).into_iter().collect()
}
