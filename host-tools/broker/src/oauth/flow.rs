//! Makes a login: decides which issuer may be asked, and gets the first tokens from it.

use anchorite_client::login::CodeRequest;
use anchorite_client::login::messages::secure_url;
use anchorite_wire::fixed::hash;
use anchorite_wire::text::quoted;
use anyhow::anyhow;
use serde_json::json;
use url::Url;

use super::issuer::{Found, Issuer};
use super::login::{Login, Renewal, borrowed};
use super::registration::register;
use super::server::{Demands, ProtectedServer};
use super::tokens::TokenEndpoint;
use super::{at_path, https_url, is_plain};
use crate::provider::{self, Application};
use crate::{Error, Result};

/// The parameters that the flow sets itself.
const RESERVED: &str = "response_type response_mode grant_type client_id client_secret redirect_uri state \
    code_challenge code_challenge_method scope resource";
/// No issuer has given this, so a server must treat it as it treats a dead token.
const MADE_UP_TOKEN: &str = "anchorite-checks-that-this-is-refused";
const OFFLINE: &str = "offline_access";

/// What the owner says about a login. Whatever is left out is discovered.
pub struct LoginOptions {
    pub issuer: Option<String>,
    /// For an issuer with no metadata: its token endpoint.
    pub token_url: Option<String>,
    /// With `token_url`: its authorization endpoint.
    pub authorize_url: Option<String>,
    /// In PEM: the only authorities that may vouch for the issuer.
    pub authority: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// With spaces between them.
    pub scope: Option<String>,
    pub resource: Resource,
    /// More parameters for the request that starts the grant.
    pub parameters: Vec<(String, String)>,
}

/// How the issuer is told which server a token is for (RFC 8707).
#[derive(PartialEq)]
pub enum Resource {
    /// By the server's name for itself.
    Discovered,
    Given(String),
    Omitted,
}

/// A server whose issuer is known.
pub struct Discovered<'a> {
    server: &'a ProtectedServer,
    options: LoginOptions,
    issuer: Issuer,
    token_url: Url,
    scope: Option<String>,
    resource: Option<String>,
    /// Whether the server has answered 401 to its probe with no token.
    has_challenged: bool,
}

/// A login that waits for the browser to come back.
pub struct Authorization<'a> {
    discovered: Discovered<'a>,
    application: Application,
    request: CodeRequest,
}

impl<'a> Discovered<'a> {
    /// Finds the issuer of `server`'s tokens. It sends no secret.
    pub async fn find(server: &'a ProtectedServer, options: LoginOptions) -> Result<Self> {
        let is_reserved = |name: &&String| RESERVED.split(' ').any(|it| it == *name);
        if let Some(name) = options.parameters.iter().map(|(name, _)| name).find(is_reserved) {
            Err(anyhow!("the parameter {name} is the login's own to set"))?;
        }
        let demands = match server.demands(options.resource != Resource::Discovered).await {
            // An API that has no metadata may fail on a path that it does not know.
            Err(Error::Later(_)) if options.names_issuer() && !server.is_mcp => Demands::default(),
            demands => demands?,
        };
        let issuer = find_issuer(server, &options, &demands).await?;
        let url = server.parsed_url()?;
        let token_url = issuer.endpoint("token_endpoint")?;
        // A server that has been broken into could name an issuer of its own, and be sent the secret.
        if options.client_secret.is_some() && !options.names_issuer() {
            Err(anyhow!(
                "the server says that its tokens come from {}, and a client secret goes only where you say\n  \
                 help: if that is where you got the secret, give it with --issuer",
                quoted(&issuer.name)
            ))?;
        }
        let resource = match &options.resource {
            Resource::Given(resource) => Some(resource.clone()),
            Resource::Omitted => None,
            // MCP requires one. The issuers of other APIs often refuse one that they do not expect.
            Resource::Discovered => demands.resource.or_else(|| {
                let path = if url.path() == "/" { "" } else { url.path() };
                server.is_mcp.then(|| url.origin().ascii_serialization() + path)
            }),
        };
        let scope = options.scope.clone().or(demands.scope).filter(|scope| !scope.is_empty());
        Ok(Self {
            server,
            options,
            issuer,
            token_url,
            scope,
            resource,
            has_challenged: demands.has_challenged,
        })
    }

    /// Logs in as the application itself, with no person.
    pub async fn with_client_credentials(self) -> Result<Login> {
        let application = self.given_application().filter(|it| it.secret.is_some());
        let application = application.ok_or_else(|| anyhow!("give a client id and its secret"))?;
        // Nobody consents here, and with no resource a scope can name another API.
        if let (None, None, Some(scope)) = (&self.resource, &self.options.scope, &self.scope) {
            Err(anyhow!(
                "the server asks for the scopes {}\n  help: if it may have them, give them with --scope",
                quoted(scope)
            ))?;
        }
        let mut fields = self.options.parameters.clone();
        fields.push(("grant_type".into(), "client_credentials".into()));
        fields.extend(self.scope.clone().map(|scope| ("scope".into(), scope)));
        let login = self.first_tokens(application, &borrowed(&fields)).await?;
        Ok(Login { renewal: Renewal::ClientCredentials(fields), ..login })
    }

