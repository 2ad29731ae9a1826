//! Finds collateral for evidence that lacks it: in the user's cache, or at the vendor's service.

mod error;
mod google;
mod http;
mod kds;
mod nvidia;
mod pcs;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anchorite_files as files;
use anchorite_machine::system::now;
use anchorite_wire::fixed::hash;
use anchorite_wire::policy::Tee;
use anchorite_wire::{Time, encode};

use self::error::FetchError;
use self::google::Bucket;
use self::http::Service;
pub(super) use self::pcs::Edition;
use super::appraisal::Standing;
use super::revocation::Revocations;
use super::{Appraisal, Collateral, Exhibit, saved};
use crate::hardware::Der;

const KDS_VARIABLE: &str = "ANCHORITE_AMD_KDS";
const PCS_VARIABLE: &str = "ANCHORITE_INTEL_PCS";
const GOOGLE_VARIABLE: &str = "ANCHORITE_GOOGLE_FIRMWARE";

/// How long cached collateral is used before the vendor is asked for newer.
const FRESH: Duration = Duration::from_secs(24 * 3600);

/// How long the vendor has to answer, and how long if the cache would do.
const TIMEOUT: Duration = Duration::from_secs(25);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Where collateral comes from. None of these can have evidence accepted: all of it is signed and dated.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A folder, which is made when it is needed.
    pub cache: Option<PathBuf>,
    /// The base URL of a stand-in for AMD's key distribution service.
    pub kds: Option<String>,
    /// The base URL of a caching service (PCCS), in place of Intel's.
    pub pcs: Option<String>,
    /// The base URL of a mirror of Google's bucket of firmware and endorsements.
    pub google: Option<String>,
    /// The base URL of a mirror of NVIDIA's RIM service.
    pub nvidia_rim: Option<String>,
    /// The URL of a relay for NVIDIA's OCSP responder.
    pub nvidia_ocsp: Option<String>,
}

impl Sources {
    /// This user's cache, and the services that the environment names.
    pub fn for_user() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|url| !url.trim().is_empty());
        Self {
            cache: dirs::cache_dir().map(|folder| folder.join("anchorite/collateral")),
            kds: variable(KDS_VARIABLE),
            pcs: variable(PCS_VARIABLE),
            google: variable(GOOGLE_VARIABLE),
            nvidia_rim: variable(nvidia::RIM_VARIABLE),
            nvidia_ocsp: variable(nvidia::OCSP_VARIABLE),
        }
    }

    /// Appraises `exhibit` with the collateral that was `offered` with it, or else with better.
    ///
    /// Without `at`, the clock is read after each request, since vendors date their answers.
    pub async fn appraise(
        &self,
        exhibit: &Exhibit<'_>,
        offered: &[Collateral],
        at: Option<Time>,
    ) -> Appraisal {
        self.appraise_by(Edition::of(exhibit.pins), exhibit, offered, at).await
    }

    pub(super) async fn appraise_by(
        &self,
        edition: Edition,
        exhibit: &Exhibit<'_>,
        offered: &[Collateral],
        at: Option<Time>,
    ) -> Appraisal {
        if !matches!(exhibit.tee, Tee::Snp | Tee::Tdx) {
            return exhibit.appraise(None, at.unwrap_or_else(now));
        }
        let revocations = Revocations::new(self.revoked());
        let mut appraisal = self.best(edition, exhibit, offered, at, &revocations).await;
        if let Some(mrtd) = appraisal.wanted_from_google {
            let base = base_for(exhibit.root, &self.google, google::GOOGLE);
            let connect = || connect(GOOGLE_VARIABLE, base.clone(), TIMEOUT);
            let bucket = Bucket { cache: self.cache.as_deref(), connect };
            match bucket.fetch(exhibit, mrtd, at.unwrap_or_else(now) / 1000).await {
                Ok(google) => {
                    let exhibit = Exhibit { google, ..exhibit.clone() };
                    let offered = appraisal.collateral.take();
                    appraisal =
                        self.best(edition, &exhibit, offered.as_slice(), at, &revocations).await;
                }
                Err(failure) => {
                    appraisal.unreachable = failure.is_temporary();
                    appraisal.checks.fail("vendor", failure);
                }
            }
        }
        revocations.apply(&mut appraisal);
        appraisal
    }

    async fn best(
        &self,
        edition: Edition,
        exhibit: &Exhibit<'_>,
        offered: &[Collateral],
        at: Option<Time>,
        revocations: &Revocations,
    ) -> Appraisal {
        let noted = |appraisal: Appraisal| {
            revocations.note(&appraisal);
            appraisal
        };
        let with = |collateral: &Collateral| {
            noted(exhibit.appraise(Some(collateral), at.unwrap_or_else(now)))
        };
        let is_verdict =
            |it: &Appraisal| matches!(it.standing, Standing::Authentic | Standing::Revoked);
        let mut shown = noted(exhibit.appraise_best(offered, at.unwrap_or_else(now)));
        if shown.is_settled() && !shown.accepted() {
            return shown;
        }
        let base = self.service(exhibit);
        let path = base.as_deref().and_then(|base| self.entry(edition, exhibit, base));
        let (cached, is_fresh) = path.as_deref().and_then(load).unzip();

        // An entry of any age is appraised, since it may revoke a platform that is new here.
        let kept = match cached.as_ref().map(with).filter(is_verdict) {
            // Collateral that was fetched today prevails over older collateral that has yet to expire.
            Some(today) if is_fresh == Some(true) => return today,
            _ if shown.is_settled() => return shown,
            older => older,
        };
        let known = Vec::from_iter(offered.iter().chain(&cached));
        let variable = if exhibit.tee == Tee::Snp { KDS_VARIABLE } else { PCS_VARIABLE };
        let service =
            connect(variable, base, if kept.is_some() { RENEWAL_TIMEOUT } else { TIMEOUT });
        let fetch = async {
            let service = service?;
            let at = at.unwrap_or_else(now) / 1000;
            match exhibit.tee {
                Tee::Snp => {
                    kds::fetch(&service, &exhibit.report, &known, at).await.map(Collateral::Snp)
                }
                _ => pcs::fetch(&service, &exhibit.report, edition).await.map(Collateral::Tdx),
            }
        };
        let failure = match fetch.await {
            Ok(collateral) => {
                let appraisal = with(&collateral);
                if let Some(path) = path.filter(|_| is_verdict(&appraisal)) {
                    // Without a cache the vendor is only asked more often.
                    _ = files::write(&path, collateral.encode());
                }
                return appraisal;
            }
            Err(failure) => failure,
        };
        kept.unwrap_or_else(|| {
            shown.unreachable = failure.is_temporary();
            shown.checks.fail("vendor", failure);
            shown
        })
    }

    /// The base URL of the chip maker's service.
    fn service(&self, exhibit: &Exhibit<'_>) -> Option<String> {
        match exhibit.tee {
            Tee::Snp => base_for(exhibit.root, &self.kds, kds::AMD),
            Tee::Tdx => base_for(exhibit.root, &self.pcs, pcs::INTEL),
            Tee::None | Tee::Nitro => None,
        }
    }

    /// The cache's folder of revocations.
    fn revoked(&self) -> Option<PathBuf> {
        self.cache.as_ref().map(|cache| cache.join("revoked"))
    }

    /// The cache's file for this platform.
    fn entry(&self, edition: Edition, exhibit: &Exhibit<'_>, base: &str) -> Option<PathBuf> {
        let platform = match exhibit.tee {
            Tee::Snp => kds::subject(&exhibit.report),
            _ => pcs::subject(&exhibit.report).ok().map(|it| encode(&(it, edition.query()))),
        };
        let name = hash(&[&encode(&(base, exhibit.root, platform?))]).prefix::<16>();
        Some(self.cache.as_ref()?.join(format!("{}-{name}", exhibit.tee)))
    }
}

