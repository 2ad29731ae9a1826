//! The module `anchorite`: from a tool's arguments to an [`Effect`], and from an [`Answer`] back.

use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fields::PAGE_BYTES;
use anchorite_wire::limits::{KEY_BYTES, NAME_BYTES, PAYLOAD_BYTES};

use crate::failure::Failure;
use crate::host::{Host, ImportCall, Interruption};

/// An operation's wasm parameters: `i` is an i32 and `L` an i64.
pub(crate) fn parameters(op: Op) -> &'static str {
    match layout(op) {
        ArgumentLayout::Target => "ii",
        ArgumentLayout::Key | ArgumentLayout::Payload => "iiii",
        ArgumentLayout::KeyAndPayload => "iiiiii",
        ArgumentLayout::AmountAndPayload => "iiLii",
    }
}

/// Copies a request out of the tool's memory, and drops the answer to the one before.
pub(crate) fn effect(call: &mut ImportCall, op: Op) -> Result<Effect, Failure> {
    call.host.answer = Vec::new();
    let key = || text(call, 2, "key", KEY_BYTES).map(String::from);
    let payload = |index| bytes(call, index, "payload", PAYLOAD_BYTES).map(Vec::from);
    let mut effect = Effect::new(op, text(call, 0, "name", NAME_BYTES)?);
    match layout(op) {
        ArgumentLayout::Target => {}
        ArgumentLayout::Key => effect.key = key()?,
        ArgumentLayout::Payload => effect.payload = payload(2)?,
        ArgumentLayout::KeyAndPayload => {
            effect.key = key()?;
            effect.payload = payload(4)?;
        }
        ArgumentLayout::AmountAndPayload => {
            let amount = u64::try_from(call.signed(2)).ok().filter(|amount| *amount > 0);
            effect.amount = amount.ok_or(Failure::BadAmount)?;
            effect.payload = payload(3)?;
        }
    }
    call.host.fuel.charge(EFFECT_FUEL.saturating_add(effect.payload.len()))?;
    Ok(effect)
}

/// Keeps an answer for `answer_read`, and gives the value that the import returns.
pub(crate) fn keep_answer(host: &mut Host, answer: Answer) -> Result<i32, Failure> {
    let (code, mut held) = match answer {
        Answer::Done(bytes) => (None, bytes),
        Answer::Missing => (Some(MISSING), Vec::new()),
        Answer::Failed(text) => (Some(FAILED), text.into_bytes()),
    };
    // A scan's answer can hold the largest value and two keys. It needs no more room than another answer
    // does together with its request.
    if held.len() > PAGE_BYTES {
        let text = format!("the answer is over the limit of {PAYLOAD_BYTES} bytes");
        return keep_answer(host, Answer::Failed(text));
    }
    held.shrink_to(PAYLOAD_BYTES);
    host.fuel.charge(held.len())?;
    host.answer = held;
    Ok(code.unwrap_or(answer_length(host)))
}

/// Copies as much of the kept answer as the tool has room for, and returns its whole length.
pub(crate) fn answer_read(call: &mut ImportCall) -> Result<i32, Interruption> {
    let length = call.unsigned(1).min(call.host.answer.len());
    let (place, host) = call.place(call.unsigned(0), length)?;
    place.copy_from_slice(host.answer.get(..length).unwrap_or_default());
    Ok(answer_length(host))
}

const MISSING: i32 = -1;
const FAILED: i32 = -2;
/// What an effect costs, since the gate rules on it and logs it. Its payload and answer are hashed,
/// and cost one more unit a byte.
const EFFECT_FUEL: usize = 2_000;

/// What follows the target among an operation's arguments.
enum ArgumentLayout {
    Target,
    Key,
    Payload,
    KeyAndPayload,
    AmountAndPayload,
}

fn layout(op: Op) -> ArgumentLayout {
    match op {
        Op::Create | Op::Drop => ArgumentLayout::Target,
        Op::Get | Op::List | Op::Delete | Op::Erase => ArgumentLayout::Key,
        Op::Fetch | Op::Invoke | Op::Spawn | Op::Publish | Op::Start => ArgumentLayout::Payload,
        Op::Put | Op::Overwrite | Op::Release | Op::Scan => ArgumentLayout::KeyAndPayload,
        Op::Pay => ArgumentLayout::AmountAndPayload,
    }
}

fn answer_length(host: &Host) -> i32 {
    i32::try_from(host.answer.len()).unwrap_or(i32::MAX)
}

/// The bytes that the arguments at `index` and after it give as a pointer and a length.
fn bytes<'a>(
    call: &'a ImportCall,
    index: usize,
    argument: &'static str,
    limit: usize,
) -> Result<&'a [u8], Failure> {
    let length = call.unsigned(index.saturating_add(1));
    if length > limit {
        return Err(Failure::TooLong { import: call.import, argument, limit });
    }
    call.read(call.unsigned(index), length)
}

fn text<'a>(
    call: &'a ImportCall,
    index: usize,
    argument: &'static str,
    limit: usize,
) -> Result<&'a str, Failure> {
    str::from_utf8(bytes(call, index, argument, limit)?)
        .map_err(|_| Failure::NotUtf8 { import: call.import, argument })
}
