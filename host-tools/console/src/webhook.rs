//! Tells a webhook that something waits. It has no clearance, so it is not told what.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anchorite_client::Error;
use anchorite_wire::fixed::Id;
use hyper::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde_json::json;

/// Effects that arrive within this time share one message. It also slows whatever a tool might
/// signal by when it asks.
const PACE: Duration = Duration::from_secs(5);

pub struct Webhook {
    url: Url,
    client: Client,
}

impl Webhook {
    /// Such a URL is often a secret itself, so no message repeats it.
    pub fn new(url: &str) -> Result<Self, Error> {
        let bad = |cause: &dyn std::fmt::Display| Error::BadInput(format!("the webhook {cause}"));
        let url = Url::parse(url).map_err(|error| bad(&format_args!("is not a URL: {error}")))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if url.scheme() != "https" && !(local && url.scheme() == "http") {
            return Err(bad(&"must be https, or http on this machine"));
        }
        let client = anchorite_outbound::client().timeout(2 * PACE);
        let client = if local { client.no_proxy() } else { client };
        Ok(Self { url, client: client.build().map_err(|error| bad(&error))? })
    }

    /// A message that fails is sent again for as long as its effects wait. `now_waiting` gives the
    /// instance's name, and the ids of those effects.
    pub(crate) async fn announce(
        &self,
        now_waiting: impl Fn() -> (String, Vec<Id>),
        link: Option<&str>,
        warn: fn(String),
    ) -> Infallible {
        let (mut announced, mut pace) = (Vec::new(), tokio::time::interval(PACE));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            pace.tick().await;
            let (instance, waiting) = now_waiting();
            if waiting.iter().all(|id| announced.contains(id)) {
                continue;
            }
            match self.send(&instance, link).await {
                Ok(()) => announced = waiting,
                Err(cause) => warn(format!("warning: the webhook was not told: {cause}")),
            }
        }
    }

    async fn send(&self, instance: &str, link: Option<&str>) -> Result<(), String> {
        let text = format!("Anchorite instance {instance} is waiting for an approver.");
        let mut body = json!({ "version": 1, "instance": instance, "text": text });
        if let Some(link) = link {
            (body["text"], body["url"]) = (format!("{text} {link}").into(), link.into());
        }
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        let response = request.body(body.to_string()).send().await.map_err(|error| {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })?;
        let status = response.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}
