//! Holds back a stream's events while their text could be the start of an echo of the credential.

use anchorite_egress::Error;
use anchorite_screen::{Scrubber, Scrubbing};

const HELD_BYTES: usize = 128 << 10;

/// An echo that spans events cannot be removed without making events up, so it ends the stream.
/// Events add to `TEXTS` texts, which a client joins each by itself.
pub struct Dam<const TEXTS: usize> {
    texts: Option<[Text; TEXTS]>,
    held: Vec<u8>,
    /// Whether the last event with any text left some in doubt. A text that has been left for
    /// another holds nothing back, since it has most likely ended.
    closed: bool,
    /// The events that may be passed on.
    pub free: Vec<u8>,
}

struct Text {
    scrubbing: Scrubbing,
    /// Its end, which the scrubber has not passed yet.
    doubtful: Vec<u8>,
}

impl<const TEXTS: usize> Dam<TEXTS> {
    pub fn new(scrubber: Option<&Scrubber>) -> Self {
        let text = |it: &Scrubber| Text { scrubbing: it.stream(), doubtful: Vec::new() };
        let texts = scrubber.map(|it| std::array::from_fn(|_| text(it)));
        Self { texts, held: Vec::new(), closed: false, free: Vec::new() }
    }

    /// `pieces` are what the event adds to each text.
    pub fn push(&mut self, event: &str, pieces: &[String; TEXTS]) -> Result<(), Error> {
        event
            .split('\n')
            .for_each(|line| self.held.extend(["data: ", line, "\n"].concat().bytes()));
        self.held.push(b'\n');
        self.closed &= pieces.iter().all(String::is_empty);
        let texts = self.texts.iter_mut().flatten().zip(pieces);
        for (Text { scrubbing, doubtful }, piece) in texts.filter(|(_, piece)| !piece.is_empty()) {
            doubtful.extend_from_slice(piece.as_bytes());
            clear(doubtful, &scrubbing.push(piece.as_bytes()))?;
            self.closed |= !doubtful.is_empty();
        }
        if !self.closed || self.held.len() > HELD_BYTES {
            self.free.append(&mut self.held);
        }
        Ok(())
    }

    /// The stream has ended.
    pub fn open(&mut self) -> Result<(), Error> {
        for Text { scrubbing, mut doubtful } in self.texts.take().into_iter().flatten() {
            clear(&mut doubtful, &scrubbing.finish())?;
        }
        self.free.append(&mut self.held);
        Ok(())
    }
}

fn clear(doubtful: &mut Vec<u8>, passed: &[u8]) -> Result<(), Error> {
    if !doubtful.starts_with(passed) {
        return Err(Error::Unknown("the reply was cut where it echoed the credential".into()));
    }
    doubtful.drain(..passed.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the stream went through, and what was passed on. Each event is named for its first piece.
    fn pour<'a>(events: impl IntoIterator<Item = [&'a str; 2]>) -> (bool, String) {
        let mut dam = Dam::new(Some(&Scrubber::new(b"XQZ-0123456789")));
        let push = |pieces: [&str; 2]| dam.push(pieces[0], &pieces.map(String::from));
        let whole = events.into_iter().try_for_each(push).and_then(|()| dam.open()).is_ok();
        (whole, String::from_utf8(dam.free).unwrap().replace("data: ", "").replace('\n', ""))
    }

    #[test]
    fn no_part_of_an_echo_passes_however_it_is_split_and_other_text_all_does() {
        let split = |text: &str, size| {
            let parts = text.as_bytes().chunks(size).map(|part| str::from_utf8(part).unwrap());
            pour(parts.flat_map(|part| [[part, "."], ["", ""]]))
        };
        for size in 1..14 {
            assert_eq!(split("a XQZ-012 and XQ", size), (true, "a XQZ-012 and XQ".into()));
            let (whole, passed) = split("it is XQZ-0123456789", size);
            assert!(!whole && "it is ".starts_with(&passed), "{size}: {passed}");
        }
    }

    #[test]
    fn an_echo_that_is_interrupted_is_cut_before_its_end() {
        for between in [vec![["", "other text"]], vec![["", ""]; HELD_BYTES / 4]] {
            let events = [&[["XQZ-01", ""]], &between[..], &[["23456789", ""]]].concat();
            assert_eq!(pour(events), (false, "XQZ-01".into()));
        }
    }
}