    /// The path of the redirect URI. An issuer that the server names gets one of its own, so that it cannot pass
    /// the browser on to an honest issuer and collect another application's code (RFC 9700, section 4.4.2).
    pub fn redirect_path(&self) -> String {
        if self.options.names_issuer() {
            return "/upstream".into();
        }
        format!("/issuer/{}", hash(&[self.issuer.name.as_bytes()]).id())
    }

    /// Begins a person's login, after which the issuer sends their browser to `redirect_uri`.
    pub async fn authorize(mut self, redirect_uri: &str) -> Result<Authorization<'a>> {
        let endpoint = self.issuer.endpoint("authorization_endpoint")?;
        self.check_protections(&endpoint)?;
        let is_offline = |scope: &str| scope.split(' ').any(|it| it == OFFLINE);
        // OpenID Connect gives a refresh token only for this scope. Alone, it would displace the default ones.
        if let Some(scope) = self.scope.as_mut().filter(|scope| !is_offline(scope))
            && self.issuer.lists("scopes_supported", OFFLINE) == Some(true)
        {
            *scope = format!("{scope} {OFFLINE}");
        }
        let scope = self.scope.as_deref();
        let application = match self.given_application() {
            Some(application) => application,
            None => {
                let url = self.issuer.endpoint("registration_endpoint").unwrap_or(endpoint.clone());
                let authority = self.options.authority_for(self.server, &url);
                register(&self.issuer, authority, redirect_uri, scope).await?
            }
        };
        let mut more = borrowed(&self.options.parameters);
        if scope.is_some_and(is_offline) && more.iter().all(|(name, _)| *name != "prompt") {
            more.push(("prompt", "consent"));
        }
        more.extend(scope.map(|scope| ("scope", scope)));
        more.extend(self.resource.as_deref().map(|resource| ("resource", resource)));
        let request = CodeRequest::new(endpoint, &application.id, redirect_uri, &more);
        let request = request.map_err(|error| Error::Later(error.to_string()))?;
        Ok(Authorization { discovered: self, application, request })
    }

    /// Fails if a code from this authorization `endpoint` could be redeemed by another party.
    fn check_protections(&self, endpoint: &Url) -> Result<()> {
        let name = quoted(&self.issuer.name);
        let refuse = |problem: &str, help: &str| {
            Err(Error::Refused(format!("the issuer {name} {problem}{help}")))
        };
        let help = "\n  help: if you trust that issuer, give it with --issuer";
        match self.issuer.lists("code_challenge_methods_supported", "S256") {
            Some(false) => return refuse("does not have PKCE with S256", ""),
            None if !self.options.names_issuer() => {
                return refuse("does not say that it has PKCE", help);
            }
            _ => {}
        }
        // A false issuer could name an honest one's page and its own token endpoint, and so collect the code.
        let is_vouched_for =
            [&self.issuer.url, &self.token_url].iter().any(|it| it.origin() == endpoint.origin());
        if !is_vouched_for && !self.promises_iss() && !self.options.names_issuer() {
            let origin = endpoint.origin().ascii_serialization();
            return refuse(
                &format!("would be sent a code that {origin} gives, with no `iss` to tie them"),
                help,
            );
        }
        // In the query of an honest issuer's endpoint, it could ask for a token that serves elsewhere.
        let has_query = endpoint.query().or(self.token_url.query()).is_some();
        if has_query
            && self.issuer.url.origin() != endpoint.origin()
            && !self.options.names_issuer()
        {
            return refuse("names another origin's page, with parameters of its own", help);
        }
        Ok(())
    }

    fn promises_iss(&self) -> bool {
        self.issuer.metadata["authorization_response_iss_parameter_supported"] == true
    }

    fn given_application(&self) -> Option<Application> {
        Some(Application {
            id: self.options.client_id.clone()?,
            secret: self.options.client_secret.clone(),
            sends_secret_in_body: provider::wants_secret_in_body(&self.issuer.metadata),
        })
    }

    /// Asks for tokens with the `fields` of a grant, and tries the access token at the server.
    async fn first_tokens(
        &self,
        application: Application,
        fields: &[(&str, &str)],
    ) -> Result<Login> {
        let server = self.server;
        let mut endpoint = TokenEndpoint {
            url: self.token_url.to_string(),
            authority: self.options.authority_for(server, &self.token_url).map(String::from),
            application,
            resource: self.resource.clone(),
        };
        let mut reply = endpoint.ask(fields).await?;
        // Metadata says how an issuer takes secrets, but not which way it has on file for this client.
        if reply.is_client_unknown && self.options.client_secret.is_some() {
            endpoint.application.sends_secret_in_body ^= true;
            reply = endpoint.ask(fields).await?;
        }
        let access = reply.access?;

        let is_taken = !server.refuses(&server.probe, &access.token).await?;
        if !is_taken && server.probe.is_mcp {
            return Err(Error::Refused(format!(
                "the server refuses the token that {} has just given\n  help: check --issuer, --scope and --resource",
                quoted(&self.issuer.name)
            )));
        }
        // A server may serve the probe to anyone who shows no token, and still refuse a dead one.
        let probe_tells = is_taken
            && (self.has_challenged || server.refuses(&server.probe, MADE_UP_TOKEN).await?);
        let (host, port) = server.origin()?;
        Ok(Login {
            host,
            port,
            issuer: self.issuer.name.clone(),
            scope: self.scope.clone(),
            probe: probe_tells.then(|| server.probe.clone()),
            endpoint,
            renewal: reply.refresh_token.map_or(Renewal::None, Renewal::RefreshToken),
            asked: access.since,
            failures: 0,
            brief_tokens: 0,
            access,
        })
    }
}

