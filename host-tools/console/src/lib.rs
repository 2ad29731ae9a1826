//! The approvers' page, served on loopback for one principal, or over HTTPS for a [`Team`].
//!
//! The browser holds no key and never talks to the VM. This process verifies the VM, keeps a
//! picture of it for the page, and signs the decisions that the page asks for.

mod board;
mod effect;
mod escapes;
mod fate;
mod link;
mod server;
mod story;
mod team;
mod trail;
mod verified;
mod waits;
mod webhook;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

use anchorite_client::proxy::Loopback;
use anchorite_client::{Endpoint, Error, Principal};
use anchorite_wire::Time;

use crate::board::Board;
pub use crate::effect::{Remark, quote, remarks};
pub use crate::fate::Sequel;
use crate::link::Link;
pub use crate::team::{Lookout, Site, Team};
pub use crate::webhook::Webhook;

/// What one principal sees of the VM, and does to it.
pub struct Console {
    link: tokio::sync::Mutex<Link>,
    board: Mutex<Board>,
    /// Held while a story is read, so that one is at a time.
    telling: tokio::sync::Mutex<()>,
}

impl Console {
    /// Fails if the VM will show this principal nothing.
    pub async fn new(principal: Principal, endpoint: Endpoint) -> Result<Self, Error> {
        let board = Board::new(&principal, &endpoint.pins).into();
        let console =
            Self { link: Link::new(principal, endpoint).into(), board, telling: ().into() };
        console.refresh().await?;
        let refusal = console.board().refused.all();
        refusal.map_or(Ok(console), |reason| Err(Error::Refused(reason)))
    }

    /// `warn` is told when the webhook fails.
    pub async fn serve(
        self,
        server: Loopback,
        webhook: Option<Webhook>,
        warn: fn(String),
    ) -> Infallible {
        let console = Arc::new(self);
        let served = console.clone();
        let serving =
            server.serve(move |path, request| server::answer(served.clone(), path, request));
        let now_waiting = || {
            let board = console.board();
            (board.instance.clone(), board.waiting.clone())
        };
        let announcing = async {
            match webhook {
                // This console's address holds its token, so the message has no link.
                Some(webhook) => webhook.announce(now_waiting, None, warn).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = serving => never,
            never = console.watch() => never,
            never = announcing => never,
        }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().expect("nothing panics while it holds the board")
    }
}

fn now() -> Time {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(Time::MAX)
}
