//! `measure`: what the hardware will report for an image, as pins.

mod machine;

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anchorite_firmware::{Provenance, Variant};
use anchorite_image::{Blob, Description, Package, both, firmware_for};
use anchorite_measurement::digest::{Digest, Measurement};
use anchorite_measurement::hardware::{Hardware, Platform};
use anchorite_measurement::launch::Cloud;
use anchorite_measurement::pins::{Expected, Pins};
use anchorite_measurement::predict::Reported;
use anchorite_measurement::provider::ENDORSEMENT_CAVEAT;
use anchorite_project::{Project, files};
use anchorite_wire::name::check_name;
use anchorite_wire::policy::Tee;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use self::machine::Machine;
pub use self::machine::minimum_tcb;
use super::build::{Build, path_field};
use super::checks::provider_line;
use super::evidence::Signature;
use crate::output::{Failure, Output, Status, note, table};
use crate::target::warn;

#[derive(clap::Args)]
pub struct Measure {
    /// The OCI layout of a signed image [default: build the project in this folder]
    #[arg(conflicts_with_all = ["tee", "cpu", "cloud"])]
    layout: Option<PathBuf>,
    #[command(flatten)]
    build: Build,
    /// Add the release to this pins file, which is made if need be and keeps its other releases
    #[arg(long, value_name = "FILE")]
    add_to: Option<PathBuf>,
    /// Accept only this instance. A principal's commands need pins that name one
    #[arg(long, value_name = "NAME")]
    #[arg(value_parser = |name: &str| check_name("instance", name).map(|()| name.to_owned()))]
    instance: Option<String>,
    /// Compare with what hardware reported, and name the input that differs: the measurement for
    /// SEV-SNP, MRTD,RTMR1,RTMR2 for TDX, RTMR1 with --cloud, or PCR0,PCR1,PCR2 for Nitro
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

const NO_TEE: &str = "an image with no TEE has no measurement";

impl Measure {
    pub fn run(self, output: Output) -> Result<()> {
        let hardware = self.machine.read()?;
        let (measured, mut fields) = match &self.layout {
            Some(layout) => self.of_layout(layout)?,
            None => self.of_project(&hardware)?,
        };
        let release = measured.releases.first().context(NO_TEE)?;
        let earlier = self.add_to.as_deref().map(read_if_present).transpose()?.flatten();
        let all = measured.clone().to_save(earlier.clone(), hardware);
        let all = match self.add_to.as_ref().filter(|_| earlier.is_some()) {
            Some(path) => all.with_context(|| path.display().to_string())?,
            None => all?,
        };
        let pins = Pins { releases: measured.releases.clone(), ..all.clone() };
        let values = match &release.expect {
            Expected::Snp(pin) => {
                vec![("measurement", pin.measurement.to_string()), ("cpu", pin.cpu.to_string())]
            }
            Expected::TdxDisk(pin) => vec![("rtmr1", pin.rtmr1.to_string())],
            Expected::Nitro(pin) => vec![
                ("pcr0", pin.pcr0.to_string()),
                ("pcr1", pin.pcr1.to_string()),
                ("pcr2", pin.pcr2.to_string()),
            ],
            Expected::Tdx(pin) => vec![
                ("mrtd", pin.mrtd.to_string()),
                ("mrtd_two_pass", pin.mrtd_two_pass.to_string()),
                ("rtmr1", pin.rtmr1.to_string()),
                ("rtmr2", pin.rtmr2.to_string()),
            ],
        };
        let project =
            Vec::from_iter(release.claims.iter().map(|it| ("project", it.project.clone())));
        let values = [vec![("digest", release.digest.to_string())], project, values].concat();
        values.iter().for_each(|(name, value)| fields[name] = json!(value));
        let mut text = table(values.into_iter().map(|(name, value)| [name.into(), value]));

        if !self.reported.is_empty() {
            if let Err(mismatch) = pins.release_for(&self.reported(&release.expect)?) {
                bail!(Failure::new(Status::Refused, mismatch).with(json!({ "matches": false })));
            }
            fields["matches"] = true.into();
            text += "\nThe reported values match.";
        }
        if let Some(path) = &self.add_to {
            save(path, &all, earlier.as_ref())?;
            fields["pins_file"] = path_field(&std::path::absolute(path)?);
        }
        match fields["pins_file"].as_str() {
            Some(path) => write!(text, "\nThe pins are in {path}")?,
            None => text += "\nTo keep these as pins, add --add-to FILE.",
        }
        text += &provider_line(release.expect.provider(), &mut fields);
        warn(&pins);
        if let Some(missing) = pins.missing_pin() {
            note(format_args!(
                "warning: these pins accept no VM yet: {missing}. The refusal of a VM that you \
                 have started yourself shows the value"
            ));
        }
        if pins.uses_endorsements() {
            note(format_args!("note: {ENDORSEMENT_CAVEAT}"));
        } else if pins.cloud() == Some(Cloud::Gcp) {
            note(
                "note: with --mrtd no endorsement is used or logged, so an audit needs pins that \
                 name the firmware of every boot in the log",
            );
        }
        if pins.is_below_defaults() {
            note("warning: these pins accept firmware with known flaws, which the defaults refuse");
        }
        if pins.hardware.minimum_tcb.contains_key(&Platform::Milan) {
            note("warning: these pins accept Milan chips, whose signing keys can be extracted");
        }
        fields["pins"] = json!(pins);
        output.report(fields, text)
    }

