//! Decides whether evidence from SEV-SNP, TDX or a Nitro enclave shows a pinned release on sound hardware.
//!
//! [`check`] and [`verify`] take evidence as a VM sends it. [`Exhibit`] takes it in parts, as
//! [`saved`] reads them from files. Either way the result lists each check in words.

mod appraisal;
pub(crate) mod chain;
mod checks;
mod disk;
mod format;
pub mod inference;
mod machine;
mod nitro;
mod pinned;
mod recent;
mod revocation;
pub mod saved;
mod snp;
mod sources;
mod tdx;
pub(crate) mod x509;

pub use anchorite_machine::system::now;
use anchorite_wire::Time;
use anchorite_wire::attestation::{Binding, Role};
use anchorite_wire::evidence::{Evidence, ReportData};
use anchorite_wire::policy::Tee;
use anchorite_wire::text::quoted;

pub use self::appraisal::{Appraisal, Claims, Collateral, Exhibit, GoogleFiles, Occasion};
pub use self::checks::{Check, Checks, Outcome};
pub use self::format::FormatError;
use self::sources::Edition;
pub use self::sources::Sources;
pub use self::tdx::event_log::EventLog;
use crate::pins::{Pins, Release};

/// Evidence that has passed every check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Accepted {
    /// A test boot has none.
    pub release: Option<Release>,
    /// With this as its `collateral`, the evidence passes [`check`], until the collateral expires.
    pub collateral: Vec<u8>,
    /// What the hardware reported. A test boot has none.
    pub claims: Option<Claims>,
    pub checks: Checks,
}

/// Evidence that has failed a check. It displays as those that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", checks.failures())]
pub struct Refused {
    pub checks: Checks,
    /// The vendor's service did not answer, so there is no verdict and another try may pass.
    pub unreachable: bool,
}

/// Checks, with nothing but what it carries, that `evidence` held at the time `at`: that hardware
/// which `pins` accept signed `binding` for a release, and any instance, that they name.
///
/// `at` is the time in the broker's signature on the boot. That signature, and what else the binding
/// says, are for the caller to judge.
pub fn check(
    pins: &Pins,
    kind: Tee,
    evidence: &[u8],
    binding: &Binding,
    at: Time,
) -> Result<Accepted, Refused> {
    let accepted = match unpack(pins, kind, evidence, binding, Occasion::Log)? {
        Some((exhibit, offered)) => conclude(exhibit.appraise_best(&offered, at))?,
        None => test_boot(),
    };
    of_pinned_instance(accepted, pins, binding)
}

/// Like [`check`], for the present, and with the [`Sources`] that the environment names.
pub async fn verify(
    pins: &Pins,
    kind: Tee,
    evidence: &[u8],
    binding: &Binding,
) -> Result<Accepted, Refused> {
    Sources::for_user().verify(pins, kind, evidence, binding).await
}

/// Holds the evidence of a boot that was `admitted` at that time to the pins and collateral of today.
///
/// An enclave's certificate ends after three hours, and nothing renews it or rates its machine. So
/// its dates are judged as at its admission.
pub async fn verify_again(
    pins: &Pins,
    kind: Tee,
    evidence: &[u8],
    binding: &Binding,
    admitted: Time,
) -> Result<Accepted, Refused> {
    match kind {
        Tee::Nitro => check(pins, kind, evidence, binding, admitted),
        Tee::None | Tee::Snp | Tee::Tdx => verify(pins, kind, evidence, binding).await,
    }
}

