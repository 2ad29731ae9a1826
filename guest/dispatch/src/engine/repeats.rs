//! Answers a call that repeats an idempotency key with the first call's result.

use std::time::Duration;

use anchorite_audit::record::End;
use anchorite_machine::timeout;

use super::call::{Call, Finished, MEMORY_WAIT};
use super::results::{FirstResult, RESULT_BYTES};
use super::{CallRequest, Dispatcher};
use crate::gate::{KeyUse, NoResult, Opened, no_room_for_key, repeated};
use crate::memory::CallMemory;
use crate::memory::bounds::reply_bytes;

impl Call {
    /// If an earlier call has spent the key, ends as that one did, or refuses if that is no longer known or
    /// was another request. Otherwise the key becomes this call's, and there is no answer yet.
    pub(super) async fn answer_if_repeated(
        &mut self,
        opened: &Opened,
        request: &CallRequest<'_>,
        key: &str,
    ) -> Result<Option<String>, NoResult> {
        let Some(first_call) = self.take_key(opened, key).await? else { return Ok(None) };
        let Dispatcher { runtime, memory: pool, first_results, .. } = &*self.dispatcher;
        let digest = request.digest();
        let refusal = || repeated(key, first_call);

        // The result is copied only once there is memory for the copy, and it may be gone by then.
        let length =
            first_results.borrow().get(self.cell, first_call, digest).map(|it| it.text.len());
        let lease = pool.take(self.cell, reply_bytes(length.ok_or_else(refusal)?));
        let lease = timeout(&**runtime, MEMORY_WAIT, lease).await.ok_or_else(refusal)?;
        self.memory = CallMemory::new(lease);
        let first = first_results.borrow().get(self.cell, first_call, digest).cloned();
        let FirstResult { end, text, form, .. } = first.ok_or_else(refusal)?;

        self.form.set(form);
        NoResult::repeating(end, text).map(Some)
    }

    /// Takes the key, or returns the number of the call that has spent it, once that call has ended.
    async fn take_key(&self, opened: &Opened, key: &str) -> Result<Option<u64>, NoResult> {
        let Dispatcher { runtime, signals, journal, .. } = &*self.dispatcher;
        let mut seconds_waited = 0;
        loop {
            match self.dispatcher.decide(|gate| gate.take_key(opened, key))? {
                KeyUse::Taken => return Ok(None),
                KeyUse::Spent(call) => return Ok(Some(call)),
                KeyUse::Running => signals.call_stopped.notified().await,
                KeyUse::NoRoom if seconds_waited == MEMORY_WAIT.as_secs() => {
                    return Err(no_room_for_key().into());
                }
                // Room comes free as keys age, and only the broker can say that they have.
                KeyUse::NoRoom => {
                    runtime.sleep(Duration::from_secs(1)).await;
                    journal.refresh().await?;
                    seconds_waited += 1;
                }
            }
        }
    }
}

impl Dispatcher {
    /// Keeps the result of a call that has spent its key, unless it is too long or was not given whole.
    pub(super) fn keep_first_result(&self, request: &CallRequest<'_>, finished: &Finished) {
        let Finished { ended, form, .. } = finished;
        let Some(call) = ended.keyed else { return };
        if ended.end == End::Cancelled
            || ended.is_erased
            || request.relay().is_some()
            || ended.text.len() > RESULT_BYTES
        {
            return;
        }
        let first = FirstResult {
            call,
            request: request.digest(),
            end: ended.end,
            text: ended.text.clone(),
            form: *form,
        };
        self.first_results.borrow_mut().keep(&self.gate(), request.cell, first);
    }
}
