//! Gets a GPU's RIMs and OCSP replies, from the cache or from NVIDIA's two services.

use std::path::PathBuf;

use anchorite_files as files;
use anchorite_machine::system::now;
use anchorite_wire::fixed::hash;
use anchorite_wire::{Time, encode};

use super::error::FetchError;
use super::{RENEWAL_TIMEOUT, Sources, TIMEOUT, base_for, connect, read_entry};
use crate::evidence::{Checks, FormatError};
use crate::gpu::device::Device;
use crate::gpu::ocsp::{Link, Reply};
use crate::gpu::rim::{Firmware, Rim};
use crate::gpu::{Appraisal, Collateral, Exhibit, saved};
use crate::hardware::Der;

pub const RIM_VARIABLE: &str = "ANCHORITE_NVIDIA_RIM";
pub const OCSP_VARIABLE: &str = "ANCHORITE_NVIDIA_OCSP";

const RIM_SERVICE: &str = "https://rim.attestation.nvidia.com";
const RIM_FOLDER: &str = "/v1/rim";
const OCSP_SERVICE: &str = "https://ocsp.ndis.nvidia.com";

/// A request to one of the services.
struct Question {
    variable: &'static str,
    base: Option<String>,
    path: String,
    /// An OCSP request, which is posted.
    body: Option<Vec<u8>>,
}

impl Sources {
    /// Appraises a GPU with the collateral that was `offered`, and with whatever else it needs.
    ///
    /// Nobody is asked about a report whose chain or signature does not hold. Without `at`, the clock
    /// is read after each request, since NVIDIA dates its replies.
    pub async fn appraise_gpu(
        &self,
        exhibit: &Exhibit<'_>,
        offered: &Collateral,
        at: Option<Time>,
    ) -> Appraisal {
        let mut collateral = offered.clone();
        let outcome = self.complete(exhibit, &mut collateral, at).await;
        let mut appraisal = exhibit.appraise(&collateral, at.unwrap_or_else(now));
        if let Err(failure) = outcome {
            appraisal.unreachable = failure.is_temporary();
            appraisal.checks.fail("vendor", failure);
        }
        appraisal
    }

    async fn complete(
        &self,
        exhibit: &Exhibit<'_>,
        collateral: &mut Collateral,
        at: Option<Time>,
    ) -> Result<(), FetchError> {
        let seconds = || at.unwrap_or_else(now) / 1000;
        let device = Device::authenticate(exhibit, seconds(), &mut Checks::default());
        let Some(Device { claims, mut links, .. }) = device else { return Ok(()) };

        for firmware in Firmware::ALL {
            let open = |text: &str| {
                let rim = Rim::authenticate(text, exhibit.rim_root, seconds()).ok();
                rim.filter(|rim| rim.fits(firmware, &claims).is_ok())
            };
            let mut rim = firmware.rim(collateral).and_then(open);
            if rim.is_none() && exhibit.needs_rims {
                let question = self.about_rim(exhibit, firmware.rim_id(&claims));
                let holds = |text: &String| open(text).is_some();
                let text = self.answer(question, "the RIM", saved::rim, holds).await?;
                rim = open(&text);
                firmware.set_rim(collateral, text);
            }
            links.extend(rim.into_iter().flat_map(|rim| rim.links));
        }

        for link in links.iter().filter(|_| exhibit.needs_ocsp) {
            let settle = |replies: &[Der]| link.is_settled_by(&Reply::readable(replies), seconds());
            if !settle(&collateral.ocsp) {
                let question = self.about_certificate(exhibit, link)?;
                let holds = |reply: &Der| settle(std::slice::from_ref(reply));
                let reply = self.answer(question, "a certificate", saved::ocsp, holds).await?;
                // It goes first, so that if it is no better the verdict says why.
                collateral.ocsp.insert(0, reply);
            }
        }
        Ok(())
    }

    /// Today's answer in the cache, or else the service's, or else an older one that still `holds`.
    /// The service's is returned even if it does not hold, so that the verdict can say why.
    async fn answer<T>(
        &self,
        question: Question,
        what: &'static str,
        read: fn(&[u8]) -> Result<T, FormatError>,
        holds: impl Fn(&T) -> bool,
    ) -> Result<T, FetchError> {
        let path = self.entry_for(&question);
        let cached = path.as_deref().and_then(read_entry);
        let cached = cached.and_then(|(bytes, is_fresh)| Some((read(&bytes).ok()?, is_fresh)));
        let older = match cached.filter(|(answer, _)| holds(answer)) {
            Some((today, true)) => return Ok(today),
            older => older.map(|(answer, _)| answer),
        };
        let timeout = if older.is_some() { RENEWAL_TIMEOUT } else { TIMEOUT };
        let fetch = async {
            let service = connect(question.variable, question.base, timeout)?;
            let reply = match &question.body {
                Some(request) => service.post_ocsp(&question.path, request).await?,
                None => service.get(&question.path).await?,
            };
            Ok((read(&reply.body).map_err(FetchError::unreadable(what))?, reply))
        };
        match fetch.await {
            Ok((answer, reply)) if holds(&answer) => {
                // Without a cache NVIDIA is only asked more often.
                _ = path.map(|path| files::write(&path, &reply.body));
                Ok(answer)
            }
            Ok((answer, _)) => Ok(older.unwrap_or(answer)),
            Err(failure) => older.ok_or(failure),
        }
    }

    fn about_rim(&self, exhibit: &Exhibit<'_>, id: &str) -> Question {
        // nvtrust's setting for the same address includes the folder.
        let named = self.nvidia_rim.as_deref().map(|url| url.trim().trim_end_matches('/'));
        let named = named.map(|url| url.trim_end_matches(RIM_FOLDER).into());
        let base = base_for(exhibit.root.or(exhibit.rim_root), &named, RIM_SERVICE);
        Question { variable: RIM_VARIABLE, base, path: format!("{RIM_FOLDER}/{id}"), body: None }
    }

    fn about_certificate(
        &self,
        exhibit: &Exhibit<'_>,
        link: &Link,
    ) -> Result<Question, FormatError> {
        let base = base_for(exhibit.root.or(exhibit.rim_root), &self.nvidia_ocsp, OCSP_SERVICE);
        let body = Some(link.request()?);
        Ok(Question { variable: OCSP_VARIABLE, base, path: "/".into(), body })
    }

    /// The cache's file for the answer.
    fn entry_for(&self, question: &Question) -> Option<PathBuf> {
        let asked = (question.base.as_ref()?, &question.path, &question.body);
        let name = hash(&[&encode(&asked)]).prefix::<16>();
        Some(self.cache.as_ref()?.join(format!("nvidia/{name}")))
    }
}