impl Authorization<'_> {
    /// What the browser is sent with.
    pub fn request(&self) -> &CodeRequest {
        &self.request
    }

    pub fn issuer(&self) -> &str {
        &self.discovered.issuer.name
    }

    pub fn scope(&self) -> Option<&str> {
        self.discovered.scope.as_deref()
    }

    /// Finishes with the query of the request that the browser makes to the redirect URI.
    pub async fn finish(&self, query: &str) -> Result<Login> {
        let Self { discovered, application, request } = self;
        let refused = |error: anchorite_client::Error| Error::Refused(error.to_string());
        let reply = request.reply(query).map_err(refused)?;
        // RFC 9207, section 2.4. It comes first, since an error from another issuer is not this one's.
        let is_expected = match reply.issuer() {
            Some(issuer) if discovered.options.token_url.is_none() => issuer == self.issuer(),
            Some(issuer) => discovered.options.issuer.as_deref().is_none_or(|it| it == issuer),
            None => !discovered.promises_iss(),
        };
        if !is_expected {
            return Err(Error::Refused(format!(
                "the browser came back from {}, and not from the issuer {}",
                reply.issuer().map_or("a party that gave no name".into(), quoted),
                quoted(self.issuer())
            )));
        }
        let code = reply.code().map_err(refused)?;
        let verifier = request.verifier.0.to_string();
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", &request.redirect_uri),
            ("code_verifier", &verifier),
        ];
        discovered.first_tokens(application.clone(), &fields).await
    }
}

impl LoginOptions {
    /// Whether the issuer is the owner's choice, and not the server's.
    fn names_issuer(&self) -> bool {
        self.issuer.is_some() || self.token_url.is_some()
    }

    /// The authorities for the issuer's `url`, if they are not the system's.
    fn authority_for<'a>(&'a self, server: &'a ProtectedServer, url: &Url) -> Option<&'a str> {
        self.authority.as_deref().or_else(|| server.authority_for(url))
    }
}

/// The issuer that the owner names, or else the one that the server does, or else the server itself.
async fn find_issuer(
    server: &ProtectedServer,
    options: &LoginOptions,
    demands: &Demands,
) -> Result<Issuer> {
    // Only the owner can choose plain HTTP, and only on this machine.
    let given = |text: &str| {
        secure_url(text)
            .filter(is_plain)
            .ok_or_else(|| anyhow!("{} is not an https:// URL", quoted(text)))
    };
    let discovered = |text: &str| {
        https_url(text).ok_or_else(|| {
            Error::Refused(format!(
                "the server names the issuer {}, which is not HTTPS",
                quoted(text)
            ))
        })
    };
    let find = async |url: &Url| Issuer::find(url, options.authority_for(server, url)).await;
    if let Some(token_url) = &options.token_url {
        let url = given(token_url)?;
        let name = options.issuer.clone().unwrap_or_else(|| url.origin().ascii_serialization());
        let metadata =
            json!({ "token_endpoint": token_url, "authorization_endpoint": options.authorize_url });
        return Ok(Issuer { name, url, metadata });
    }
    let url = match (&options.issuer, &demands.issuer) {
        (Some(issuer), _) => given(issuer)?,
        (None, Some(issuer)) => discovered(issuer)?,
        // In MCP's revision 2025-03-26, a server has the issuer's metadata or endpoints at its own root.
        (None, None) => {
            let root = at_path(&server.parsed_url()?, "/");
            match find(&root).await? {
                Found::Issuer(issuer) => return Ok(*issuer),
                Found::Another(name) => discovered(&name)?,
                Found::Nothing if server.is_mcp && demands.has_challenged => {
                    return Ok(Issuer::with_default_endpoints(root));
                }
                Found::Nothing => Err(anyhow!(
                    "the server does not say who issues its tokens\n  help: give --issuer, or --token-url"
                ))?,
            }
        }
    };
    let problem = match find(&url).await? {
        Found::Issuer(issuer) => return Ok(*issuer),
        Found::Another(name) => format!(
            "calls itself {}\n  help: if you trust that one, give it with --issuer",
            quoted(&name)
        ),
        Found::Nothing => {
            "has no metadata\n  help: give --token-url, and for a person's login --authorize-url"
                .into()
        }
    };
    Err(Error::Refused(format!("the issuer {} {problem}", quoted(url.as_str()))))
}
