//! Holds back a stream's events while their text could be the start of an echo of the credential.

use anchorite_egress::Error;
use anchorite_screen::{Scrubber, Scrubbing};

const HELD_BYTES: usize = 128 << 10;

/// An echo that spans events cannot be removed without making events up, so it ends the stream.
#[derive(Default)]
pub struct Dam<'a> {
    scrubber: Option<(&'a Scrubber, Scrubbing)>,
    held: Vec<u8>,
    /// The end of the held events' text, which the scrubber has not passed yet.
    doubtful: Vec<u8>,
    /// The events that may be passed on.
    pub free: Vec<u8>,
}

impl<'a> Dam<'a> {
    pub fn new(scrubber: Option<&'a Scrubber>) -> Self {
        Self { scrubber: scrubber.map(|it| (it, it.stream())), ..Self::default() }
    }

    /// `text` is what the event adds to the completion.
    pub fn push(&mut self, event: &str, text: &str) -> Result<(), Error> {
        event
            .split('\n')
            .for_each(|line| self.held.extend(["data: ", line, "\n"].concat().bytes()));
        self.held.push(b'\n');
        let Some((_, scrubbing)) = &mut self.scrubber else { return self.open() };
        self.doubtful.extend_from_slice(text.as_bytes());
        let passed = scrubbing.push(text.as_bytes());
        self.clear(&passed)?;
        if self.held.len() > HELD_BYTES { self.open() } else { Ok(()) }
    }

    /// The text has ended, at least for now.
    pub fn open(&mut self) -> Result<(), Error> {
        let rest =
            self.scrubber.as_mut().map(|(it, old)| std::mem::replace(old, it.stream()).finish());
        self.clear(&rest.unwrap_or_default())
    }

    fn clear(&mut self, passed: &[u8]) -> Result<(), Error> {
        if !self.doubtful.starts_with(passed) {
            return Err(Error::Unknown("the reply was cut where it echoed the credential".into()));
        }
        self.doubtful.drain(..passed.len());
        if self.doubtful.is_empty() {
            self.free.append(&mut self.held);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_an_echo_passes_however_it_is_split_and_other_text_all_does() {
        let scrubber = Scrubber::new(b"XQZ-0123456789");
        let pour = |text: &str, size| {
            let mut dam = Dam::new(Some(&scrubber));
            let mut parts = text.as_bytes().chunks(size).map(|part| str::from_utf8(part).unwrap());
            let with_a_gap = |part| dam.push(part, part).and_then(|()| dam.push("", ""));
            let result = parts.try_for_each(with_a_gap).and_then(|()| dam.open());
            (
                result.is_ok(),
                String::from_utf8(dam.free).unwrap().replace("data: ", "").replace('\n', ""),
            )
        };
        for size in 1..14 {
            assert_eq!(pour("a XQZ-012 and XQ", size), (true, "a XQZ-012 and XQ".into()));
            let (whole, passed) = pour("it is XQZ-0123456789", size);
            assert!(!whole && "it is ".starts_with(&passed), "{size}: {passed}");
        }
    }
}
