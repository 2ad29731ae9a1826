//! Checks a Nitro enclave's attestation document: AWS's signature, its dates, and debug mode.

pub mod document;

use anchorite_wire::fixed::Hex;

use self::document::Document;
use super::appraisal::{Appraisal, Claims, Exhibit, Occasion, Standing};
use super::chain::{ChainError, PinnedRoot};
use super::x509::{Period, current};
use crate::predict::Reported;
use crate::provider::Provider;

/// "aws.nitro-enclaves", which AWS publishes as `AWS_NitroEnclaves_Root-G1`.
const AWS: PinnedRoot = PinnedRoot {
    whose: "AWS's root",
    hash: "641a0321a3e244efe456463195d606317ed7cdcc3c1756e09893f3c68f79bb5b",
};

/// In seconds, how far two clocks, or two readings of the broker's, may be apart.
const CLOCK_ALLOWANCE: u64 = 300;

pub(super) fn appraise(exhibit: &Exhibit<'_>, at: u64, found: &mut Appraisal) -> Standing {
    let document = match authenticate(exhibit, at, found) {
        Ok(document) => document,
        Err(standing) => return standing,
    };
    found.provider = Some(Provider::Aws);
    found.checks.require(
        "debug",
        !document.is_debug(),
        "the enclave does not run in debug mode",
        "the enclave runs in debug mode, which hides its image and shows its console to the parent",
    );
    Standing::Authentic
}

/// A document carries its whole chain, and AWS asks for no revocation list, so there is no collateral.
fn authenticate(
    exhibit: &Exhibit<'_>,
    at: u64,
    found: &mut Appraisal,
) -> Result<Document, Standing> {
    let document = Document::parse(&exhibit.report)
        .map_err(|why| found.stop("format", why, Standing::Invalid))?;
    found.checks.pass("format", "a Nitro enclave's attestation document");
    found.claims = Some(claims(&document));

    let (authorities, leaf) = document.certificates();
    let chain = AWS.follow(exhibit.root, &authorities, &leaf).map_err(|why| {
        let name = if matches!(why, ChainError::Root(_)) { "root" } else { "chain" };
        found.stop(name, why, Standing::Invalid)
    })?;
    found.checks.pass("chain", format!("{} certifies {}", chain.root, chain.leaf.name()));
    let periods = chain.periods.into_iter().map(|period| widened(period, exhibit.occasion));
    found.step("dates", current(periods, at), Standing::Invalid)?;
    let signature = match document.is_signed_by(&chain.leaf) {
        true => Ok("that key's signature on the document holds".into()),
        false => Err("that key's signature on the document does not hold"),
    };
    found.step("signature", signature, Standing::Invalid)?;
    Ok(document)
}

/// A certificate can begin three seconds before its document, so a slow clock would refuse it. And
/// a broker dates a boot a little after it has judged it, when the certificate may just have ended.
fn widened(period: Period, occasion: Occasion) -> Period {
    let (early, late) = match occasion {
        Occasion::Saved | Occasion::Provider => (0, 0),
        Occasion::Admission | Occasion::Connection => (CLOCK_ALLOWANCE, 0),
        Occasion::Log => (CLOCK_ALLOWANCE, CLOCK_ALLOWANCE),
    };
    let from = period.from.saturating_sub(early);
    Period { from, until: period.until.saturating_add(late), ..period }
}

fn claims(document: &Document) -> Claims {
    let [pcr0, pcr1, pcr2] = document.image;
    Claims {
        // Data of another length counts as zeros, which no binding hashes to.
        report_data: document.user_data().try_into().map(Hex).unwrap_or_default(),
        reported: Reported::Nitro { pcr0, pcr1, pcr2 },
        rtmrs: Default::default(),
        chip: None,
        tcb: None,
        cpuid: None,
        hides_ciphertext: false,
        fields: document.fields(),
    }
}
