//! `build`: the boot file, and a manifest that describes it.

use anchorite_dispatch::admission::{self, Admitted};
use anchorite_project::{Project, files};
use anchorite_wire::fixed::hash;
use anchorite_wire::policy::Policy;
use anyhow::Result;
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Build {}

/// A policy that the guest will admit, in a boot file.
pub struct Built {
    pub boot_file: Vec<u8>,
    /// What the project asks for, or else what suits its tools and collections.
    pub memory_mib: u32,
    pub admitted: Admitted,
}

impl Build {
    pub fn run(self, output: Output) -> Result<()> {
        let project = Project::here()?;
        let policy = project.policy()?;
        let Built { boot_file, memory_mib, admitted } = build(&project, &policy)?;
        let folder = std::path::absolute("build")?;
        let (image, manifest) = (folder.join("anchorite.efi"), folder.join("manifest.json"));
        let digest = format!("sha256:{}", hash(&[&boot_file]));
        let tools = admitted.rules.tools.iter().map(
            |tool| json!({ "name": tool.manifest.name, "level": tool.level, "code": tool.code }),
        );
        let description = json!({ "version": 1, "tee": policy.tee, "boot_file": digest, "memory_mib": memory_mib, "tools": Vec::from_iter(tools) });
        files::write(&image, &boot_file)?;
        files::write(&manifest, format!("{description:#}\n"))?;
        let text = format!("Built {} ({} bytes)\n{digest}", image.display(), boot_file.len());
        output.report(json!({ "image": image.to_string_lossy(), "digest": digest, "manifest": manifest.to_string_lossy() }), text)
    }
}

/// Refuses what the guest would refuse, in the same words.
pub fn build(project: &Project, policy: &Policy) -> Result<Built> {
    let admitted = admission::admit(policy)?;
    admission::check_expiry(policy, anchorite_broker::now())?;
    let encoded = policy.encode();
    let memory_mib = project
        .memory_mib()
        .unwrap_or_else(|| anchorite_gateway::memory::suggested_mib(&admitted, encoded.len()));
    Ok(Built {
        boot_file: anchorite_image::boot_file(anchorite_guest::ELF, &encoded)?,
        memory_mib,
        admitted,
    })
}
