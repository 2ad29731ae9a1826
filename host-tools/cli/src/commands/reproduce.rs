//! `reproduce`: builds everything again from source, and compares with what was published.

mod tools;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anchorite_image::{
    Contents, Description, Difference, GuestBinary, Image, Layout, first_difference,
};
use anchorite_measurement::digest::Digest;
use anchorite_measurement::launch::Launch;
use anchorite_project::Project;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::build::{Build, admit};
use super::evidence::{Signature, load};
use super::firmware::{self, Source};
use crate::output::{Failure, Output, Status, note};

/// This crate's folder. The command in a release archive does not depend on where it was built.
const BUILT_IN: Option<&str> = match option_env!("ANCHORITE_DIST") {
    Some(_) => None,
    None => Some(env!("CARGO_MANIFEST_DIR")),
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("published").args(["layout", "digest"]).required(true)))]
pub struct Reproduce {
    /// The OCI layout of the published image
    #[arg(conflicts_with_all = ["tee", "cpu", "cloud"])]
    layout: Option<PathBuf>,
    /// The published digest alone. With a layout, a difference can be explained
    #[arg(long, value_name = "sha256:HEX")]
    digest: Option<Digest>,
    #[command(flatten)]
    build: Build,
    /// Anchorite's source code [default: where this program was built from]
    #[arg(long, value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Compile the guest in this folder and keep it for another try [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    target_dir: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    signature: Signature,
}

impl Reproduce {
    pub fn run(self, output: Output) -> Result<()> {
        let layout = self.layout.as_deref().map(Layout::open).transpose()?;
        let digest = layout.as_ref().map(Layout::digest).or(self.digest).context("no digest")?;
        let signed = self.signature.is_given();
        if signed {
            self.signature.verify(digest)?;
        }
        let published = layout.as_ref().map(load).transpose()?;
        let (project, checkout) = (Project::here()?, self.checkout()?);
        // The image is made of the project's files, so this is what ties its tools to their source.
        let tools = tools::check(&project, &project.policy()?)?;
        let lines = |all: bool| {
            let shown = tools.iter().filter(|tool| all || tool.differs().is_some());
            String::from_iter(shown.map(|tool| format!("\n  {tool}")))
        };
        let mut fields =
            json!({ "reproduced": false, "signed": signed, "published": digest, "tools": tools });
        if let Some(part) = tools.iter().find_map(tools::Checked::differs) {
            fields["differs"] = part.into();
            let message = format!("a tool is not what its source gives{}", lines(false));
            bail!(Failure::new(Status::Refused, message).with(fields));
        }
        // The guest takes minutes, so what is known by now is said now.
        for tool in tools.iter().filter(|tool| tool.is_built()) {
            note(tool);
        }
        let (image, elf) = self.rebuild(&project, &checkout, published.as_ref())?;

        let difference = match &published {
            Some(published) => first_difference(published, &image, &elf),
            None => (image.digest() != digest).then(|| Difference {
                part: "digest".into(),
                detail: "give the published layout in place of --digest to learn why".into(),
            }),
        };
        fields["reproduced"] = difference.is_none().into();
        fields["digest"] = json!(image.digest());
        if let Some(difference) = difference {
            fields["differs"] = json!(difference.part);
            let message =
                format!("this source gives {}, not {digest}\n  {difference}", image.digest());
            bail!(Failure::new(Status::Refused, message).with(fields));
        }
        let signature = if signed { "Its signature holds." } else { "No signature was checked." };
        let tools = lines(true);
        output.report(fields, format_args!("Reproduced {digest} from source. {signature}{tools}"))
    }

