//! `measure`: what the hardware will report for an image, as pins.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anchorite_firmware::{Provenance, Variant};
use anchorite_image::{Blob, Description, both, firmware_for};
use anchorite_measurement::digest::{Digest, Measurement};
use anchorite_measurement::hardware::{ChipId, Hardware, Platform, Tcb};
use anchorite_measurement::pins::{Expected, Pins};
use anchorite_measurement::predict::Reported;
use anchorite_project::{Project, files};
use anchorite_wire::policy::Tee;
use anchorite_wire::text::check_name;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::build::{Build, path_field};
use super::evidence::{Signature, read_root};
use crate::output::{Failure, Output, Status, table};
use crate::target::warn;

#[derive(clap::Args)]
pub struct Measure {
    /// The OCI layout of a signed image [default: build the project in this folder]
    #[arg(conflicts_with_all = ["tee", "cpu"])]
    layout: Option<PathBuf>,
    #[command(flatten)]
    build: Build,
    /// Add the release to this pins file, which is made if need be and keeps its other releases
    #[arg(long, value_name = "FILE")]
    add_to: Option<PathBuf>,
    /// Accept only this instance [default: any that the broker admits]
    #[arg(long, value_name = "NAME")]
    #[arg(value_parser = |name: &str| check_name("instance", name).map(|()| name.to_owned()))]
    instance: Option<String>,
    /// Compare with what hardware reported, and name the input that differs: the measurement for
    /// SEV-SNP, or MRTD,RTMR1,RTMR2 for TDX
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    reported: Vec<Measurement>,
    /// Accept a layout with this firmware, which you have checked yourself
    #[arg(long, value_name = "sha256:HEX", requires = "layout")]
    trust_firmware: Option<Digest>,
    #[command(flatten)]
    signature: Signature,
    #[command(flatten)]
    machine: Machine,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What else the pins ask of the machine")]
struct Machine {
    /// The oldest firmware to accept, as Genoa:snp=28,microcode=88 or TDX:evaluation=20. Repeat it
    /// for each platform; any other is then refused [default for SEV-SNP: what fixes CVE-2025-0033]
    #[arg(long, value_name = "PLATFORM:NAME=N,...", value_parser = minimum_tcb)]
    min_tcb: Vec<(Platform, Tcb)>,
    /// Accept only these chips, by the `chip_id` that `verify --json` prints
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    chip: Vec<ChipId>,
    /// For TDX: accept only these values of RTMR0, which covers the size and layout of memory
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    rtmr0: Vec<Measurement>,
    /// Trust this certificate in place of AMD's or Intel's root. Its holder can forge evidence
    #[arg(long, value_name = "FILE")]
    root: Option<PathBuf>,
}

const NO_TEE: &str = "an image with no TEE has no measurement";

impl Measure {
    pub fn run(self, output: Output) -> Result<()> {
        let hardware = self.machine.read()?;
        let (mut pins, mut fields) = match &self.layout {
            Some(layout) => self.of_layout(layout, hardware)?,
            None => self.of_project(hardware)?,
        };
        let release = pins.releases.first().context(NO_TEE)?;
        let values = match &release.expect {
            Expected::Snp(pin) => {
                vec![("measurement", pin.measurement.to_string()), ("cpu", pin.cpu.to_string())]
            }
            Expected::Tdx(pin) => vec![
                ("mrtd", pin.mrtd.to_string()),
                ("mrtd_two_pass", pin.mrtd_two_pass.to_string()),
                ("rtmr1", pin.rtmr1.to_string()),
                ("rtmr2", pin.rtmr2.to_string()),
            ],
        };
        let values = [vec![("digest", release.digest.to_string())], values].concat();
        values.iter().for_each(|(name, value)| fields[name] = json!(value));
        let mut text = table(values.into_iter().map(|(name, value)| [name.into(), value]));

        if !self.reported.is_empty() {
            if let Err(mismatch) = pins.release_for(&self.reported(pins.tee)?) {
                bail!(Failure::new(Status::Refused, mismatch).with(json!({ "matches": false })));
            }
            fields["matches"] = true.into();
            text += "\nThe reported values match.";
        }
        if let Some(path) = &self.add_to {
            let all = add_to(path, &pins).with_context(|| path.display().to_string())?;
            (pins.hardware, pins.instance) = (all.hardware, all.instance);
            fields["pins_file"] = path_field(&std::path::absolute(path)?);
        }
        let pins = pins.with_default_minimum();
        match fields["pins_file"].as_str() {
            Some(path) => write!(text, "\nThe pins are in {path}")?,
            None => text += "\nTo keep these as pins, add --add-to FILE.",
        }
        warn(&pins);
        fields["pins"] = json!(pins);
        output.report(fields, text)
    }

