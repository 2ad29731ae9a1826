//! The verifier: on evidence from real hardware, and on evidence under a test root.

mod cloud_broker;
mod cloud_pins;
mod damage;
mod disk;
mod enclave;
mod endorsement;
mod floors;
mod forms;
mod gpu;
mod live;
mod policy;
mod real;
mod services;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anchorite_measurement::digest::{Digest, Measurement};
use anchorite_measurement::launch::Cpu;
use anchorite_measurement::pins::{Expected, Pins, Release, SnpPin, TdxPin};
use anchorite_model::vendor::{Document, Service};
use anchorite_tests::{Ran, anchorite, recorded};
use anchorite_wire::keys::SecretKey;
use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder with its own cache, whose commands can reach no service but its stand-in.
struct Scratch {
    folder: TempDir,
    service: Service,
}

/// A piece of recorded evidence.
struct Case {
    folder: PathBuf,
    expected: Value,
}

impl Scratch {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), service: Service::start(Vec::new()).unwrap() }
    }

    fn serve(&mut self, documents: Vec<Document>) {
        self.service = Service::start(documents).unwrap();
    }

    /// Gives the file's path.
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().into()
    }

    fn cache(&self) -> PathBuf {
        self.folder.path().join("anchorite/collateral")
    }

    fn command(&self, arguments: &[impl AsRef<str>], service: &str) -> Command {
        let mut command = Command::new(anchorite());
        command.args(arguments.iter().map(AsRef::as_ref)).current_dir(self.folder.path());
        command.env("XDG_CACHE_HOME", self.folder.path());
        command.env("ANCHORITE_AMD_KDS", service).env("ANCHORITE_INTEL_PCS", service);
        command.env("ANCHORITE_GOOGLE_FIRMWARE", service);
        command.env("ANCHORITE_NVIDIA_RIM", service).env("ANCHORITE_NVIDIA_OCSP", service);
        command
    }

    fn run(&self, arguments: &[impl AsRef<str>]) -> Ran {
        Ran::of(self.command(arguments, &self.service.url()), b"")
    }

    /// Runs `evidence` on a case. Each of `changes` replaces an option, adds one, or with an empty
    /// value removes it.
    fn check(&self, case: &Case, changes: &[(&str, &str)]) -> Ran {
        let mut options = case.options();
        options.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let added = changes.iter().filter(|(_, value)| !value.is_empty());
        let options = options.iter().map(|(name, value)| (*name, &**value)).chain(added.copied());
        let options = options.map(|(name, value)| format!("--{name}={value}"));
        let kind = if case.text("kind") == "nvidia" { "gpu" } else { case.text("kind") };
        let fixed = ["evidence", kind, "--json"].map(String::from);
        self.run(&Vec::from_iter(fixed.into_iter().chain(options)))
    }

    /// Like [`Self::check`], with other contents for one option's file.
    fn check_with(&self, case: &Case, option: &str, bytes: impl AsRef<[u8]>) -> Ran {
        self.check(case, &[(option, &self.write(option, bytes))])
    }
}

impl Case {
    fn named(name: &str) -> Self {
        Self::at(recorded(name))
    }

    /// Every case of a kind.
    fn all(kind: &str) -> Vec<Self> {
        let folder = recorded(kind);
        let all =
            Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| Self::at(it.unwrap().path())));
        assert!(!all.is_empty());
        all
    }

    fn at(folder: PathBuf) -> Self {
        let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap());
        Self { folder, expected: expected.unwrap() }
    }

    fn text(&self, name: &str) -> &str {
        self.expected[name].as_str().unwrap()
    }

    fn options(&self) -> Vec<(&'static str, String)> {
        let files = [
            ("report", "report.bin"),
            ("vek", "vcek.der"),
            ("vek", "vlek.der"),
            ("chain", "chain.pem"),
            ("crl", "crl.der"),
            ("quote", "quote.bin"),
            ("document", "document.cbor"),
            ("driver-rim", "driver_rim.xml"),
            ("vbios-rim", "vbios_rim.xml"),
            ("collateral", "collateral.json"),
            ("event-log", "ccel.bin"),
            ("event-log", "event_log.json"),
        ];
        let present = files.into_iter().filter(|(_, file)| self.folder.join(file).exists());
        let files = present.map(|(option, file)| (option, self.path(file)));
        files.chain([("at", self.text("valid_at").into())]).collect()
    }

    fn path(&self, file: impl AsRef<Path>) -> String {
        self.folder.join(file).to_str().unwrap().into()
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.folder.join(file)).unwrap()
    }
}

fn broker() -> SecretKey {
    SecretKey::from_seed([1; 32])
}

fn snp_pins(measurement: Measurement) -> Pins {
    let cpu = Cpu::Genoa;
    let memory = Measurement::default();
    pins(Expected::Snp(SnpPin {
        measurement,
        cpu,
        vcpus: 1,
        features: 1,
        memory,
        reset_address: 0,
    }))
}

fn tdx_pins([mrtd, rtmr1, rtmr2]: [Measurement; 3], variables: Option<Measurement>) -> Pins {
    let authenticode = Measurement::default();
    pins(Expected::Tdx(TdxPin { mrtd, mrtd_two_pass: mrtd, rtmr1, rtmr2, authenticode, variables }))
}

fn pins(expect: Expected) -> Pins {
    Pins::for_release(
        broker().public(),
        Release { digest: Digest::of(b"release"), expect, claims: None },
    )
}

fn flipped(mut bytes: Vec<u8>, offset: usize) -> Vec<u8> {
    bytes[offset] ^= 1;
    bytes
}

#[track_caller]
fn accepted(ran: Ran) -> Value {
    assert_eq!((ran.status, &ran.json()["accepted"]), (Some(0), &true.into()), "{ran:#?}");
    ran.json()
}

/// The evidence is authentic, and the check with this name refuses it in these words.
#[track_caller]
fn refused(ran: Ran, check: &str, words: &str) {
    assert_eq!(ran.json()["authentic"], true, "{ran:#?}");
    failed(ran, check, words);
}

/// The evidence is not authentic, and the check with this name says so in these words.
#[track_caller]
fn unproven(ran: Ran, check: &str, words: &str) {
    assert_eq!(ran.json()["authentic"], false, "{ran:#?}");
    failed(ran, check, words);
}

#[track_caller]
fn failed(ran: Ran, check: &str, words: &str) {
    let fields = ran.json();
    let is_it = |it: &Value| {
        it["name"] == check
            && it["result"] == "failed"
            && it["detail"].as_str().unwrap().contains(words)
    };
    let is_named = fields["checks"].as_array().is_some_and(|checks| checks.iter().any(is_it));
    assert!(
        is_named && ran.status == Some(1) && fields["accepted"] == false,
        "{check}: {words}: {ran:#?}"
    );
}
