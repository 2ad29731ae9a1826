//! The most heap that each kind of the dispatcher's work can take.

use anchorite_audit::retained::CONTENT_BYTES;
use anchorite_wire::effect::{Capability, Effect};
use anchorite_wire::limits::{MODEL_BYTES, PAYLOAD_BYTES};
use anchorite_wire::policy::Service;

use crate::admission::{Admitted, ToolBody};
use crate::gate::DEPTH;
use crate::rules::{Rules, Tool};
use crate::transaction::{TRANSACTION_BYTES, WANTED_BYTES};

/// A long text is escaped for JSON this much at a time, as its client reads it.
pub const PIECE_BYTES: usize = 16 << 10;
/// The escaped pieces that a connection can hold: one partly sent, one new, and 32 KiB between them.
pub const ESCAPING_BYTES: usize = 15 * PIECE_BYTES;
/// How far a provider is read ahead of a client that it waits for.
pub(crate) const READ_AHEAD_BYTES: usize = 512 << 10;
/// The limits on a model's request and reply that a VM can have, lowest first.
pub const MODEL_STEPS: [usize; 5] =
    [model_step(2), model_step(4), model_step(8), model_step(16), MODEL_BYTES];

/// The longest arguments that are kept for a call that waits, so that a boot can run it again.
pub(crate) const KEPT_ARGUMENTS_BYTES: usize = 64 << 10;
/// The most that is remembered of a run's answers, so that it can give up its sandbox while it waits.
pub(crate) const ANSWERS_BYTES: usize = 256 << 10;
/// A call in progress as a snapshot has it, its arguments aside.
const KEPT_CALL_BYTES: usize = 2048;

/// Whatever is allocated and freed again without waiting: checking arguments, screening, parsing a
/// reply, copying a buffer that has grown, and encoding or decoding a group. There is one thread, so
/// all of these share it.
pub const SCRATCH_BYTES: usize = anchorite_schema::SCRATCH_BYTES;
/// The log's open group and those in flight: the journal's backlog, with one call's writes on top. The
/// copies that sealing makes are scratch.
pub(super) const GROUPS_BYTES: usize = 12 << 20;
/// A request and the copy that is on its way, or a reply whose buffer has just doubled.
pub(super) const EXCHANGE_BYTES: usize = 4 * PAYLOAD_BYTES;
/// What any request holds while it waits: its call's state and tasks, its headers, and a reader's last part
/// or a short reply.
const WAITING_BYTES: usize = 64 << 10;
/// The most that a stream remembers of its texts, for screening them and finding echoes in them.
const STREAM_STATE_BYTES: usize = 3 << 20;
/// How many copies of a model's request, reply or event there can be at once in scratch.
pub(super) const MODEL_COPIES: usize = 6;

/// What a call of the hungriest tool reserves.
pub fn largest_call(admitted: &Admitted) -> usize {
    let Admitted { rules, code } = admitted;
    let most = |(tool, body)| call_bytes(rules, tool, body, PAYLOAD_BYTES, PAYLOAD_BYTES);
    rules.tools.iter().zip(code).map(most).max().unwrap_or(0)
}

/// The least heap for calls with which each of them can run, along with the tools that it starts.
pub fn least_for_calls(admitted: &Admitted) -> usize {
    let mut declared = admitted.rules.tools.iter().flat_map(|tool| &tool.manifest.capabilities);
    let nests = declared.any(|(capability, targets)| {
        matches!(capability, Capability::Invoke | Capability::Spawn) && !targets.is_empty()
    });
    let largest = largest_call(admitted);
    // A cell can count on three quarters of the pool for nested calls.
    if nests { (largest * DEPTH).div_ceil(3) * 4 } else { largest }
}

