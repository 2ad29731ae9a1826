//! A starter project whose `run` has the model's gVNIC in place of the virtio card.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::process::Command;

use anchorite_client::{Agent, CellFile};
use anchorite_gvnic_model::{Card, Format, Settings, Trick};
use anchorite_tests::cloud::{CloudNetwork, qemu_named};
use anchorite_tests::{PATIENCE, Project};
use futures_util::future::try_join_all;
use serde_json::json;
use tempfile::TempDir;

/// The smallest rings that the driver takes, which wrap soonest.
pub const SMALL_RINGS: u16 = 128;

/// The size of the guest's shared pool.
const POOL: u64 = 4 << 20;

/// Drops the launcher's card, and puts the VM's RAM where the model can reach it.
const WRAPPER: &str = r#"#!/bin/bash
kept=()
while (($#)); do
  [[ $1 == -device && $2 == virtio-net-pci,* ]] && shift 2 && continue
  [[ $1 == -m ]] && kept+=(-object "memory-backend-memfd,id=ram,size=$2M" -machine memory-backend=ram)
  kept+=("$1") && shift
done
mapfile -t card < "${0%/*}/arguments"
exec "${0%/*}/newer-qemu" "${kept[@]}" "${card[@]}"
"#;

pub struct Rig {
    pub project: Project,
    folder: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let qemu = folder.path().join("qemu");
        fs::write(&qemu, WRAPPER).unwrap();
        fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::symlink(newer_qemu(), folder.path().join("newer-qemu")).unwrap();
        Self { project: Project::starter().with_variable("ANCHORITE_QEMU", qemu), folder }
    }

    /// The card that the next boot has.
    pub fn plug(&self, format: Format, entries: u16, tricks: &[Trick]) -> Card {
        let sockets = tempfile::tempdir_in(&self.folder).unwrap().keep();
        let card = Card::start(&sockets, Settings { format, entries, tricks: tricks.into() });
        let card = card.unwrap();
        let arguments = card.qemu_arguments("cable").join("\n");
        fs::write(self.folder.path().join("arguments"), arguments).unwrap();
        card
    }
}

/// Checks too that the card was given no memory beyond a stretch as long as the pool.
#[track_caller]
pub fn assert_kept_the_rules(card: &Card) {
    let report = card.report();
    assert!(report.violations.is_empty() && report.memory_span <= POOL, "{report:?}");
}

/// Gives a VM `card` on `network`, and RAM that the card can reach.
pub fn connect_card(qemu: &mut Command, card: &Card, network: &CloudNetwork) {
    qemu.args(["-m", "512", "-object", "memory-backend-memfd,id=ram,size=512M"])
        .args(["-machine", "memory-backend=ram"])
        .args(network.cable())
        .args(card.qemu_arguments("cable"));
}

/// A QEMU that has vfio-user.
pub fn newer_qemu() -> PathBuf {
    qemu_named("qemu")
}

/// Has texts of these lengths echoed at the same time. Any answer that comes must be right.
pub fn echo(cell: &CellFile, lengths: &[usize]) -> Result<(), anchorite_client::Error> {
    let calls = async {
        let agent = &Agent::connect(cell.endpoint.clone(), cell.key.clone()).await?;
        let calls = lengths.iter().map(|&length| async move {
            let mut random = fastrand::Rng::with_seed(length as u64);
            let text = String::from_iter((0..length).map(|_| random.alphanumeric()));
            let arguments = json!({ "text": text }).to_string();
            let called = agent.call("echo", &arguments, None, |_| ()).await?;
            assert!(called.text == text, "{length} bytes came back as {:.100}", called.text);
            Ok(())
        });
        try_join_all(calls).await.map(drop)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, calls).await.expect("the calls end") })
}
