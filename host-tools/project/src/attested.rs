//! `attested/NAME.json`: the pins of a server that must show evidence from hardware.

use std::path::{Path, PathBuf};

use anchorite_measurement::evidence::inference::ProviderPins;
use anchorite_measurement::pins::Pins;
use anchorite_wire::attested::{Demand, PINS_BYTES, ServerKind};
use anchorite_wire::text::minify;
use anyhow::{Context as _, Result, bail, ensure};

use crate::files;

pub fn path(root: &Path, server: &str) -> PathBuf {
    root.join("attested").join(format!("{server}.json"))
}

/// Gives `demand` the server's pins, in one spelling.
pub fn fill(demand: &mut Demand, root: &Path, server: &str) -> Result<()> {
    let path = path(root, server);
    let shown = path.display();
    match demand.kind {
        _ if path.exists() => {}
        ServerKind::Anchorite => {
            bail!("it has no pins\n  help: copy that VM's pins file to {shown}")
        }
        _ => bail!("it has no pins\n  help: `anchorite attest pin {server}`"),
    }
    let text = files::read_text(&path)?;
    let json = match demand.kind {
        ServerKind::Anchorite => Pins::parse(&text).with_context(|| shown.to_string())?.to_json(),
        _ => ProviderPins::parse(&text).with_context(|| shown.to_string())?.to_json(),
    };
    demand.pins = minify(&json);
    ensure!(
        demand.pins.len() <= PINS_BYTES,
        "{shown} has over {PINS_BYTES} bytes\n  help: remove the releases that no longer run"
    );
    Ok(())
}
