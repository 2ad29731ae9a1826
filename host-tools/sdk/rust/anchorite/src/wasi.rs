//! Streams, variables, time and randomness, which Rust's library lacks on `wasm32-unknown-unknown`.

use std::fmt::Display;
use std::time::Duration;

/// What the call's cell is bound to, as in `binding("customer")`. No agent can change it.
pub fn binding(name: &str) -> Option<String> {
    let (mut count, mut length) = (0, 0);
    environ_sizes_get(&mut count, &mut length);
    let (mut starts, mut text) = (vec![0; count], vec![0; length]);
    // SAFETY: both have the sizes that the sandbox asked for.
    unsafe { environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) };
    let start = format!("ANCHORITE_BINDING_{}=", name.to_ascii_uppercase());
    let text = String::from_utf8(text).ok()?;
    text.split('\0').find_map(|variable| variable.strip_prefix(&start)).map(String::from)
}

/// The time since 1970. It starts at the call's start, and a unit of fuel counts as a nanosecond.
pub fn now() -> Duration {
    let mut nanos = 0;
    clock_time_get(REALTIME, 1, &mut nanos);
    Duration::from_nanos(nanos)
}

/// Fills `bytes` from a generator that is fit for keys.
pub fn random(bytes: &mut [u8]) {
    // SAFETY: the sandbox writes no more than the slice's length.
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
}

pub fn input() -> Vec<u8> {
    let (mut input, mut length) = (vec![0; 1024], 0);
    loop {
        let (place, mut count) = (&mut input[length..], 0);
        // SAFETY: the sandbox writes no more than the slice's length.
        unsafe { fd_read(STDIN, &Buffer(place.as_mut_ptr(), place.len()), 1, &mut count) };
        length += count;
        if count == 0 {
            input.truncate(length);
            return input;
        } else if length == input.len() {
            input.resize(2 * length, 0);
        }
    }
}

pub fn print(text: &str) {
    write(STDOUT, text);
}

pub fn fail(reason: &dyn Display) -> ! {
    write(STDERR, &reason.to_string());
    proc_exit(1)
}

/// The sandbox never writes only a part.
fn write(stream: u32, text: &str) {
    // SAFETY: the sandbox only reads, and the pointer comes with its slice's length.
    unsafe { fd_write(stream, &Buffer(text.as_ptr().cast_mut(), text.len()), 1, &mut 0) };
}

const STDIN: u32 = 0;
const STDOUT: u32 = 1;
const STDERR: u32 = 2;
const REALTIME: u32 = 0;

#[repr(C)]
struct Buffer(*mut u8, usize);

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn fd_read(stream: u32, buffers: &Buffer, count: usize, moved: &mut usize) -> i32;
    fn fd_write(stream: u32, buffers: &Buffer, count: usize, moved: &mut usize) -> i32;
    fn random_get(place: *mut u8, length: usize) -> i32;
    fn environ_get(starts: *mut usize, text: *mut u8) -> i32;
    safe fn environ_sizes_get(count: &mut usize, length: &mut usize) -> i32;
    safe fn clock_time_get(clock: u32, precision: u64, nanos: &mut u64) -> i32;
    safe fn proc_exit(status: u32) -> !;
}

/// A WASI target brings its own.
#[cfg(target_os = "unknown")]
#[unsafe(no_mangle)]
extern "C" fn _start() {
    unsafe extern "C" {
        fn main(count: i32, arguments: *const *const u8) -> i32;
    }
    // SAFETY: this is the program's entry point, and it is given no arguments to read.
    proc_exit(unsafe { main(0, std::ptr::null()) } as u32)
}