    fn of_project(&self, hardware: Hardware) -> Result<(Pins, Value)> {
        ensure!(
            !self.signature.is_given(),
            "a signature is for a layout\n  help: name the layout's folder"
        );
        let project = Project::here()?;
        let policy = self.build.policy(&project)?;
        ensure!(policy.tee != Tee::None, "{NO_TEE}\n  help: add --tee snp or --tee tdx");
        let built = self.build.assemble(&project, &policy)?;
        let (pins, saved) = both(|| built.image.pins(), || built.save());
        saved?;
        let (pins, mut fields) = (self.narrowed(pins?, hardware)?, built.fields());
        // `--add-to` may name this very file, whose releases must then be kept.
        if self.add_to.is_none() {
            let path = built.folder.join("pins.json");
            Blob::new(pins.clone().with_default_minimum().to_json().into()).save(&path)?;
            fields["pins_file"] = path_field(&path);
        }
        Ok((pins, fields))
    }

    fn of_layout(&self, folder: &Path, hardware: Hardware) -> Result<(Pins, Value)> {
        let (image, folder) = (self.signature.signed_image(folder)?, std::path::absolute(folder)?);
        let tee = image.description.launch.tee();
        let (variant, firmware) = firmware_for(tee).zip(image.firmware.as_ref()).context(NO_TEE)?;
        self.check_firmware(&image.description, variant, firmware.digest())?;
        let fields = json!({
            "tee": tee,
            "image": path_field(&image.boot_file_path(&folder)),
            "firmware": path_field(&firmware.path(&folder)),
            "layout": path_field(&folder),
        });
        Ok((self.narrowed(image.pins()?, hardware)?, fields))
    }

    fn narrowed(&self, pins: Pins, hardware: Hardware) -> Result<Pins> {
        Ok(Pins { instance: self.instance.clone(), ..pins.requiring(hardware)? })
    }

    /// Any firmware has a measurement, but only ours ties it to the boot file. What the image says
    /// about its own firmware proves nothing.
    fn check_firmware(&self, image: &Description, variant: Variant, digest: Digest) -> Result<()> {
        let gives = |build: &Provenance| build.digest(variant) == digest;
        if self.trust_firmware == Some(digest)
            || Provenance::known().iter().any(gives)
            || super::firmware::if_built().is_some_and(|ours| gives(&ours.provenance))
        {
            return Ok(());
        }
        let toolchain = image.firmware.iter().flat_map(|it| it.toolchain.values());
        bail!(Failure::new(
            Status::Refused,
            format!(
                "the image's firmware, {digest}, is neither a known build nor the one built here, so it \
                 might start anything\n  the image says that it was built with {:?}\n  help: run `anchorite \
                 firmware build` with those tools, or check it elsewhere and pass --trust-firmware",
                Vec::from_iter(toolchain)
            )
        ))
    }

    fn reported(&self, tee: Tee) -> Result<Reported> {
        match (tee, &self.reported[..]) {
            (Tee::Snp, &[measurement]) => Ok(Reported::Snp { measurement }),
            (Tee::Tdx, &[mrtd, rtmr1, rtmr2]) => Ok(Reported::Tdx { mrtd, rtmr1, rtmr2 }),
            _ => bail!("--reported takes one value for SEV-SNP, and MRTD,RTMR1,RTMR2 for TDX"),
        }
    }
}

impl Machine {
    fn read(&self) -> Result<Hardware> {
        let mut hardware = Hardware {
            chips: self.chip.iter().cloned().collect(),
            rtmr0: self.rtmr0.iter().copied().collect(),
            root: self.root.as_deref().map(read_root).transpose()?,
            ..Hardware::default()
        };
        for (platform, tcb) in &self.min_tcb {
            let earlier = hardware.minimum_tcb.insert(*platform, tcb.clone());
            ensure!(earlier.is_none(), "--min-tcb is given twice for {platform}");
        }
        Ok(hardware)
    }
}

fn minimum_tcb(text: &str) -> Result<(Platform, Tcb), String> {
    let (platform, tcb) =
        text.split_once(':').ok_or("name the platform first, as in Genoa:snp=28")?;
    Ok((platform.parse()?, tcb.parse()?))
}

/// Gives the pins that the file now holds.
fn add_to(path: &Path, new: &Pins) -> Result<Pins> {
    let pins = match path.try_exists()? {
        true => {
            Pins::parse(&files::read_text(path)?)?.without_default_minimum().merged(new.clone())?
        }
        false => new.clone(),
    };
    let pins = pins.with_default_minimum();
    files::write(path, pins.to_json()).map(|()| pins)
}
