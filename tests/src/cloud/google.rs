//! A trust domain on Google Cloud, as the platform model plays it.

use std::process::Command;

use anchorite_model::vendor::{Endorsed, Google, Service};
use anchorite_model::{Trick, Vendor};
use anchorite_wire::policy::Tee;
use serde_json::json;

use super::CloudNetwork;
use crate::tee::{Host, model};
use crate::{Project, Ran};

impl Host {
    /// A TDX host whose stand-in service also has Google's endorsement of its firmware.
    pub fn of_google(project: Project) -> Self {
        let mut host = Self::new(project, Tee::Tdx);
        let Vendor::Intel(intel) = &host.vendor else { unreachable!() };
        let google = Google::under(intel).documents(Endorsed::default());
        host.service = Service::start([host.vendor.documents(), google].concat()).unwrap();
        host
    }

    /// The model, on the disk in `archive`, a file in the project's folder from `anchorite disk`.
    pub fn uploaded(&self, archive: &str, network: &CloudNetwork, tricks: &[Trick]) -> Command {
        let mut model = self.without_card(archive, tricks);
        model.args(network.virtio_card());
        model
    }

    /// The same, with as yet no network card.
    pub fn without_card(&self, archive: &str, tricks: &[Trick]) -> Command {
        let mut tar = Command::new("tar");
        tar.args(["-xzf", archive]).current_dir(&self.project.root);
        Ran::of(tar, b"").ok();
        let mut model = self.trust_domain(4, tricks);
        model.args(["-drive", "file=disk.raw,format=raw"]);
        model
    }

    /// A trust domain with nothing to boot yet. From a disk, our firmware only starts the model's hypervisor.
    pub fn trust_domain(&self, vcpus: u32, tricks: &[Trick]) -> Command {
        let firmware = self.project.json(&["firmware", "build"])["tdx"].take();
        let object = json!({ "qom-type": "tdx-guest", "id": "tee", "quote-generation-socket": {} });
        let mut command = Command::new(model());
        command
            .current_dir(&self.project.root)
            .args(["-machine", "q35,confidential-guest-support=tee,sata=off,smbus=off,vmport=off"])
            .args(["-accel", "kvm", "-cpu", "host", "-smp", &vcpus.to_string(), "-m", "512"])
            .args(["-object", &object.to_string(), "-bios", firmware.as_str().unwrap()])
            .args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"]);
        self.prepare(command, tricks)
    }
}
