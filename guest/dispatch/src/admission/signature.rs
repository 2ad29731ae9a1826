//! Checks who vouches for a tool, and that they claim no more than the project allows them.

use anchorite_labels::{About, Label, Scheme};
use anchorite_wire::fixed::Digest;
use anchorite_wire::manifest::{Level, Manifest, Package};
use anchorite_wire::policy::{Flavour, Policy, Signer};

use super::rejection::{AdmissionProblem, SignatureProblem};

/// The level that a tool may claim, and who says so.
pub(super) struct Vouched<'a> {
    pub level: Level,
    /// `None` for an unsigned tool, which only the open flavour admits.
    pub signer: Option<&'a Signer>,
}

/// Checks the tool's signature against the project's signers. `code` is the hash of its module.
///
/// The open flavour excuses a missing signature, and never a bad one.
pub(super) fn check_voucher<'a>(
    policy: &'a Policy,
    package: &Package,
    code: Digest,
) -> Result<Vouched<'a>, SignatureProblem> {
    let tool = || package.manifest.name.clone();
    let Some(signed) = &package.voucher else {
        return match policy.flavour {
            Flavour::Open => Ok(Vouched { level: Level::Unverified, signer: None }),
            Flavour::Enclaved => Err(SignatureProblem::Unsigned { tool: tool() }),
        };
    };
    let key = signed.statement.signer;
    let found = policy.signers.iter().find(|(_, signer)| signer.key == key);
    let (name, signer) = found.ok_or(SignatureProblem::UnknownSigner(key))?;
    let voucher =
        signed.by(&signer.key).ok_or_else(|| SignatureProblem::Forged { signer: name.clone() })?;
    if voucher.code != code {
        Err(SignatureProblem::Changed { part: "code", tool: tool() })
    } else if voucher.manifest != package.manifest.digest() {
        Err(SignatureProblem::Changed { part: "manifest", tool: tool() })
    } else if voucher.level > signer.level {
        Err(SignatureProblem::LevelTooHigh {
            claimed: voucher.level,
            signer: name.clone(),
            allowed: signer.level,
        })
    } else if voucher.level == Level::Unverified && policy.flavour == Flavour::Enclaved {
        Err(SignatureProblem::Unverified)
    } else {
        Ok(Vouched { level: voucher.level, signer: Some(signer) })
    }
}

/// The tool's clearance: what its manifest claims, or else its signer's. Which subjects it sees is
/// for the cell to limit.
pub(super) fn check_clearance(
    scheme: &Scheme,
    manifest: &Manifest,
    signer: Option<&Signer>,
) -> Result<Label, AdmissionProblem> {
    let allowed = signer.map_or(Ok(scheme.top()), |signer| scheme.parse(&signer.clearance))?;
    let allowed = allowed.with(About::Nobody);
    let claimed = manifest.clearance.as_ref().map_or(Ok(allowed), |banner| scheme.parse(banner))?;
    if !allowed.dominates(claimed) {
        let [claimed, allowed] = [claimed, allowed].map(|label| scheme.banner(label));
        return Err(SignatureProblem::ClearanceTooHigh { claimed, allowed }.into());
    }
    Ok(claimed.with(About::All))
}
