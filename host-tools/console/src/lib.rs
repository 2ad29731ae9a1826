//! The approvers' page, served on loopback.
//!
//! The browser holds no key and never talks to the VM. This process verifies the VM, keeps a
//! picture of it for the page, and signs the decisions that the page asks for.

mod board;
mod effect;
mod escapes;
mod fate;
mod link;
mod server;
mod trail;
mod verified;
mod waits;
mod webhook;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use anchorite_client::proxy::Loopback;
use anchorite_client::{Endpoint, Error, Principal};

use crate::board::Board;
pub use crate::effect::{Remark, quote, remarks};
pub use crate::fate::Sequel;
use crate::link::Link;
pub use crate::webhook::Webhook;

pub struct Console {
    link: tokio::sync::Mutex<Link>,
    board: Mutex<Board>,
}

impl Console {
    /// Fails if the VM will show this principal nothing.
    pub async fn new(principal: Principal, endpoint: Endpoint) -> Result<Self, Error> {
        let board = Board::new(&principal, &endpoint.pins).into();
        let console = Self { link: Link::new(principal, endpoint).into(), board };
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
        let announcing = async {
            match webhook {
                Some(webhook) => webhook.announce(&console, warn).await,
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
