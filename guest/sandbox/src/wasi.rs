//! WASI preview 1 with three streams, variables, clocks and randomness, and nothing else behind it.

use anchorite_wire::limits::PAYLOAD_BYTES;
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};

use crate::failure::Failure;
use crate::host::{Handler, Host, ImportCall, Interruption};

/// Every function of preview 1, with its parameters: `i` is an i32 and `L` an i64.
pub(crate) const FUNCTIONS: [(&str, &str, Handler); 46] = [
    ("args_get", "ii", args_get),
    ("args_sizes_get", "ii", |call| write_sizes(call, 1, PROGRAM_NAME.len())),
    ("clock_res_get", "ii", |call| write_time(call, 1, 1)),
    ("clock_time_get", "iLi", |call| write_time(call, 2, now(call.host, call.unsigned(0)))),
    ("environ_get", "ii", environ_get),
    ("environ_sizes_get", "ii", environ_sizes_get),
    ("fd_advise", "iLLi", unseekable),
    ("fd_allocate", "iLL", unseekable),
    ("fd_close", "i", no_op),
    ("fd_datasync", "i", no_op),
    ("fd_fdstat_get", "ii", fd_fdstat_get),
    ("fd_fdstat_set_flags", "ii", no_op),
    ("fd_fdstat_set_rights", "iLL", unsupported),
    ("fd_filestat_get", "ii", |call| write_status(call, &[0; 64])),
    ("fd_filestat_set_size", "iL", unsupported),
    ("fd_filestat_set_times", "iLLi", unsupported),
    ("fd_pread", "iiiLi", unseekable),
    // C libraries look for opened folders until they get this answer.
    ("fd_prestat_dir_name", "iii", |_| Ok(BADF)),
    ("fd_prestat_get", "ii", |_| Ok(BADF)),
    ("fd_pwrite", "iiiLi", unseekable),
    ("fd_read", "iiii", fd_read),
    ("fd_readdir", "iiiLi", unsupported),
    ("fd_renumber", "ii", unsupported),
    ("fd_seek", "iLii", unseekable),
    ("fd_sync", "i", no_op),
    ("fd_tell", "ii", unseekable),
    ("fd_write", "iiii", fd_write),
    ("path_create_directory", "iii", unsupported),
    ("path_filestat_get", "iiiii", unsupported),
    ("path_filestat_set_times", "iiiiLLi", unsupported),
    ("path_link", "iiiiiii", unsupported),
    ("path_open", "iiiiiLLii", unsupported),
    ("path_readlink", "iiiiii", unsupported),
    ("path_remove_directory", "iii", unsupported),
    ("path_rename", "iiiiii", unsupported),
    ("path_symlink", "iiiii", unsupported),
    ("path_unlink_file", "iii", unsupported),
    ("poll_oneoff", "iiii", poll_oneoff),
    ("proc_exit", "i", |call| Err(Interruption::Exit(call.signed(0).try_into().unwrap_or(1)))),
    ("proc_raise", "i", unsupported),
    ("random_get", "ii", random_get),
    ("sched_yield", "", |_| Ok(SUCCESS)),
    ("sock_accept", "iii", unsupported),
    ("sock_recv", "iiiiii", unsupported),
    ("sock_send", "iiiii", unsupported),
    ("sock_shutdown", "ii", unsupported),
];

/// Goes on with `random_get` for as long as the slice lasts. If any is left, the slice is spent.
pub(crate) fn fill_random(host: &mut Host, memory: &mut [u8]) -> Result<(), Failure> {
    while !host.unfilled.is_empty() && (host.fuel.slice > 0 || host.fuel.left() == 0) {
        let start = host.unfilled.start;
        let length = host.unfilled.len().min(4096);
        host.fuel.charge(length)?;
        let seed = host.environment.seed;
        let random = host.random.get_or_insert_with(|| Box::new(ChaCha20Rng::from_seed(seed)));
        let end = start.saturating_add(length);
        let place = memory.get_mut(start..end);
        random.fill_bytes(place.ok_or(Failure::BadPointer { import: "random_get" })?);
        host.unfilled.start = end;
    }
    Ok(())
}

const SUCCESS: i32 = 0;
const BADF: i32 = 8;
const INVAL: i32 = 28;
const NOSYS: i32 = 52;
const SPIPE: i32 = 70;

const STDIN: usize = 0;
const STDOUT: usize = 1;
const STDERR: usize = 2;
const REALTIME: usize = 0;
const CLOCKS: usize = 4;

