//! Decides whether a model's provider runs a pinned release on sound hardware, behind a given TLS key.
//!
//! A [`Document`] is held to [`ProviderPins`]: by [`Document::verify`] as it comes, by
//! [`Document::check`] in a log, and by [`Document::check_saved`] in a file.

mod document;
mod gpus;
mod near;
mod pins;
mod tinfoil;

use anchorite_wire::attested::{NotAttested, ServerKind};
use anchorite_wire::fixed::Digest;
use anchorite_wire::policy::Tee;
use anchorite_wire::{Time, decode, encode_onto};
use serde::{Deserialize, Serialize};

pub use self::document::{Document, DocumentError};
use self::gpus::GpuCollateral;
pub use self::pins::{ProviderPins, ProviderPinsError, Registers};
use super::sources::Edition;
use super::{Appraisal, Checks, Claims, Collateral, Exhibit, Occasion, Outcome, Sources, now};
use crate::gpu;
use crate::pins::Pins;

/// The version of [`Verdict::collateral`], which audit logs hold.
const VERSION: u8 = 1;

/// The result of holding a document to pins.
pub struct Verdict {
    pub checks: Checks,
    /// What the hardware says that the provider runs, if its report is authentic.
    pub release: Option<Registers>,
    /// A maker's service did not answer, so another try may pass.
    pub unreachable: bool,
    /// When the document was judged.
    pub time: Time,
    /// With this, [`Document::check`] repeats the verdict.
    pub collateral: Vec<u8>,
    cpu_passed: bool,
}

/// What the makers said of the CPU and the GPUs.
#[derive(Default, Serialize, Deserialize)]
struct AllCollateral {
    cpu: Option<Collateral>,
    gpus: GpuCollateral,
}

impl Document {
    /// Holds it to `pins` and to the verifier's `nonce`, now or as `at` that time. Collateral comes
    /// from `sources`, and no check is skipped for want of it.
    pub async fn verify(
        &self,
        sources: &Sources,
        pins: &ProviderPins,
        nonce: Digest,
        at: Option<Time>,
    ) -> Verdict {
        let machine = pins.on_the_machine();
        let edition = Edition::of(Some(&machine));
        let machine = machine.for_live_evidence();
        let exhibit = self.exhibit(&machine);
        let cpu = sources.appraise_by(edition, &exhibit, self.offered.as_slice(), at).await;
        let mut gpus = Vec::new();
        for evidence in &self.gpus {
            let exhibit = gpu::Exhibit::live(evidence, nonce, pins.gpu_root.as_ref());
            // A service that is down would make each further GPU wait as long.
            gpus.push(match gpus.iter().any(|gpu: &gpu::Appraisal| gpu.unreachable) {
                true => exhibit.appraise(&Default::default(), at.unwrap_or_else(now)),
                false => sources.appraise_gpu(&exhibit, &Default::default(), at).await,
            });
        }
        self.conclude(pins, nonce, cpu, gpus, at.unwrap_or_else(now))
    }

    /// Repeats [`Self::verify`] offline, with the `collateral` of its verdict.
    pub fn check(
        &self,
        pins: &ProviderPins,
        nonce: Digest,
        collateral: &[u8],
        at: Time,
    ) -> Verdict {
        // Collateral proves itself, so any that cannot be read is as good as none.
        let collateral = collateral.strip_prefix(&[VERSION]).and_then(|rest| decode(rest).ok());
        let AllCollateral { cpu, gpus } = collateral.unwrap_or_default();
        let cpu = self.exhibit(&pins.on_the_machine()).appraise(cpu.as_ref(), at);
        let appraise = |(number, evidence)| {
            gpu::Exhibit::live(evidence, nonce, pins.gpu_root.as_ref())
                .appraise(&gpus.of(number), at)
        };
        self.conclude(pins, nonce, cpu, self.gpus.iter().enumerate().map(appraise).collect(), at)
    }

    /// Checks it offline, with the CPU's `collateral` or else its own. The checks that need AMD's
    /// revocation list or anything of NVIDIA's are skipped without it.
    pub fn check_saved(
        &self,
        pins: &ProviderPins,
        nonce: Digest,
        collateral: Option<&Collateral>,
        at: Time,
    ) -> Verdict {
        let machine = pins.on_the_machine().for_live_evidence();
        let exhibit = Exhibit { needs_crl: false, ..self.exhibit(&machine) };
        let cpu = exhibit.appraise(collateral.or(self.offered.as_ref()), at);
        let appraise = |evidence| {
            let live = gpu::Exhibit::live(evidence, nonce, pins.gpu_root.as_ref());
            gpu::Exhibit { needs_rims: false, needs_ocsp: false, ..live }
                .appraise(&Default::default(), at)
        };
        self.conclude(pins, nonce, cpu, self.gpus.iter().map(appraise).collect(), at)
    }

