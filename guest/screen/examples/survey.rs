//! Screens the text files named on standard input, and prints each finding and the speeds.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, io};

use anchorite_screen::{MAX_BYTES, Screen, ScreeningPolicy, Scrubber};

fn main() -> Result<(), Box<dyn Error>> {
    let screen = Screen::new(&ScreeningPolicy::default())?;
    let scrubber = Scrubber::new(b"an-invented-credential-0123456789");
    let start = Instant::now();
    black_box((screen.outbound(b""), screen.inbound(b"")));
    let first = start.elapsed();

    let (mut files, mut bytes, mut times) = (0, 0, [Duration::ZERO; 3]);
    for path in io::stdin().lines() {
        let path = path?;
        let text = fs::read(&path)?;
        if text.len() > MAX_BYTES || str::from_utf8(&text).is_err() {
            continue;
        }
        (files, bytes) = (files + 1, bytes + text.len());
        let mut findings = timed(&mut times[0], || screen.outbound(&text)).findings;
        findings.extend(timed(&mut times[1], || screen.inbound(&text)));
        timed(&mut times[2], || scrubber.scrub(&text));
        findings.iter().for_each(|finding| println!("{}\t{finding}\t{path}", finding.action));
    }
    let megabytes = bytes as f64 / 1e6;
    eprintln!("{files} files, {megabytes:.1} MB; compiling the built-in rules took {first:.1?}");
    for (work, time) in ["outbound", "inbound", "scrub"].iter().zip(times) {
        eprintln!("{work}: {:.0} MB/s", megabytes / time.as_secs_f64());
    }
    Ok(())
}

/// Adds the best of three tries to `total`, so that other work on the machine counts for little.
fn timed<T>(total: &mut Duration, work: impl Fn() -> T) -> T {
    let attempt = || {
        let start = Instant::now();
        let result = black_box(work());
        (start.elapsed(), result)
    };
    let ((first, result), (second, _), (third, _)) = (attempt(), attempt(), attempt());
    *total += first.min(second).min(third);
    result
}
