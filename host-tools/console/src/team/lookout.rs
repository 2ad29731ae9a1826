//! Learns from the log when effects wait, for the webhook of a console that nobody may have open.

use std::convert::Infallible;
use std::time::Duration;

use anchorite_client::{Endpoint, Error, Principal, Seen, Trail};
use anchorite_wire::owner::Request;
use tokio::sync::watch;

use crate::Webhook;
use crate::link::{may_have_more, patiently};
use crate::waits::Waits;

const POLL: Duration = Duration::from_secs(1);

/// A principal who can read the log, and change nothing. It keeps only the ids of what waits.
pub struct Lookout {
    principal: Principal,
    endpoint: Endpoint,
    webhook: Webhook,
}

impl Lookout {
    pub async fn new(
        mut principal: Principal,
        endpoint: Endpoint,
        webhook: Webhook,
    ) -> Result<Self, Error> {
        principal.ask(&Request::Audit).await?;
        for (request, can) in [(Request::Approvals, "approve"), (Request::Cells, "govern cells")] {
            match principal.ask(&request).await {
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    return Err(Error::BadInput(format!(
                        "this key can {can}, and a team's console holds no such key of its own\n  \
                         help: give --key the key of a principal with may = [\"audit\"]"
                    )));
                }
            }
        }
        Ok(Self { principal, endpoint, webhook })
    }

    pub(super) async fn announce(self, link: &str, warn: fn(String)) -> Infallible {
        let Self { mut principal, endpoint, webhook } = self;
        let instance = principal.channel().binding().instance.clone();
        let waiting = watch::Sender::new(Vec::new());
        let following = async {
            let (mut place, mut waits) = (Trail::from_index(0), Waits::default());
            let mut failed = false;
            loop {
                let page = patiently(principal.follow(&mut place)).await;
                if let Some(error) = page.as_ref().err().filter(|_| !failed) {
                    warn(format!("warning: the webhook cannot learn what waits: {error}"));
                }
                failed = page.is_err();
                let page = page.unwrap_or_default();
                for Seen { index, record, .. } in &page {
                    record.iter().for_each(|record| _ = waits.follow(*index, &record.event));
                }
                // Until the log's end, a wait that seems open may have ended long ago.
                if may_have_more(&page) {
                    continue;
                }
                tokio::time::sleep(POLL).await;
                if !failed {
                    waiting.send_replace(waits.ids().collect());
                    continue;
                }
                let boot = principal.channel().binding().audit_key;
                _ = principal.reconnect(&endpoint).await;
                // Another boot may even have another log.
                if principal.channel().binding().audit_key != boot {
                    (place, waits) = (Trail::from_index(0), Waits::default());
                }
            }
        };
        let now_waiting = || (instance.clone(), waiting.borrow().clone());
        tokio::select! {
            never = following => never,
            never = webhook.announce(now_waiting, Some(link), warn) => never,
        }
    }
}