    /// The image and its guest. It needs no private key, and no signer needs to be current.
    fn rebuild(
        &self,
        project: &Project,
        checkout: &Path,
        published: Option<&Image>,
    ) -> Result<(Image, Vec<u8>)> {
        let build = match published.map(|image| &image.description) {
            Some(&Description { launch, cloud, .. }) => {
                let cpu = if let Launch::Snp { cpu, .. } = launch { Some(cpu) } else { None };
                Build { tee: Some(launch.tee()), cpu, cloud }
            }
            None => Build { ..self.build },
        };
        let policy = build.policy(project)?;
        let memory_mib = admit(project, &policy)?;

        let firmware =
            build.needs_firmware(&policy).then(|| firmware::rebuilt(self.source.source.as_deref()));
        let firmware = firmware.transpose()?;
        note(format_args!("guest: compiling {}", checkout.display()));
        let scratch = tempfile::tempdir()?;
        let target = std::path::absolute(self.target_dir.as_deref().unwrap_or(scratch.path()))?;
        let elf = compile_guest(checkout, &target.join(fingerprint(checkout)?))?;
        let rustc = run(tool("RUSTC", "rustc", checkout).arg("--version"))?;

        let guest = GuestBinary { elf: elf.clone().into(), rustc: rustc.trim() };
        Ok((build.image(Contents::new(guest, &policy)?, memory_mib, firmware)?, elf))
    }

    fn checkout(&self) -> Result<PathBuf> {
        let ours = BUILT_IN.and_then(|folder| Path::new(folder).ancestors().nth(2));
        let folder = self.checkout.as_deref().or(ours).context(
            "this program came without its source code\n  help: give that folder with --checkout",
        )?;
        ensure!(
            folder.join("image/guest/Cargo.toml").is_file(),
            "{} does not hold Anchorite's source code\n  help: give its folder with --checkout",
            folder.display()
        );
        if let Some(file) = anchorite_firmware::recipe_differs(&folder.join("firmware/recipe")) {
            let help = "help: use the anchorite command that is built from that source";
            bail!(
                "{} has another firmware recipe than this program: {file} differs\n  {help}",
                folder.display()
            );
        }
        Ok(folder.into())
    }
}

/// Names the guest's source by its contents. Cargo goes by the times of files, and in a folder that
/// it has used before could hand back the guest of another checkout.
fn fingerprint(checkout: &Path) -> Result<String> {
    let inputs = ["Cargo.toml", "Cargo.lock", "rust-toolchain.toml", "guest", "image/guest"];
    let (mut unread, mut lines) = (Vec::from(inputs.map(|input| checkout.join(input))), Vec::new());
    while let Some(path) = unread.pop() {
        let unreadable = || format!("cannot read {}", path.display());
        if path.is_dir() {
            fs::read_dir(&path)
                .with_context(unreadable)?
                .try_for_each(|entry| entry.map(|entry| unread.push(entry.path())))?;
        } else {
            lines.push(format!(
                "{path:?} {}",
                Digest::of(&fs::read(&path).with_context(unreadable)?)
            ));
        }
    }
    lines.sort();
    Ok(anchorite_wire::fixed::hash(&[lines.concat().as_bytes()]).id().to_string())
}

/// Has the checkout compile its guest in its own way, as it does for the `anchorite` command.
fn compile_guest(checkout: &Path, target: &Path) -> Result<Vec<u8>> {
    let cargo = |arguments: &str| {
        let mut command = tool("CARGO", "cargo", checkout);
        run(command.args(arguments.split(' ')).env("CARGO_TARGET_DIR", target))
    };
    // That build hides the folders of downloaded crates, so they must exist before it starts.
    cargo("tree --locked --package anchorite-kernel --features gateway --edges normal,build")?;
    let messages =
        cargo("build --locked --package anchorite-guest --message-format json-render-diagnostics")?;
    let mut folders = messages.lines().filter_map(|line| {
        serde_json::from_str::<Value>(line).ok()?["out_dir"].as_str().map(PathBuf::from)
    });
    let folder = folders.next_back().context("Cargo did not say where the guest is")?;
    fs::read(folder.join("guest.elf")).context("cannot read the compiled guest")
}

/// Run in the checkout, rustup picks the toolchain that the checkout names.
fn tool(variable: &str, name: &str, checkout: &Path) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or_else(|| name.into()));
    command.current_dir(checkout).stderr(Stdio::inherit());
    command
}

fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().map_err(|error| {
        Failure::new(
            Status::Unreachable,
            format!("cannot run {name}: {error}\n  help: install Rust with rustup"),
        )
    })?;
    ensure!(output.status.success(), "{name} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
