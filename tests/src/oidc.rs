//! The real Vault as an OpenID Connect provider, with people and groups, and what a browser does in a sign-in.

use std::collections::BTreeMap;
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use url::Url;

use crate::vault::Vault;
use crate::{Project, Ran};

/// Everyone's password.
pub const PASSWORD: &str = "correct-horse";
/// Vault takes any port in a loopback address.
const LOGIN_REDIRECT: &str = "http://127.0.0.1:1/callback";
const PROVIDER: &str = "identity/oidc/provider/staff";

pub struct Directory {
    pub vault: Vault,
    pub issuer: String,
    client_id: String,
    client_secret: String,
}

impl Directory {
    /// `people` are user names, each with their groups. A person's address is `NAME@example.com`.
    pub fn serve(people: &[(&str, &[&str])]) -> Self {
        let vault = Vault::serve(&[]);
        let url = &vault.url;
        let mut script = format!(
            r#"vault auth enable userpass
            mount=$(vault read -field=accessor sys/auth/userpass)
            vault write identity/oidc/scope/email 'template={{"email": {{{{identity.entity.metadata.email}}}}}}'
            vault write identity/oidc/scope/groups 'template={{"groups": {{{{identity.entity.groups.names}}}}}}'
            vault write identity/oidc/client/anchorite assignments=allow_all redirect_uris={LOGIN_REDIRECT}
            vault write {PROVIDER} issuer={url} 'allowed_client_ids=*' scopes_supported=email,groups
            vault write identity/oidc/provider/default 'allowed_client_ids='
            echo 'path "{PROVIDER}/authorize" {{ capabilities = ["read", "update"] }}' | vault policy write staff -
            "#
        );
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (name, groups) in people {
            script += &format!(
                "vault write auth/userpass/users/{name} password={PASSWORD} policies=staff
                id_{name}=$(vault write -field=id identity/entity name={name} metadata=email={name}@example.com)
                vault write identity/entity-alias name={name} canonical_id=$id_{name} mount_accessor=$mount
                "
            );
            for group in *groups {
                members.entry(group).or_default().push(format!("$id_{name}"));
            }
        }
        for (group, ids) in members {
            let ids = ids.join(",");
            script += &format!("vault write identity/group name={group} member_entity_ids={ids}\n");
        }
        vault.shell(&script);
        let client = vault.json("vault read identity/oidc/client/anchorite");
        let field = |name: &str| client["data"][name].as_str().unwrap().to_owned();
        let issuer = format!("{url}/v1/{PROVIDER}");
        Self { issuer, client_id: field("client_id"), client_secret: field("client_secret"), vault }
    }

    /// Registers one more address that a browser may be sent back to.
    pub fn allow_redirect(&self, uri: &str) {
        let client = "identity/oidc/client/anchorite";
        self.vault.shell(&format!("vault write {client} 'redirect_uris={LOGIN_REDIRECT},{uri}'"));
    }

    /// Has the broker of the project's test boots believe this provider, and gives each group a role.
    pub fn serve_for(&self, project: &Project, roles: &[(&str, &str)]) {
        project.write("provider.pem", self.vault.authority());
        let mut set =
            project.command(&["principal", "provider", "--test", "--issuer", &self.issuer]);
        set.args(["--client-id", &self.client_id, "--client-secret-stdin"]);
        set.args(["--authority", "provider.pem"]);
        Ran::of(set, self.client_secret.as_bytes()).ok();
        for (group, role) in roles {
            project.anchorite(&["principal", "map", group, role, "--test"]).ok();
        }
    }

    /// Does what the provider's page does when `user` gives their password at `address`, and returns the
    /// address that it sends the browser back to.
    pub fn authorize(&self, user: &str, address: &str) -> String {
        let asked = parameters(address);
        let fields = String::from_iter(asked.iter().map(|(name, it)| format!(" '{name}={it}'")));
        let answer = self.vault.shell(&format!(
            "VAULT_TOKEN=$(vault write -field=token auth/userpass/login/{user} password={PASSWORD})
            vault read -format=raw {PROVIDER}/authorize{fields}"
        ));
        let answer: BTreeMap<String, String> = serde_json::from_str(&answer).unwrap();
        Url::parse_with_params(&asked["redirect_uri"], answer).unwrap().into()
    }

    /// Runs `anchorite login` with these options, as `user` at the browser.
    pub fn login(&self, project: &Project, user: &str, options: &[&str]) -> Ran {
        login(project, options, |address| _ = visit(&self.authorize(user, address)))
    }
}

/// Runs `anchorite login`. `browser` is given the address that it prints.
pub fn login(project: &Project, options: &[&str], browser: impl FnOnce(&str)) -> Ran {
    with_browser(project.command(&[&["login"], options].concat()), browser)
}

/// Runs a command, and gives `browser` the address that it prints, if it does.
pub fn with_browser(mut command: Command, browser: impl FnOnce(&str)) -> Ran {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = anchorite_launcher::spawn_tied(command).unwrap();
    let (mut stderr, mut err) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    while stderr.read_line(&mut err).unwrap() > 0 {
        if let Some(address) = err.lines().last().filter(|line| line.starts_with("https://")) {
            browser(address);
            break;
        }
    }
    stderr.read_to_string(&mut err).unwrap();
    let output = child.wait_with_output().unwrap();
    Ran { status: output.status.code(), out: String::from_utf8(output.stdout).unwrap(), err }
}

/// The parameters in an address's query.
pub fn parameters(address: &str) -> BTreeMap<String, String> {
    Url::parse(address).unwrap().query_pairs().into_owned().collect()
}

/// Gets an address of plain HTTP on loopback, and returns the whole response.
pub fn visit(address: &str) -> String {
    let url = Url::parse(address).unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", url.port().unwrap())).unwrap();
    let target = &url[url::Position::BeforePath..];
    write!(stream, "GET {target} HTTP/1.1\r\nHost: {}\r\n\r\n", url.authority()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}
