//! Keeps the board current over one attested channel, and carries the person's acts to the VM.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anchorite_client::{Endpoint, Error, Principal, Seen, Waiting};
use anchorite_measurement::pins::Pins;
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::owner::{Control, Fate, Reply, Request};

use crate::Console;
use crate::board::Refused;
use crate::fate::Sequel;

const POLL: Duration = Duration::from_millis(500);
/// How long the VM may take before its connection is given up.
const PATIENCE: Duration = Duration::from_secs(45);

pub(crate) struct Link {
    principal: Principal,
    endpoint: Endpoint,
    /// Cleared for the length of each exchange, so one that fails or is dropped leaves it cleared.
    sound: bool,
    /// How many times the board has been refreshed.
    turn: usize,
}

impl Link {
    pub fn new(principal: Principal, endpoint: Endpoint) -> Self {
        Self { principal, endpoint, sound: true, turn: 0 }
    }

    /// A second connection for the same principal, and the pins that it was held to.
    pub async fn second(&mut self) -> Result<(Principal, Pins), Error> {
        Ok((self.principal.connect_again(&self.endpoint).await?, self.endpoint.pins.clone()))
    }
}

impl Console {
    pub(crate) async fn watch(&self) -> Infallible {
        loop {
            self.keep_up().await;
        }
    }

