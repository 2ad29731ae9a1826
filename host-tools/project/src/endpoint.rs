//! An HTTPS server as the project file names it, and the authorities that may vouch for it.

use std::path::Path;

use anchorite_wire::policy::{Endpoint, Login, Root};
use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustls_pki_types::pem::PemObject as _;
use rustls_pki_types::{CertificateDer, DnsName, TrustAnchor};
use url::{Host, Url};

use crate::files;

/// The server of `url`, and its path and query. `ca` is a file in the project at `root`.
pub fn read(root: &Path, url: &str, ca: Option<&Path>) -> Result<(Endpoint, String)> {
    let url = Url::parse(url).context("url is not a URL such as https://api.example.com/v1")?;
    ensure!(url.scheme() == "https", "url must start with https://");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "url has a user or a password, and the image is not secret\n  help: use `secret`"
    );
    ensure!(url.fragment().is_none(), "url has a fragment, which is never sent");
    let host = match url.host() {
        Some(Host::Domain(name)) if DnsName::try_from(name).is_ok() => {
            name.trim_end_matches('.').into()
        }
        Some(Host::Ipv4(address)) => address.to_string(),
        _ => bail!("url must name one host, by its DNS name or its IPv4 address"),
    };
    let roots = ca.map(|file| authorities(&root.join(file))).transpose()?.unwrap_or_default();
    // The parser escapes braces in a path.
    let target = url[url::Position::BeforePath..].replace("%7Bsecret%7D", Login::PLACEHOLDER);
    Ok((Endpoint { host, port: url.port().unwrap_or(443), roots, attested: None }, target))
}

/// Mozilla's authorities, as of this release.
pub fn web_roots() -> Vec<Root> {
    webpki_roots::TLS_SERVER_ROOTS.iter().map(root).collect()
}

/// The certificates in a file of authorities, as PEM.
pub fn authorities_pem(path: &Path) -> Result<String> {
    let pem = |certificate: &CertificateDer<'_>| {
        let base64 = BASE64_STANDARD.encode(certificate);
        format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n")
    };
    Ok(certificates(path)?.iter().map(pem).collect())
}

fn authorities(path: &Path) -> Result<Vec<Root>> {
    let mut roots = Vec::new();
    for certificate in certificates(path)? {
        let anchor = webpki::anchor_from_trusted_cert(&certificate);
        roots.push(root(&anchor.with_context(|| damaged(path))?));
    }
    roots.sort();
    Ok(roots)
}

/// One certificate in DER, or any number in PEM.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let der = CertificateDer::from(files::read(path, files::TEXT_BYTES)?);
    if webpki::anchor_from_trusted_cert(&der).is_ok() {
        return Ok(vec![der]);
    }
    let pem = der.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&der);
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let all = all.with_context(|| damaged(path))?;
    ensure!(!all.is_empty(), "{} has no certificate in PEM or DER", path.display());
    Ok(all)
}

fn damaged(path: &Path) -> String {
    format!("{} has a damaged certificate", path.display())
}

fn root(anchor: &TrustAnchor<'_>) -> Root {
    Root {
        subject: anchor.subject.to_vec().into(),
        key: anchor.subject_public_key_info.to_vec().into(),
        constraints: anchor.name_constraints.as_ref().map(|names| names.to_vec().into()),
    }
}