/// What one call reserves, given the length of its arguments and the limit on a model's reply.
///
/// A local tool holds its sandbox while it runs and its reply afterwards, and its transaction throughout.
pub(crate) fn call_bytes(
    rules: &Rules,
    tool: &Tool,
    body: &ToolBody,
    arguments: usize,
    model_bytes: usize,
) -> usize {
    // Arguments are retained when the call ends, since only then is it known what they are about.
    let retained = if rules.retains_contents() { arguments.min(CONTENT_BYTES) } else { 0 };
    let (kept, answers) = match rules.pending_seconds {
        Some(_) => (arguments.min(KEPT_ARGUMENTS_BYTES), ANSWERS_BYTES),
        None => (0, 0),
    };
    let ToolBody::Local(code) = body else {
        let is_model = rules.is_model(tool);
        let reply = if is_model { model_reply_bytes(model_bytes) } else { EXCHANGE_BYTES };
        return copies_bytes(is_model, arguments) + reply + kept + retained;
    };
    // A tool with effects can be run again, so a second copy of its arguments is kept.
    let transaction = if code.program.operations().is_empty() {
        0
    } else {
        TRANSACTION_BYTES + WANTED_BYTES + arguments + answers
    };
    let exchange = if rules.reaches_servers(tool) { EXCHANGE_BYTES } else { 0 };
    let sandbox = code.program.reservation();
    let sandbox = sandbox.held + sandbox.passing.saturating_sub(SCRATCH_BYTES);
    (sandbox + arguments + exchange).max(reply_bytes(PAYLOAD_BYTES)) + transaction + kept + retained
}

/// A reply's text and its JSON form, in which a control character takes six bytes. A long text is copied
/// once, or escaped in pieces.
pub(crate) fn reply_bytes(text: usize) -> usize {
    (7 * text).min(2 * text + ESCAPING_BYTES) + 4096
}

/// The first results of calls with idempotency keys, given the limit on the weight of cells.
pub(crate) fn results_bytes(cells: usize) -> usize {
    cells / 4
}

/// The arguments and results of kept calls, given the limit on the weight of cells.
pub(crate) fn kept_bytes(cells: usize) -> usize {
    cells / 2
}

/// How many kept calls can be in progress, given that limit.
pub(crate) fn kept_calls(cells: usize) -> usize {
    kept_bytes(cells) / KEPT_CALL_BYTES
}

/// What a snapshot may set aside before it is given up. The largest value always fits.
pub(crate) fn aside_bytes(cells: usize) -> usize {
    cells + PAYLOAD_BYTES
}

/// What a request that has been composed holds until its reply has come.
pub(crate) fn request_bytes(rules: &Rules, Effect { target, payload, .. }: &Effect) -> usize {
    let service = rules.server(target).map(|server| &server.route.service);
    copies_bytes(matches!(service, Some(Service::Model(_))), payload.capacity())
}

/// The most of a stream that its client may have yet to read, given the limit on an event.
pub(crate) fn backlog_bytes(model_bytes: usize) -> usize {
    model_bytes + 2 * READ_AHEAD_BYTES
}

/// A request, and the copy that is on its way. One to an upstream server is also wrapped in JSON-RPC.
fn copies_bytes(is_to_model: bool, request: usize) -> usize {
    WAITING_BYTES + request * if is_to_model { 2 } else { 4 }
}

/// The event that is being read, and those before it. A whole reply takes less.
fn model_reply_bytes(model_bytes: usize) -> usize {
    model_bytes + backlog_bytes(model_bytes) + STREAM_STATE_BYTES
}

const fn model_step(mib: usize) -> usize {
    (mib << 20) + MODEL_BYTES % (1 << 20)
}

/// Cells that weigh `cells` in all, with their labels, idempotency keys, first results and kept calls.
pub(super) fn cells_bytes(cells: usize) -> usize {
    2 * cells + results_bytes(cells) + kept_bytes(cells)
}

/// A snapshot in progress: a copy of the cells and their kept calls, what is set aside, and one part with its frame.
pub(super) fn snapshot_bytes(cells: usize) -> usize {
    let kept = kept_bytes(cells) + kept_calls(cells) * KEPT_CALL_BYTES;
    cells + kept + aside_bytes(cells) + 2 * (PAYLOAD_BYTES + (128 << 10))
}

/// A heap for calls in which one cell can run the hungriest tool while 16 of its small calls wait.
pub fn ample_for_calls(admitted: &Admitted) -> usize {
    ample_for(largest_call(admitted)).min(2 << 30).max(least_for_calls(admitted))
}

/// The same for the largest request to a model.
pub(super) fn ample_for_models(model_bytes: usize) -> usize {
    ample_for(copies_bytes(true, model_bytes) + model_reply_bytes(model_bytes))
}

/// A cell's share is half the pool, and a call takes half of what is left of that.
fn ample_for(bound: usize) -> usize {
    2 * (2 * bound + 16 * (2 << 20))
}