    fn exhibit<'a>(&self, machine: &'a Pins) -> Exhibit<'a> {
        Exhibit {
            log: self.log.clone(),
            root: machine.hardware.root.as_ref(),
            pins: Some(machine),
            occasion: Occasion::Provider,
            ..Exhibit::saved(self.tee, self.report.clone())
        }
    }

    fn conclude(
        &self,
        pins: &ProviderPins,
        nonce: Digest,
        cpu: Appraisal,
        gpus: Vec<gpu::Appraisal>,
        time: Time,
    ) -> Verdict {
        let mut checks = Checks::default();
        checks.require(
            NONCE,
            self.nonce == nonce,
            &format!("it answers the nonce {nonce}"),
            "it answers another nonce, as if replayed",
        );
        if self.tee != pins.tee {
            let why = format!("it runs under {}, and the pins ask for {}", self.tee, pins.tee);
            checks.fail(MEASUREMENT, why);
        }
        checks.append(&cpu.checks);
        let claims = cpu.claims.as_ref().filter(|_| cpu.authentic());
        let release = claims.map(|claims| {
            checks.require(
                BINDING,
                claims.report_data == self.report_data,
                &format!("the hardware signed that nonce and the TLS key {}", self.tls_key),
                "the hardware signed another nonce, key or list of devices than the document has",
            );
            let release = self.release(claims);
            check_release(&release, pins, &mut checks);
            release
        });
        gpus::sum_up(&self.gpus, &gpus, pins.gpus, &mut checks);

        let unreachable = cpu.unreachable || gpus.iter().any(|gpu| gpu.unreachable);
        let cpu_passed = cpu.accepted();
        let mut all = AllCollateral { cpu: cpu.collateral, gpus: GpuCollateral::default() };
        gpus.into_iter().for_each(|gpu| all.gpus.push(gpu.collateral));
        let collateral = encode_onto(&all, vec![VERSION]);
        Verdict { checks, release, unreachable, time, collateral, cpu_passed }
    }

    /// All that the report and its log say of the software.
    fn release(&self, claims: &Claims) -> Registers {
        let names: &[&str] = match (self.tee, self.kind) {
            (Tee::Snp, _) => &["measurement", "host_data"],
            // The log accounts for RTMR3.
            (_, ServerKind::Near) => &["mrtd", "rtmr0", "rtmr1", "rtmr2", "mr_config_id"],
            _ => &["mrtd", "rtmr0", "rtmr1", "rtmr2", "rtmr3", "mr_config_id"],
        };
        let value = |name: &str| claims.fields[name].as_str().unwrap_or_default().to_owned();
        let registers = names.iter().map(|&name| (name.to_owned(), value(name)));
        registers.chain(self.logged.clone()).collect()
    }
}

impl Verdict {
    pub fn accepted(&self) -> bool {
        self.cpu_passed && self.checks.none_failed()
    }

    /// Also requires that `document` is for the TLS key that is in use.
    pub fn require_key(&mut self, document: &Document, tls_key: Digest) {
        self.checks.require(
            KEY,
            document.tls_key == tls_key,
            "the server holds that key",
            &format!("the server's TLS key is {tls_key}, as if its evidence were relayed"),
        );
    }
}

const NONCE: &str = "nonce";
const BINDING: &str = "binding";
const MEASUREMENT: &str = "measurement";
const KEY: &str = "connection";

/// What a guest is told of a provider, or of another VM, that has failed `checks`.
pub fn reason(checks: &Checks, unreachable: bool) -> NotAttested {
    let first = checks.iter().find(|check| check.result == Outcome::Failed);
    match first.map(|check| check.name).unwrap_or_default() {
        "lease" => NotAttested::Lease,
        NONCE | "freshness" => NotAttested::Nonce,
        BINDING => NotAttested::Binding,
        MEASUREMENT | "kind" | "broker" | "instance" => NotAttested::Measurement,
        KEY => NotAttested::Key,
        _ if unreachable => NotAttested::NoCollateral,
        "format" => NotAttested::Format,
        gpus::CHECK => NotAttested::Gpu,
        _ => NotAttested::Hardware,
    }
}

fn check_release(release: &Registers, pins: &ProviderPins, checks: &mut Checks) {
    let differences = |pinned: &Registers| {
        let differs = |(name, value): &(&String, &String)| pinned.get(*name) != Some(value);
        let others =
            release.iter().filter(differs).map(|(name, value)| format!("{name} is {value}"));
        let lacking = pinned.keys().filter(|name| !release.contains_key(*name));
        Vec::from_iter(others.chain(lacking.map(|name| format!("it has no {name:?}"))))
    };
    match pins.releases.iter().map(differences).min_by_key(Vec::len) {
        None => checks.skip(MEASUREMENT, "there are no pins to hold it to"),
        Some(none) if none.is_empty() => checks.pass(MEASUREMENT, "it runs a pinned release"),
        Some(some) => {
            checks.fail(MEASUREMENT, format!("unlike in the nearest pin, {}", some.join(", and ")))
        }
    }
}
