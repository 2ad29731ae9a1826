//! `evidence`: checks saved evidence.

mod gpu;
mod hardware;
pub mod provider;
mod verdict;

use std::path::{Path, PathBuf};

use anchorite_image::{Image, Layout, LayoutError, Survey};
use anchorite_measurement::digest::Digest;
use anchorite_measurement::sigstore::{self, Signer, SigstoreError, Verified};
use anchorite_project::files;
use anyhow::{Result, bail};
use serde_json::json;

pub use self::verdict::read_root;
use crate::output::{Failure, Output, Status};

#[derive(clap::Subcommand)]
pub enum Evidence {
    /// Check an SEV-SNP report
    Snp(hardware::Snp),
    /// Check a TDX quote
    Tdx(hardware::Tdx),
    /// Check a Nitro enclave's attestation document
    Nitro(hardware::Nitro),
    /// Check the document of a model's provider
    Provider(provider::Provider),
    /// Check the reports of NVIDIA's GPUs
    Gpu(gpu::Gpu),
    /// Replay a TDX event log, and print the registers that it leads to
    Replay(hardware::Replay),
    /// Check a Sigstore bundle, as Cosign writes it, over a digest
    #[command(mut_arg("bundle", |bundle| bundle.required(true)))]
    Sigstore {
        /// What must have been signed
        #[arg(long, value_name = "sha256:HEX")]
        digest: Digest,
        #[command(flatten)]
        signature: Signature,
    },
}

/// A Sigstore bundle, and who must have signed it.
#[derive(clap::Args)]
#[command(next_help_heading = "Signature")]
#[command(group(clap::ArgGroup::new("signer").args(["key", "identity"]).requires("bundle")))]
pub struct Signature {
    /// The Sigstore bundle
    #[arg(long, value_name = "FILE", requires = "signer")]
    bundle: Option<PathBuf>,
    /// The signer's public key, in PEM
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// For a keyless signature: the signer's exact e-mail address or workflow URI
    #[arg(long, requires = "issuer")]
    identity: Option<String>,
    /// For a keyless signature: the OIDC issuer that knows the signer
    #[arg(long, value_name = "URL", requires = "identity", conflicts_with = "key")]
    issuer: Option<String>,
    /// A Sigstore trusted root [default: the public service's, as built into this program]
    #[arg(long, value_name = "FILE", requires = "bundle")]
    trusted_root: Option<PathBuf>,
}

impl Evidence {
    pub async fn run(self, output: Output) -> Result<()> {
        let (digest, signature) = match self {
            Self::Snp(command) => return command.run(output).await,
            Self::Tdx(command) => return command.run(output).await,
            Self::Nitro(command) => return command.run(output).await,
            Self::Provider(command) => return command.run(output).await,
            Self::Gpu(command) => return command.run(output).await,
            Self::Replay(command) => return command.run(output),
            Self::Sigstore { digest, signature } => (digest, signature),
        };
        let logged = signature.verify(digest)?.logged();
        let log = if logged { "is in the transparency log" } else { "is in no transparency log" };
        let fields = json!({ "accepted": true, "digest": digest, "logged": logged });
        output.report(fields, format_args!("Accepted: {digest} is signed. The signature {log}."))
    }
}

impl Signature {
    pub fn is_given(&self) -> bool {
        self.bundle.is_some()
    }

    pub fn verify(&self, digest: Digest) -> Result<Verified> {
        let (bundle, signer) = match (&self.bundle, &self.key, &self.identity, &self.issuer) {
            (Some(bundle), Some(key), ..) => (bundle, Signer::Key(files::read_text(key)?)),
            (Some(bundle), _, Some(identity), Some(issuer)) => {
                (bundle, Signer::Keyless { identity: identity.clone(), issuer: issuer.clone() })
            }
            _ => bail!(
                "nothing says who signed {digest}\n  help: give --bundle, with --key or with --identity and --issuer"
            ),
        };
        let root = self.trusted_root.as_deref().map(files::read_text).transpose()?;
        sigstore::verify(&files::read_text(bundle)?, digest, &signer, root.as_deref()).map_err(
            |error| {
                let status = match error {
                    SigstoreError::Input { .. } => Status::BadInput,
                    SigstoreError::Refused(_) => Status::Refused,
                };
                Failure::new(status, error).with(json!({ "accepted": false })).into()
            },
        )
    }

    /// The image in the layout at `folder`, once its signature and every blob have been checked.
    pub fn signed_image(&self, folder: &Path) -> Result<Image<Survey>> {
        let layout = Layout::open(folder)?;
        self.verify(layout.digest())?;
        untampered(layout.survey())
    }
}

pub fn load(layout: &Layout) -> Result<Image> {
    untampered(layout.load())
}

fn untampered<T>(read: Result<T, LayoutError>) -> Result<T> {
    match read {
        Err(error @ LayoutError::Tampered { .. }) => bail!(Failure::new(Status::Refused, error)),
        other => Ok(other?),
    }
}
