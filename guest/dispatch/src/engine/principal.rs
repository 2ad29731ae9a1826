//! Requests that are not calls: those of principals, and the server's own.

use std::time::Duration;

use anchorite_machine::{random, timeout};
use anchorite_wire::fixed::{Hex, Id};
use anchorite_wire::owner::{Reply, Request, Status};
use anchorite_wire::person::Revocations;

use super::{Dispatcher, Unavailable};
use crate::gate::Requester;
use crate::refusal::Refusal;

/// How long a principal's write waits for calls that it would otherwise make fail. Other principals wait too.
const PRINCIPAL_WAIT: Duration = Duration::from_secs(5);

impl Dispatcher {
    /// Serves a principal, whose key the server has authenticated. It returns once the log is durable.
    pub async fn serve(
        &self,
        from: impl Into<Requester>,
        request: Request,
    ) -> Result<Result<Reply, Refusal>, Unavailable> {
        let from = &from.into();
        self.journal.refresh().await?;
        let calls_have_ended = async {
            while self.gate().would_overtake(from, &request) {
                self.signals.call_stopped.notified().await;
            }
        };
        timeout(&*self.runtime, PRINCIPAL_WAIT, calls_have_ended).await;
        self.journal.room().await?;

        let changes_cells = matches!(request, Request::NewCell { .. } | Request::Control { .. });
        let exposed = match &request {
            Request::EraseForGood(what) => self.gate().cells_that_could_hold(what),
            _ => Vec::new(),
        };
        let reply = self.decide(|gate| gate.serve(from, request, Hex(random(&*self.runtime))));
        if changes_cells && reply.is_ok() {
            self.first_results.borrow_mut().divide(&self.gate());
            let gate = self.gate();
            self.outside.keep_cells(&|id| gate.cell(id).is_some_and(|it| !it.status.has_ended()));
        }
        if matches!(reply, Ok(Reply::ErasedForGood(_))) {
            let is_spared = |cell: &Id| exposed.binary_search(cell).is_err();
            self.first_results.borrow_mut().retain(is_spared);
            self.long_results.borrow_mut().retain(|(cell, _), _| is_spared(cell));
        }
        self.signals.principal_acted.notify_waiters();
        self.journal.flush().await?;
        Ok(reply)
    }

    /// Takes the broker's list of revoked principals.
    pub fn set_revocations(&self, revocations: Revocations) {
        self.decide(|gate| gate.set_revocations(revocations));
        self.first_results.borrow_mut().divide(&self.gate());
        self.signals.principal_acted.notify_waiters();
    }

    /// Finishes once the requester is revoked, or is seen to have expired.
    pub async fn until_barred(&self, requester: &Requester) {
        while self.gate().identify(requester).is_ok() {
            self.signals.principal_acted.notified().await;
        }
    }

    /// The cell's status by the broker's time. When it returns, all that was true of the cell before is durable.
    pub async fn status(&self, cell: Id) -> Result<Status, Unavailable> {
        self.journal.refresh().await?;
        let status = self.decide(|gate| gate.status(cell));
        // The gate may have found only now that the cell has expired.
        if status.has_ended() {
            self.journal.flush().await?;
        }
        Ok(status)
    }

    /// Gives its maker to one of [`Gate::cells_without_maker`](crate::gate::Gate::cells_without_maker).
    pub fn restore_maker(&self, cell: Id, name: Option<&str>) {
        self.decide(|gate| gate.restore_maker(cell, name));
    }
}
