//! `measure`: what the hardware will report for an image, as pins.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anchorite_firmware::{Provenance, Variant};
use anchorite_image::{Blob, Image, firmware_for};
use anchorite_measurement::digest::{Digest, Measurement};
use anchorite_measurement::pins::{Expected, Pins};
use anchorite_measurement::predict::Reported;
use anchorite_project::{Project, files};
use anchorite_wire::policy::Tee;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::build::{Build, path_field};
use super::evidence::Signature;
use crate::output::{Failure, Output, Status, table};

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
    /// Compare with what hardware reported, and name the input that differs: the measurement for
    /// SEV-SNP, or MRTD,RTMR1,RTMR2 for TDX
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    reported: Vec<Measurement>,
    /// Accept a layout with this firmware, which you have checked yourself
    #[arg(long, value_name = "sha256:HEX", requires = "layout")]
    trust_firmware: Option<Digest>,
    #[command(flatten)]
    signature: Signature,
}

const NO_TEE: &str = "an image with no TEE has no measurement";

impl Measure {
    pub fn run(self, output: Output) -> Result<()> {
        let (pins, mut fields) = match &self.layout {
            Some(layout) => self.of_layout(layout)?,
            None => self.of_project()?,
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
            add_to(path, &pins).with_context(|| path.display().to_string())?;
            fields["pins_file"] = path_field(&std::path::absolute(path)?);
        }
        match fields["pins_file"].as_str() {
            Some(path) => write!(text, "\nThe pins are in {path}")?,
            None => text += "\nTo keep these as pins, add --add-to FILE.",
        }
        fields["pins"] = json!(pins);
        output.report(fields, text)
    }

    fn of_project(&self) -> Result<(Pins, Value)> {
        ensure!(
            !self.signature.is_given(),
            "a signature is for a layout\n  help: name the layout's folder"
        );
        let tee = self.build.tee.map_or_else(|| anyhow::Ok(Project::here()?.policy()?.tee), Ok)?;
        ensure!(tee != Tee::None, "{NO_TEE}\n  help: add --tee snp or --tee tdx");
        let built = self.build.write()?;
        let (pins, mut fields) = (built.image.pins()?, built.fields());
        // `--add-to` may name this very file, whose releases must then be kept.
        if self.add_to.is_none() {
            let path = built.folder.join("pins.json");
            Blob::new(pins.to_json().into()).save(&path)?;
            fields["pins_file"] = path_field(&path);
        }
        Ok((pins, fields))
    }

    fn of_layout(&self, folder: &Path) -> Result<(Pins, Value)> {
        let (image, folder) = (self.signature.signed_image(folder)?, std::path::absolute(folder)?);
        let tee = image.description.launch.tee();
        let (variant, firmware) = firmware_for(tee).zip(image.firmware.as_ref()).context(NO_TEE)?;
        self.check_firmware(&image, variant, firmware.digest())?;
        let fields = json!({
            "tee": tee,
            "image": path_field(&image.boot_file.path(&folder)),
            "firmware": path_field(&firmware.path(&folder)),
            "layout": path_field(&folder),
        });
        Ok((image.pins()?, fields))
    }

    /// Any firmware has a measurement, but only ours ties it to the boot file. What the image says
    /// about its own firmware proves nothing.
    fn check_firmware(&self, image: &Image, variant: Variant, digest: Digest) -> Result<()> {
        let gives = |build: &Provenance| build.digest(variant) == digest;
        if self.trust_firmware == Some(digest)
            || Provenance::known().iter().any(gives)
            || super::firmware::if_built().is_some_and(|ours| gives(&ours.provenance))
        {
            return Ok(());
        }
        let toolchain = image.description.firmware.iter().flat_map(|it| it.toolchain.values());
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

fn add_to(path: &Path, new: &Pins) -> Result<()> {
    let pins = match path.try_exists()? {
        true => Pins::parse(&files::read_text(path)?)?.merged(new.clone())?,
        false => new.clone(),
    };
    files::write(path, pins.to_json())
}