const PROGRAM_NAME: &[u8] = b"tool\0";
/// The most buffers or subscriptions in one call, as POSIX's `IOV_MAX`.
const LIST_ITEMS: usize = 1024;
const ITEM_FUEL: usize = 16;
const POINTER_BYTES: usize = 4;
// The sizes of WASI's `iovec`, `subscription` and `event`.
const BUFFER_BYTES: usize = 8;
const SUBSCRIPTION_BYTES: usize = 48;
const EVENT_BYTES: usize = 32;

fn unsupported(_: &mut ImportCall) -> Result<i32, Interruption> {
    Ok(NOSYS)
}

fn no_op(call: &mut ImportCall) -> Result<i32, Interruption> {
    Ok(if call.unsigned(0) <= STDERR { SUCCESS } else { BADF })
}

fn unseekable(call: &mut ImportCall) -> Result<i32, Interruption> {
    Ok(if call.unsigned(0) <= STDERR { SPIPE } else { BADF })
}

fn write_size(call: &mut ImportCall, pointer: usize, size: usize) -> Result<i32, Interruption> {
    call.write(pointer, &u32::try_from(size).unwrap_or(u32::MAX).to_le_bytes())?;
    Ok(SUCCESS)
}

fn write_sizes(call: &mut ImportCall, count: usize, bytes: usize) -> Result<i32, Interruption> {
    write_size(call, call.unsigned(0), count)?;
    write_size(call, call.unsigned(1), bytes)
}

fn args_get(call: &mut ImportCall) -> Result<i32, Interruption> {
    call.write(call.unsigned(1), PROGRAM_NAME)?;
    write_size(call, call.unsigned(0), call.unsigned(1))
}

fn environ_sizes_get(call: &mut ImportCall) -> Result<i32, Interruption> {
    let variables = &call.host.variables;
    write_sizes(call, variables.len(), variables.iter().map(String::len).sum())
}

fn environ_get(call: &mut ImportCall) -> Result<i32, Interruption> {
    call.host.fuel.charge(call.host.variables.len().saturating_mul(ITEM_FUEL))?;
    let pointers = (call.unsigned(0)..).step_by(POINTER_BYTES);
    let mut place = call.unsigned(1);
    for (pointer, variable) in pointers.zip(call.host.variables.clone()) {
        call.write(place, variable.as_bytes())?;
        write_size(call, pointer, place)?;
        place = place.saturating_add(variable.len());
    }
    Ok(SUCCESS)
}

/// A unit of fuel counts as a nanosecond, so the clocks tell a tool nothing about the machine.
fn now(host: &Host, clock: usize) -> u64 {
    let start = if clock == REALTIME { host.environment.unix_millis } else { 0 };
    start.saturating_mul(1_000_000).saturating_add(host.fuel.used).saturating_add(host.slept_nanos)
}

fn write_time(call: &mut ImportCall, argument: usize, nanos: u64) -> Result<i32, Interruption> {
    if call.unsigned(0) >= CLOCKS {
        return Ok(INVAL);
    }
    call.write(call.unsigned(argument), &nanos.to_le_bytes())?;
    Ok(SUCCESS)
}

fn write_status(call: &mut ImportCall, status: &[u8]) -> Result<i32, Interruption> {
    if call.unsigned(0) > STDERR {
        return Ok(BADF);
    }
    call.write(call.unsigned(1), status)?;
    Ok(SUCCESS)
}

/// The streams are of unknown type, like pipes, so that no tool takes them for a terminal.
fn fd_fdstat_get(call: &mut ImportCall) -> Result<i32, Interruption> {
    const READ: u64 = 1 << 1;
    const WRITE: u64 = 1 << 6;
    const POLL: u64 = 1 << 27;
    let rights = POLL | if call.unsigned(0) == STDIN { READ } else { WRITE };
    write_status(call, [0, rights, 0].map(u64::to_le_bytes).as_flattened())
}

fn fd_read(call: &mut ImportCall) -> Result<i32, Interruption> {
    if call.unsigned(0) != STDIN {
        return Ok(BADF);
    }
    transfer(call, |call, pointer, length| {
        let start = call.host.input_read;
        let end = start.saturating_add(length).min(call.host.input.len());
        let length = end.saturating_sub(start);
        let (place, host) = call.place(pointer, length)?;
        place.copy_from_slice(host.input.get(start..end).unwrap_or_default());
        host.input_read = end;
        Ok(length)
    })
}

