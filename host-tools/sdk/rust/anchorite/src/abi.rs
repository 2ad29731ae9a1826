//! The imports of the module `anchorite`, behind safe functions.

use crate::Error;

macro_rules! effects {
    ($($name:ident($($argument:ident),*);)*) => {$(
        pub fn $name($($argument: &[u8]),*) -> Result<Vec<u8>, Error> {
            #[link(wasm_import_module = "anchorite")]
            unsafe extern "C" {
                fn $name($(_: effects!(@pointer $argument), _: usize),*) -> i32;
            }
            // SAFETY: the sandbox only reads, and each pointer comes with its slice's length.
            answer(unsafe { $name($($argument.as_ptr(), $argument.len()),*) })
        }
    )*};
    (@pointer $argument:ident) => { *const u8 };
}

effects! {
    store_get(collection, key);
    store_list(collection, after);
    store_scan(collection, from, before);
    store_put(collection, key, value);
    store_delete(collection, key);
    store_overwrite(collection, key, value);
    store_erase(collection, key);
    store_release(collection, key, value);
    net_fetch(destination, request);
    tool_invoke(tool, arguments);
    tool_spawn(tool, arguments);
    sink_publish(destination, body);
    collection_create(collection);
    collection_drop(collection);
}

pub fn pay(to: &[u8], amount: i64, memo: &[u8]) -> Result<Vec<u8>, Error> {
    // SAFETY: the sandbox only reads, and each pointer comes with its slice's length.
    answer(unsafe { sink_pay(to.as_ptr(), to.len(), amount, memo.as_ptr(), memo.len()) })
}

#[link(wasm_import_module = "anchorite")]
unsafe extern "C" {
    fn sink_pay(_: *const u8, _: usize, amount: i64, _: *const u8, _: usize) -> i32;
    fn answer_read(_: *mut u8, _: usize) -> usize;
}

fn answer(status: i32) -> Result<Vec<u8>, Error> {
    // SAFETY: the sandbox writes no more than the slice's length.
    let read = |place: &mut [u8]| unsafe { answer_read(place.as_mut_ptr(), place.len()) };
    let mut held = vec![0; usize::try_from(status).unwrap_or_else(|_| read(&mut []))];
    read(&mut held);
    match status {
        0.. => Ok(held),
        -1 => Err(Error::Missing),
        _ => Err(Error::Failed(String::from_utf8_lossy(&held).into_owned())),
    }
}
