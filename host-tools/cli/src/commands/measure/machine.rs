//! The options of `measure` that say what the pins ask of the machine.

use std::path::PathBuf;

use anchorite_measurement::digest::Measurement;
use anchorite_measurement::evidence::saved;
use anchorite_measurement::hardware::{ChipId, Hardware, Platform, Tcb, TcbStatus};
use anchorite_wire::Time;
use anyhow::{Context as _, Result, ensure};

use crate::commands::evidence::read_root;

#[derive(clap::Args)]
#[command(next_help_heading = "What else the pins ask of the machine")]
pub struct Machine {
    /// The oldest firmware to accept, as Genoa:snp=30,microcode=91 or TDX:module=11. Repeat it for
    /// each platform; any other is then refused. TDX:evaluation=N holds to that edition of Intel's
    /// ratings, in place of the newest. To go below a default, give it each time
    /// [default: the generation of --cpu, with the fixes known to this release]
    #[arg(long, value_name = "PLATFORM:NAME=N,...", value_parser = minimum_tcb)]
    min_tcb: Vec<(Platform, Tcb)>,
    /// For SEV-SNP: accept only hosts that cannot read even the ciphertext of the VM's memory
    #[arg(long)]
    ciphertext_hiding: bool,
    /// For TDX: accept these ratings of Intel's besides UpToDate. Give it each time
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    accept_tcb_status: Vec<TcbStatus>,
    /// Accept only these chips, by the `chip_id` that `verify --json` prints
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    chip: Vec<ChipId>,
    /// For TDX: accept only these values of RTMR0, which covers the size and layout of memory
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    rtmr0: Vec<Measurement>,
    /// With --cloud: accept only these values of MRTD, which covers the provider's firmware
    /// [default for gcp: any that Google endorses]
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    mrtd: Vec<Measurement>,
    /// With --cloud gcp: accept only these hashes of the firmware's variable store, which is the
    /// second event of RTMR0 [default: that of the endorsed firmware]
    #[arg(long, value_name = "HEX", value_delimiter = ',')]
    variable_store: Vec<Measurement>,
    /// With --cloud gcp: the least security version in Google's endorsement. To go below the
    /// default, give it each time [default: the newest known to this release]
    #[arg(long, value_name = "N")]
    min_firmware_svn: Option<u32>,
    /// With --cloud gcp: accept only firmware that Google has endorsed since this date. To go below
    /// the default, give it each time [default: that of the builds known to this release]
    #[arg(long, value_name = "DATE", value_parser = saved::time)]
    endorsed_since: Option<Time>,
    /// Trust this certificate in place of the vendors' roots. Its holder can forge evidence
    #[arg(long, value_name = "FILE")]
    root: Option<PathBuf>,
}

impl Machine {
    pub fn read(&self) -> Result<Hardware> {
        let mut hardware = Hardware {
            ciphertext_hiding: self.ciphertext_hiding,
            tcb_statuses: self.accept_tcb_status.iter().copied().collect(),
            chips: self.chip.iter().cloned().collect(),
            rtmr0: self.rtmr0.iter().copied().collect(),
            mrtd: self.mrtd.iter().copied().collect(),
            variable_stores: self.variable_store.iter().copied().collect(),
            minimum_firmware_svn: self.min_firmware_svn,
            endorsed_since: self.endorsed_since.map(|time| time / 1000),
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

pub fn minimum_tcb(text: &str) -> Result<(Platform, Tcb)> {
    let (platform, tcb) =
        text.split_once(':').context("name the platform first, as in Genoa:snp=30")?;
    Ok((platform.parse()?, tcb.parse()?))
}