    /// Refreshes the board, and returns when that is due again.
    pub(crate) async fn keep_up(&self) {
        let refreshed = self.refresh().await;
        self.board().trouble = refreshed.as_ref().err().map(Error::to_string);
        if !matches!(refreshed, Ok(true)) {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Returns whether the log may have more. What was refused once is not asked for again in that
    /// boot, since the VM logs every refusal.
    pub(crate) async fn refresh(&self) -> Result<bool, Error> {
        let mut link = self.open().await?;
        link.turn = link.turn.wrapping_add(1);
        let turn = link.turn;
        let principal = &mut link.principal;
        let refreshing = async {
            self.unless_refused(|it| &mut it.approvals, self.refresh_effects(principal, turn))
                .await?;
            let cells =
                self.unless_refused(|it| &mut it.cells, principal.cells(&Request::Cells)).await?;
            if let Some(cells) = cells {
                let mut board = self.board();
                board.set_cells(cells);
                board.heard = Instant::now();
            }
            let mut place = self.board().trail.place.clone();
            let page = self.unless_refused(|it| &mut it.audit, principal.follow(&mut place)).await;
            let mut board = self.board();
            board.trail.trouble = page.as_ref().err().map(Error::to_string);
            let page = match page {
                // A log that cannot be read must not keep anyone from denying or stopping.
                Err(_) if board.refused.approvals.is_none() || board.refused.cells.is_none() => {
                    Vec::new()
                }
                page => page?.unwrap_or_default(),
            };
            let more = may_have_more(&page);
            let starts_again = board.trail.extend(page, place);
            if board.trail.trouble.is_none() {
                board.heard = Instant::now();
            }
            Ok(more || starts_again)
        };
        let more = patiently(refreshing).await?;
        link.sound = true;
        Ok(more)
    }

    /// Signs the effect that the page was given under this ticket, and never what the VM says now.
    pub(crate) async fn decide(
        &self,
        ticket: Digest,
        approve: bool,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        if approve && reason.is_some() {
            return Err(Error::BadInput("only a denial has a reason".into()));
        }
        let mut link = self.open().await?;
        let held = |held: &Waiting| (held.intent.clone(), held.cell_name.clone());
        let (intent, cell) = self.board().effect(ticket).map(held)?;
        let principal = &mut link.principal;
        let sequel = if approve {
            patiently(principal.decide(intent.clone(), true)).await.map_err(in_doubt)?;
            Sequel::of(Some(Fate::Approved))
        } else {
            patiently(principal.deny(intent.clone(), reason)).await.map_err(in_doubt)?;
            Sequel::denied(reason)
        };
        self.board().note_decision(&intent, &cell, sequel);
        // It may wait on for others. If that cannot be learnt now, the next refresh will tell.
        let still = patiently(if_waiting(principal, intent.id)).await;
        link.sound = still.is_ok();
        let mut board = self.board();
        if let Ok(Some(effect)) = still {
            board.hold(effect);
        } else {
            let rest = board.waiting.iter().copied().filter(|&other| other != intent.id).collect();
            board.now_waiting(rest);
        }
        Ok(())
    }

    /// Returns how many cells it changed.
    pub(crate) async fn control(&self, cell: Option<Id>, control: Control) -> Result<usize, Error> {
        let mut link = self.open().await?;
        // The answer does not tell which cells someone else had paused already.
        let before = patiently(link.principal.cells(&Request::Cells)).await?;
        self.board().set_cells(before);
        let request = Request::Control { cell: cell.map(|id| id.to_string()), control };
        let answer = patiently(link.principal.cells(&request)).await.map_err(in_doubt)?;
        link.sound = true;
        Ok(self.board().note_control(answer))
    }

    /// Resumes those of these cells that are still paused, and no others. Returns how many.
    pub(crate) async fn resume(&self, cells: Vec<Id>) -> Result<usize, Error> {
        // The link is held throughout, or a pause that came meanwhile would be undone in part.
        let mut link = self.open().await?;
        let mut resumed = 0;
        for id in cells {
            if !self.board().is_paused(id) {
                continue;
            }
            let request = Request::Control { cell: Some(id.to_string()), control: Control::Resume };
            let answer = patiently(link.principal.cells(&request)).await.map_err(in_doubt)?;
            resumed += self.board().note_control(answer);
        }
        link.sound = true;
        Ok(resumed)
    }

    async fn open(&self) -> Result<tokio::sync::MutexGuard<'_, Link>, Error> {
        let mut link = self.link.lock().await;
        let Link { principal, endpoint, sound, .. } = &mut *link;
        if !std::mem::take(sound) {
            let boot = principal.channel().binding().audit_key;
            principal.reconnect(endpoint).await?;
            // Another boot may have another policy, and even another log.
            if principal.channel().binding().audit_key != boot {
                self.board().reboot(principal, &endpoint.pins);
            }
        }
        Ok(link)
    }

    async fn refresh_effects(&self, principal: &mut Principal, turn: usize) -> Result<(), Error> {
        let Reply::Approvals(ids) = principal.ask(&Request::Approvals).await? else {
            return Err(Error::unexpected());
        };
        self.board().heard = Instant::now();
        let wanted = self.board().now_waiting(ids);
        let shared = self.board().shared_effect(turn);
        for id in wanted.into_iter().chain(shared) {
            if let Some(waiting) = if_waiting(principal, id).await? {
                self.board().hold(waiting);
            }
            self.board().heard = Instant::now();
        }
        let open = self.board().open_approvals();
        for id in open {
            let sequel = match Sequel::ask(principal, id).await {
                // An image of an earlier release does not know the question.
                Err(Error::Refused(_)) => Sequel::of(None),
                sequel => sequel?,
            };
            self.board().note_sequel(id, sequel);
        }
        Ok(())
    }

    /// Asks for one part of the board, unless the VM has refused that.
    async fn unless_refused<T>(
        &self,
        part: fn(&mut Refused) -> &mut Option<String>,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        if part(&mut self.board().refused).is_some() {
            return Ok(None);
        }
        match request.await {
            Err(Error::Refused(reason)) => {
                let refused = &mut self.board().refused;
                *part(refused) = Some(reason.clone());
                refused.latest = Some(reason);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }
}

/// Whether this page of the log is so long that the next should be asked for at once.
pub(crate) fn may_have_more(page: &[Seen]) -> bool {
    page.len() > 100
}

/// A refusal means that the effect has stopped waiting.
async fn if_waiting(principal: &mut Principal, id: Id) -> Result<Option<Waiting>, Error> {
    match principal.approval(id).await {
        Err(Error::Refused(_)) => Ok(None),
        answer => answer.map(Some),
    }
}

/// An act that was sent may have been obeyed, though no answer came.
fn in_doubt(error: Error) -> Error {
    match error {
        Error::Unreachable(cause) => {
            Error::Unreachable(format!("it is not known whether this took effect: {cause}"))
        }
        error => error,
    }
}

pub(crate) async fn patiently<T>(
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let silent = |_| Error::Unreachable("the VM did not answer in time".into());
    tokio::time::timeout(PATIENCE, request).await.map_err(silent)?
}