    fn of_project(&self, hardware: &Hardware) -> Result<(Pins, Value)> {
        ensure!(
            !self.signature.is_given(),
            "a signature is for a layout\n  help: name the layout's folder"
        );
        let project = Project::here()?;
        let policy = self.build.policy(&project)?;
        ensure!(
            policy.tee != Tee::None,
            "{NO_TEE}\n  help: add --tee snp, --tee tdx or --tee nitro"
        );
        let built = self.build.assemble(&project, &policy)?;
        let (pins, saved) = both(|| built.image.pins(), || built.save());
        saved?;
        let pins = self.with_instance(pins?);
        let mut fields = built.fields();
        // `--add-to` may name this very file, whose releases must then be kept.
        if self.add_to.is_none() {
            let path = built.folder.join("pins.json");
            Blob::new(pins.clone().to_save(None, hardware.clone())?.to_json().into())
                .save(&path)?;
            fields["pins_file"] = path_field(&path);
        }
        Ok((pins, fields))
    }

    fn of_layout(&self, folder: &Path) -> Result<(Pins, Value)> {
        let image = self.signature.signed_image(folder)?;
        let folder = std::path::absolute(folder)?;
        let tee = image.description.launch.tee();
        let mut fields = json!({
            "tee": tee,
            "image": path_field(&image.boot_file_path(&folder)),
            "firmware": image.firmware.as_ref().map(|firmware| path_field(&firmware.path(&folder))),
            "layout": path_field(&folder),
        });
        if let Some((kind, package)) = image.description.package().zip(image.package.as_ref()) {
            ensure!(
                self.trust_firmware.is_none(),
                "--trust-firmware has no meaning for an image for a cloud, which holds no firmware"
            );
            let path = path_field(&package.path(&folder));
            match kind {
                Package::Disk(cloud) => (fields["cloud"], fields["disk"]) = (json!(cloud), path),
                Package::Enclave => fields["eif"] = path,
            }
        } else {
            let (variant, firmware) =
                firmware_for(tee).zip(image.firmware.as_ref()).context(NO_TEE)?;
            self.check_firmware(&image.description, variant, firmware.digest())?;
        }
        Ok((self.with_instance(image.pins()?), fields))
    }

    fn with_instance(&self, pins: Pins) -> Pins {
        Pins { instance: self.instance.clone(), ..pins }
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

    fn reported(&self, expected: &Expected) -> Result<Reported> {
        let zero = Measurement::default();
        Ok(match (expected, &self.reported[..]) {
            (Expected::Snp(_), &[measurement]) => Reported::Snp { measurement },
            (Expected::Tdx(_), &[mrtd, rtmr1, rtmr2]) => Reported::Tdx { mrtd, rtmr1, rtmr2 },
            (Expected::TdxDisk(_), &[rtmr1]) => Reported::Tdx { mrtd: zero, rtmr1, rtmr2: zero },
            (Expected::Nitro(_), &[pcr0, pcr1, pcr2]) => Reported::Nitro { pcr0, pcr1, pcr2 },
            _ => bail!(
                "--reported takes one value for SEV-SNP, MRTD,RTMR1,RTMR2 for TDX, RTMR1 alone for \
                 a cloud's disk, and PCR0,PCR1,PCR2 for Nitro"
            ),
        })
    }
}

fn read_if_present(path: &Path) -> Result<Option<Pins>> {
    let read = || match path.try_exists()? {
        true => anyhow::Ok(Some(Pins::parse(&files::read_text(path)?)?)),
        false => Ok(None),
    };
    read().with_context(|| path.display().to_string())
}

/// Writes `pins` in place of the `earlier` ones.
fn save(path: &Path, pins: &Pins, earlier: Option<&Pins>) -> Result<()> {
    files::write(path, pins.to_json()).with_context(|| path.display().to_string())?;
    if earlier.is_some_and(Pins::is_below_defaults) && !pins.is_below_defaults() {
        note(format_args!(
            "note: {} is raised to this release's minimum firmware, so a host with older firmware is now refused",
            path.display()
        ));
    }
    Ok(())
}