impl Sources {
    /// Like [`check`], for the present, and so by [`Pins::for_live_evidence`]. Collateral that the
    /// evidence lacks comes from here.
    pub async fn verify(
        &self,
        pins: &Pins,
        kind: Tee,
        evidence: &[u8],
        binding: &Binding,
    ) -> Result<Accepted, Refused> {
        let edition = Edition::of(Some(pins));
        let pins = &pins.for_live_evidence();
        let occasion = match binding.role {
            Role::BrokerClient => Occasion::Admission,
            Role::Server => Occasion::Connection,
        };
        let accepted = match unpack(pins, kind, evidence, binding, occasion)? {
            Some((exhibit, mut offered)) => {
                // Intel signs several editions at once, and a guest would show the kindest. Clients
                // need the broker's signature on a boot, so what the broker asks holds for them too.
                if kind == Tee::Tdx && occasion == Occasion::Admission {
                    offered.clear();
                }
                conclude(self.appraise_by(edition, &exhibit, &offered, None).await)?
            }
            None => test_boot(),
        };
        of_pinned_instance(accepted, pins, binding)
    }
}

/// The parts of live evidence, and the collateral that came with it. A test boot has none.
fn unpack<'a>(
    pins: &'a Pins,
    kind: Tee,
    evidence: &[u8],
    binding: &Binding,
    occasion: Occasion,
) -> Result<Option<(Exhibit<'a>, Vec<Collateral>)>, Refused> {
    let refuse = |name, why| Refused { checks: Checks::failed(name, why), unreachable: false };
    if kind != pins.tee {
        let why = format!("its evidence is of kind {kind}, and the pins ask for {}", pins.tee);
        return Err(refuse("kind", why));
    }
    if kind == Tee::None {
        let why = || refuse("kind", "evidence of kind none must be empty".into());
        return evidence.is_empty().then_some(None).ok_or_else(why);
    }
    let evidence = Evidence::parse(evidence).map_err(|why| refuse("format", why.to_string()))?;
    let report_data: ReportData = evidence.report_data(binding);
    // Collateral proves itself, so any that cannot be read is as good as none.
    let (collateral, endorsement) =
        Collateral::decode_with_endorsement(&evidence.collateral).unzip();
    let mut offered = Vec::from_iter(collateral);
    let mut log = None;
    if kind == Tee::Snp {
        offered.extend(snp::table::read(&evidence.support).ok().map(Collateral::Snp));
    } else if kind == Tee::Tdx && !evidence.support.is_empty() {
        log = Some(
            EventLog::parse(&evidence.support)
                .map_err(|why| refuse("event log", why.to_string()))?,
        );
    }
    let exhibit = Exhibit {
        tee: kind,
        report: evidence.report,
        log,
        root: pins.hardware.root.as_ref(),
        pins: Some(pins),
        live: Some(report_data),
        needs_crl: true,
        occasion,
        google: GoogleFiles { endorsement: endorsement.flatten(), firmware: None },
    };
    Ok(Some((exhibit, offered)))
}

fn conclude(appraisal: Appraisal) -> Result<Accepted, Refused> {
    let accepted = appraisal.accepted();
    let Appraisal { checks, claims, release, unreachable, collateral, endorsement, .. } = appraisal;
    if !accepted || release.is_none() {
        return Err(Refused { checks, unreachable });
    }
    let collateral = collateral.map(|it| it.encode_with(endorsement.as_deref()));
    Ok(Accepted { release, collateral: collateral.unwrap_or_default(), claims, checks })
}

/// Instances of one release have the same measurement and broker, and differ in cells and data.
fn of_pinned_instance(
    mut accepted: Accepted,
    pins: &Pins,
    binding: &Binding,
) -> Result<Accepted, Refused> {
    let Some(pinned) = &pins.instance else { return Ok(accepted) };
    let good = format!("it is the pinned instance {}", quoted(pinned));
    let bad = format!("it is instance {}, not {}", quoted(&binding.instance), quoted(pinned));
    match accepted.checks.require("instance", binding.instance == *pinned, &good, &bad) {
        true => Ok(accepted),
        false => Err(Refused { checks: accepted.checks, unreachable: false }),
    }
}

fn test_boot() -> Accepted {
    let mut checks = Checks::default();
    checks.skip("hardware", "the pins are for a test boot, so no hardware vouches for this VM");
    Accepted { release: None, collateral: Vec::new(), claims: None, checks }
}
