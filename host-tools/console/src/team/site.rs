//! The address at which people reach a team's console, and the certificate for it.

use std::sync::Arc;

use anchorite_client::Error;
use hyper::header::HeaderValue;
use reqwest::Url;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio_rustls::TlsAcceptor;

pub(super) const CALLBACK: &str = "/callback";

pub struct Site {
    /// As a browser writes it, with no slash at its end.
    pub(super) origin: String,
    pub(super) acceptor: TlsAcceptor,
}

impl Site {
    /// `chain` and `key` are PEM. The chain begins with the server's own certificate.
    pub fn new(public_url: &str, chain: &str, key: &str) -> Result<Self, Error> {
        let bad = |problem: String, help| Error::BadInput(format!("{problem}\n  help: {help}"));
        let is_origin = |url: &Url| {
            url.scheme() == "https" && url.as_str() == url.origin().ascii_serialization() + "/"
        };
        let url = Url::parse(public_url).ok().filter(is_origin).ok_or_else(|| {
            let help = "write it as https://HOST or https://HOST:PORT, with no path";
            bad(format!("{public_url:?} cannot be the console's public URL"), help)
        })?;

        let help = "give --tls-cert a PEM file that begins with the certificate for the public URL";
        let no_certificate = || bad("the TLS certificate cannot be read".into(), help);
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let chain = chain.map_err(|_| no_certificate())?;
        let own = chain.first().and_then(|own| ParsedCertificate::try_from(own).ok());
        let own = own.ok_or_else(no_certificate)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_for = |name| rustls::client::verify_server_name(&own, &name).is_ok();
        if !ServerName::try_from(host).is_ok_and(is_for) {
            return Err(bad(format!("the TLS certificate is not for {host}"), help));
        }

        let help = "give --tls-key that certificate's private key, as PEM with no password";
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| bad("the TLS key cannot be read".into(), help))?;
        let config =
            ServerConfig::builder_with_provider(rustls_graviola::default_provider().into())
                .with_protocol_versions(&[&rustls::version::TLS13])
                .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|error| bad(format!("the TLS key cannot be used: {error}"), help))?;
        Ok(Self { origin: url.origin().ascii_serialization(), acceptor: Arc::new(config).into() })
    }

    pub fn url(&self) -> String {
        format!("{}/", self.origin)
    }

    /// Where the provider sends a browser back to. The provider must know it.
    pub fn redirect_uri(&self) -> String {
        format!("{}{CALLBACK}", self.origin)
    }

    pub(super) fn is_host(&self, host: &HeaderValue) -> bool {
        host.as_bytes().eq_ignore_ascii_case(self.origin.trim_start_matches("https://").as_bytes())
    }
}
