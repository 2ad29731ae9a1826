//! The module `anchorite`: from a tool's arguments to an [`Effect`], and from an [`Answer`] back.

use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::limits::{KEY_BYTES, NAME_BYTES, PAYLOAD_BYTES};

use crate::Failure;
use crate::host::{Call, Host, Stop};

/// An operation's wasm parameters: `i` is an i32 and `L` an i64.
pub(crate) fn parameters(op: Op) -> &'static str {
    match form(op) {
        Form::Target => "ii",
        Form::Key | Form::Payload => "iiii",
        Form::KeyAndPayload => "iiiiii",
        Form::AmountAndPayload => "iiLii",
    }
}

/// Copies a request out of the tool's memory, and drops the answer to the one before.
pub(crate) fn effect(call: &mut Call, op: Op) -> Result<Effect, Failure> {
    call.host.answer = Vec::new();
    let key = || text(call, 2, "key", KEY_BYTES).map(String::from);
    let payload = |index| bytes(call, index, "payload", PAYLOAD_BYTES).map(Vec::from);
    let mut effect = Effect::new(op, text(call, 0, "name", NAME_BYTES)?);
    match form(op) {
        Form::Target => {}
        Form::Key => effect.key = key()?,
        Form::Payload => effect.payload = payload(2)?,
        Form::KeyAndPayload => (effect.key, effect.payload) = (key()?, payload(4)?),
        Form::AmountAndPayload => {
            let amount = u64::try_from(call.signed(2)).ok().filter(|amount| *amount > 0);
            (effect.amount, effect.payload) = (amount.ok_or(Failure::BadAmount)?, payload(3)?);
        }
    }
    call.host.fuel.charge(EFFECT_FUEL + effect.payload.len())?;
    Ok(effect)
}

/// Keeps an answer for `answer_read`, and gives the value that the import returns.
pub(crate) fn hold(host: &mut Host, answer: Answer) -> Result<i32, Failure> {
    let (code, mut held) = match answer {
        Answer::Done(bytes) => (None, bytes),
        Answer::Missing => (Some(MISSING), Vec::new()),
        Answer::Failed(text) => (Some(FAILED), text.into_bytes()),
    };
    if held.len() > PAYLOAD_BYTES {
        let text = format!("the answer is over the limit of {PAYLOAD_BYTES} bytes");
        return hold(host, Answer::Failed(text));
    }
    held.shrink_to(PAYLOAD_BYTES);
    host.fuel.charge(held.len())?;
    host.answer = held;
    Ok(code.unwrap_or(held_length(host)))
}

pub(crate) fn answer_read(call: &mut Call) -> Result<i32, Stop> {
    let length = call.unsigned(1).min(call.host.answer.len());
    let (place, host) = call.place(call.unsigned(0), length)?;
    place.copy_from_slice(&host.answer[..length]);
    Ok(held_length(host))
}

const MISSING: i32 = -1;
const FAILED: i32 = -2;
/// The gate decides and logs each effect. It also hashes payloads and answers, so those cost one
/// unit a byte.
const EFFECT_FUEL: usize = 2_000;

/// What follows the target among an operation's arguments.
enum Form {
    Target,
    Key,
    Payload,
    KeyAndPayload,
    AmountAndPayload,
}

fn form(op: Op) -> Form {
    match op {
        Op::Create | Op::Drop => Form::Target,
        Op::Get | Op::List | Op::Delete | Op::Erase => Form::Key,
        Op::Fetch | Op::Invoke | Op::Spawn | Op::Publish => Form::Payload,
        Op::Put | Op::Overwrite | Op::Release => Form::KeyAndPayload,
        Op::Pay => Form::AmountAndPayload,
    }
}

fn held_length(host: &Host) -> i32 {
    i32::try_from(host.answer.len()).unwrap_or(i32::MAX)
}

fn bytes<'a>(
    call: &'a Call,
    index: usize,
    argument: &'static str,
    limit: usize,
) -> Result<&'a [u8], Failure> {
    let length = call.unsigned(index + 1);
    if length > limit {
        return Err(Failure::TooLong { import: call.import, argument, limit });
    }
    call.read(call.unsigned(index), length)
}

fn text<'a>(
    call: &'a Call,
    index: usize,
    argument: &'static str,
    limit: usize,
) -> Result<&'a str, Failure> {
    str::from_utf8(bytes(call, index, argument, limit)?)
        .map_err(|_| Failure::NotUtf8 { import: call.import, argument })
}
