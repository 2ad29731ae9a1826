//! `disk`: a published image's disk, with the hints that a launcher would otherwise give.

use std::path::PathBuf;

use anchorite_image::{Blob, Disk as DiskImage};
use anchorite_launcher::Address;
use anchorite_wire::attestation::{Hints, HostAndPort};
use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::build::path_field;
use super::published::{Published, parse_instance};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Disk {
    /// The owner's broker, as tls://HOST:PORT. The guest looks the name up for each connection
    #[arg(long, value_name = "URL", value_parser = |text: &str| parse_peer(text, "tls"))]
    broker: HostAndPort,
    /// The name under which the broker knows this VM. A new boot stops the one before it
    #[arg(long, value_name = "NAME", value_parser = parse_instance)]
    instance: String,
    /// An HTTP proxy for Vault and destinations [default: the guest connects to them directly]
    #[arg(long, value_name = "URL", value_parser = |text: &str| parse_peer(text, "http"))]
    proxy: Option<HostAndPort>,
    /// The archive to write. Google Cloud needs a name that ends in .tar.gz
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    published: Published,
}

impl Disk {
    pub fn run(self, output: Output) -> Result<()> {
        let Self { broker, instance, proxy, out, published } = self;
        let image = published.checked_image()?;
        let cloud = image.description.cloud.context(
            "this image has no disk\n  help: build it with --tee tdx --cloud gcp, or start it with `anchorite launch`",
        )?;
        ensure!(
            out.as_os_str().as_encoded_bytes().ends_with(b".tar.gz"),
            "the disk is written as an archive, so --out must end in .tar.gz"
        );
        let hints = Hints { broker, instance: instance.clone(), token: None, proxy };
        let disk = DiskImage::new(image.boot_file.bytes(), Some(&serde_json::to_vec(&hints)?))?;
        let out = std::path::absolute(out)?;
        Blob::new(disk.archive()).save(&out)?;

        let digest = image.digest();
        let fields = json!({ "disk": path_field(&out), "cloud": cloud, "digest": digest });
        output.report(fields, format_args!("Wrote {} for {instance}, from {digest}", out.display()))
    }
}

/// Refuses an address that the guest could never reach, since it would say so only on a cloud's console.
fn parse_peer(text: &str, scheme: &'static str) -> Result<HostAndPort> {
    let Address(authority) = Address::parse(text, scheme)?;
    let peer: HostAndPort = authority.parse()?;
    let host = &peer.host;
    let is_local = |ip: std::net::Ipv4Addr| ip.is_loopback() || ip.is_unspecified();
    ensure!(
        host != "localhost" && !host.parse().is_ok_and(is_local),
        "a VM in a cloud cannot reach {host}; give an address on its network"
    );
    Ok(peer)
}
