//! What calls that wait for a slow server cost everyone else.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::thread;

use anchorite_tests::eventually;
use anchorite_tests::https::Server;
use anchorite_tests::office::{Office, PUBLIC};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::figures::{Figure, heading, report};
use crate::load::{Load, Work};
use crate::peers::echo_in;

const CELLS: usize = 2;
const CALLS_IN_EACH: usize = 500;
const ROUNDS: usize = 5;

pub fn beside_slow_calls() {
    heading("Slow servers, under emulation", &["Work", "Result"]);
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let office = Office::default();
    let (hold, arrived) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
    let (held, count) = (hold.clone(), arrived.clone());
    let provider = Server::start(&office.authority.issue(), move |_, reply| {
        count.fetch_add(1, Relaxed);
        drop(held.read());
        reply.json(&json!({ "choices": [{ "index": 0, "message": { "content": "at last" } }] }));
    });
    office.declare("models.slow", &provider.url("/v1"), &format!("calls = 'allow'\n{PUBLIC}"));
    let (_booted, project) = (office.boot(), &office.project);
    let mut echo = Load::new(echo_in(&project.new_cell("bench")), 4);
    let mut p99s = || [(); ROUNDS].map(|()| echo.round().percentile(99));
    let quiet = Figure::of(p99s()).median();

    let messages = json!([{ "role": "user", "content": "hello" }]);
    let request = json!({ "model": "slow", "max_tokens": 9, "messages": messages });
    let disturbed = thread::scope(|scope| {
        let _holding = hold.write().unwrap();
        for number in 0..CELLS {
            let cell = project.new_cell(&format!("waits-{number}"));
            project.anchorite(&["cell", "tokens", &cell.name, "100000000"]).ok();
            let url = format!("{}/v1/chat/completions", cell.endpoint.url);
            let work = Work::post(&url, &request, "at last").with_key_of(&cell);
            scope.spawn(|| Load::new(work, CALLS_IN_EACH).round());
        }
        let all_wait = || (arrived.load(Relaxed) == CELLS * CALLS_IN_EACH).then_some(());
        eventually("every call has arrived", all_wait);
        p99s()
    });
    let added = disturbed.map(|p99| p99 - quiet);
    report("what 1,000 waiting completions add to others' p99", "ms", Figure::of(added));
}