/// The `named` mirror, or else the `vendor`. A vendor knows nothing of another root, and must not be
/// told of its chips.
fn base_for(root: Option<&Der>, named: &Option<String>, vendor: &str) -> Option<String> {
    let base = named.as_deref().map_or(vendor, |url| pcs::base(url.trim()));
    (root.is_none() || !base.eq_ignore_ascii_case(vendor)).then(|| base.into())
}

fn connect(
    variable: &'static str,
    base: Option<String>,
    timeout: Duration,
) -> Result<Service, FetchError> {
    let base = base.ok_or(FetchError::NoService { variable })?;
    Service::new(base, variable, timeout)
}

/// An entry, and whether it is fresh.
fn load(path: &Path) -> Option<(Collateral, bool)> {
    let (bytes, is_fresh) = read_entry(path)?;
    Some((Collateral::decode(&bytes)?, is_fresh))
}

fn read_entry(path: &Path) -> Option<(Vec<u8>, bool)> {
    let age = path.metadata().and_then(|it| it.modified()).ok()?.elapsed();
    Some((files::read(path, saved::MAX_BYTES).ok()?, age.is_ok_and(|age| age < FRESH)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_vendor_is_asked_about_another_root() {
        let other = Der(vec![1]);
        for (tee, vendor) in [(Tee::Snp, kds::AMD), (Tee::Tdx, pcs::INTEL)] {
            let service = |root, named: Option<&str>| {
                let named = named.map(String::from);
                let exhibit = Exhibit { root, ..Exhibit::saved(tee, Vec::new()) };
                Sources { kds: named.clone(), pcs: named, ..Sources::default() }.service(&exhibit)
            };
            assert_eq!(service(None, None).unwrap(), vendor);
            assert_eq!(service(Some(&other), None), None);
            assert_eq!(service(Some(&other), Some(&format!("{vendor}/"))), None);
            assert_eq!(
                service(Some(&other), Some("http://127.0.0.1:1/")).unwrap(),
                "http://127.0.0.1:1"
            );
        }
    }
}