fn fd_write(call: &mut ImportCall) -> Result<i32, Interruption> {
    match call.unsigned(0) {
        STDOUT => transfer(call, |call, pointer, length| {
            let (bytes, Host { output, .. }) = call.place(pointer, length)?;
            let total = output.len().saturating_add(length);
            if total > PAYLOAD_BYTES {
                return Err(Failure::OutputTooLarge);
            }
            // The limit is a power of two, so the capacity never passes it. The reservation relies on that.
            output.reserve_exact(total.next_power_of_two().saturating_sub(output.len()));
            output.extend_from_slice(bytes);
            Ok(length)
        }),
        STDERR => transfer(call, |call, pointer, length| {
            let (bytes, &mut Host { ref mut errors, error_bytes, .. }) =
                call.place(pointer, length)?;
            if errors.len() > error_bytes.saturating_mul(2) {
                errors.drain(..errors.len().saturating_sub(error_bytes));
            }
            errors.extend_from_slice(bytes.rchunks(error_bytes).next().unwrap_or_default());
            Ok(length)
        }),
        _ => Ok(BADF),
    }
}

/// Walks the buffers of a read or write, and reports how many bytes were moved.
fn transfer(
    call: &mut ImportCall,
    mut each: impl FnMut(&mut ImportCall, usize, usize) -> Result<usize, Failure>,
) -> Result<i32, Interruption> {
    let list = call.unsigned(1);
    let count = call.unsigned(2);
    if count > LIST_ITEMS {
        return Ok(INVAL);
    }
    call.host.fuel.charge(count.saturating_mul(ITEM_FUEL))?;
    let mut total = 0usize;
    for item in (list..).step_by(BUFFER_BYTES).take(count) {
        let field = |at| call.read_array(at).map(|bytes| u32::from_le_bytes(bytes) as usize);
        let pointer = field(item)?;
        let length = field(item.saturating_add(4))?;
        total = total.saturating_add(each(call, pointer, length)?);
    }
    write_size(call, call.unsigned(3), total)
}

fn random_get(call: &mut ImportCall) -> Result<i32, Interruption> {
    let pointer = call.unsigned(0);
    let length = call.unsigned(1);
    call.read(pointer, length)?;
    call.host.unfilled = pointer..pointer.saturating_add(length);
    fill_random(call.host, call.memory)?;
    Ok(SUCCESS)
}

/// Streams are always ready. A sleep moves the tool's clocks forward and takes no real time.
fn poll_oneoff(call: &mut ImportCall) -> Result<i32, Interruption> {
    let list = call.unsigned(0);
    let mut next_event = call.unsigned(1);
    let count = call.unsigned(2);
    if count == 0 || count > LIST_ITEMS {
        return Ok(INVAL);
    }
    call.host.fuel.charge(count.saturating_mul(4 * ITEM_FUEL))?;
    let subscriptions = (list..).step_by(SUBSCRIPTION_BYTES).take(count);
    let mut shortest = u64::MAX;
    for at in subscriptions.clone() {
        shortest = shortest.min(subscription(call, at)?.wait);
    }
    let mut ready = 0usize;
    for at in subscriptions {
        let Subscription { wait, event } = subscription(call, at)?;
        if wait == shortest {
            call.write(next_event, event.map(u64::to_le_bytes).as_flattened())?;
            next_event = next_event.saturating_add(EVENT_BYTES);
            ready = ready.saturating_add(1);
        }
    }
    call.host.slept_nanos = call.host.slept_nanos.saturating_add(shortest);
    write_size(call, call.unsigned(3), ready)
}

/// One thing that `poll_oneoff` waits for.
struct Subscription {
    /// How long it has to wait, in nanoseconds.
    wait: u64,
    /// The event that it then gives.
    event: [u64; 4],
}

fn subscription(call: &ImportCall, at: usize) -> Result<Subscription, Failure> {
    const CLOCK: u8 = 0;
    const ABSOLUTE: u8 = 1;
    let field = |offset| at.saturating_add(offset);
    let tag = u64::from_le_bytes(call.read_array(field(0))?);
    let [kind] = call.read_array(field(8))?;
    let subject = u32::from_le_bytes(call.read_array(field(16))?) as usize;
    let timeout = u64::from_le_bytes(call.read_array(field(24))?);
    let [flags] = call.read_array(field(40))?;
    let (wait, error) = match kind {
        CLOCK if subject >= CLOCKS => (0, INVAL),
        CLOCK if flags & ABSOLUTE == 0 => (timeout, SUCCESS),
        CLOCK => (timeout.saturating_sub(now(call.host, subject)), SUCCESS),
        _ => (0, if subject <= STDERR { SUCCESS } else { BADF }),
    };
    let error_and_kind = u64::from(error.cast_unsigned()) | u64::from(kind) << 16;
    Ok(Subscription { wait, event: [tag, error_and_kind, u64::from(kind != CLOCK), 0] })
}
