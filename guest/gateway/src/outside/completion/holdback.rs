//! Delays a stream's events until it is clear that they spell no part of the credential.

use std::collections::BTreeMap;

use anchorite_screen::{OpeningWatch, Scrubber};

use super::echo::{EchoDetector, HELD_BYTES, Join, PART_BYTES};
use super::parts::PiecePath;
use crate::outside::error::CompletionError;

/// Holds a stream's events back while their text could be the start of an echo.
///
/// The client can tell when events are held back, so that is decided by an [`OpeningWatch`], and never by
/// the detector, which knows the whole credential.
pub(crate) struct EventHoldback {
    /// The detector, and a watch that has seen no text. There are none if the server has no secret.
    guards: Option<(EchoDetector, OpeningWatch)>,
    /// The joined texts whose ends could be within an echo.
    open: BTreeMap<Join, OpeningWatch>,
    /// What each choice last added to. A text that its choice has left for another has most likely
    /// ended, so it holds no events back, though the detector still watches it.
    latest: BTreeMap<u64, LatestTexts>,
    /// The number of the event that is being read.
    event: u64,
    held: Vec<u8>,
    released: Vec<u8>,
}

/// The open texts that a choice added to in its latest event.
#[derive(Default)]
struct LatestTexts {
    event: u64,
    joins: Vec<Join>,
}

impl EventHoldback {
    pub(crate) fn new(scrubber: Option<Scrubber>) -> Self {
        Self {
            guards: scrubber.map(|it| (EchoDetector::new(it.clone()), it.watch_openings())),
            open: BTreeMap::new(),
            latest: BTreeMap::new(),
            event: 0,
            held: Vec::new(),
            released: Vec::new(),
        }
    }

    /// Takes in one piece of the event that is being read.
    pub(crate) fn add_piece(
        &mut self,
        path: PiecePath,
        piece: &str,
    ) -> Result<(), CompletionError> {
        let Some((detector, new_watch)) = &mut self.guards else { return Ok(()) };
        detector.add(path, piece)?;
        let latest = self.latest.entry(path.choice).or_default();
        if latest.event != self.event {
            *latest = LatestTexts { event: self.event, joins: Vec::new() };
        }
        let append = |mut watch: OpeningWatch| {
            piece.as_bytes().chunks(PART_BYTES).for_each(|part| watch.push(part));
            watch.is_open().then_some(watch)
        };
        let alone = append(new_watch.clone());
        for join in Join::all_of(path) {
            if let Some(watch) = self.open.remove(&join).map_or_else(|| alone.clone(), append) {
                self.open.insert(join, watch);
                if !latest.joins.contains(&join) {
                    latest.joins.push(join);
                }
            }
        }
        Ok(())
    }

    /// Takes in the event whose pieces have been added, and which `write` appends to a stream. It is released
    /// with those before it, unless it could begin an echo.
    pub(crate) fn add_event(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.held);
        self.event = self.event.wrapping_add(1);
        let mut joins = self.latest.values().flat_map(|latest| &latest.joins);
        let could_begin_echo = joins.any(|join| self.open.contains_key(join));
        if !could_begin_echo || self.held.len() > HELD_BYTES {
            self.release();
        }
    }

    /// Takes in a comment or a ping. It spells nothing, so it overtakes the events that are held.
    pub(crate) fn add_sign_of_life(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.released);
    }

    /// Releases the rest, now that the stream has ended.
    pub(crate) fn finish(&mut self) -> Result<(), CompletionError> {
        if let Some((detector, _)) = &mut self.guards {
            detector.finish()?;
        }
        self.release();
        Ok(())
    }

    /// The events that may be passed on, written as a stream.
    pub(crate) fn take_released(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.released)
    }

    /// The heap for the events and the text that it holds back.
    pub(crate) fn bytes(&self) -> usize {
        let suspect = self.guards.as_ref().map_or(0, |(detector, _)| detector.held_bytes());
        self.held.capacity().saturating_add(suspect)
    }

    /// Keeps no buffer, which could be as large as the largest event.
    fn release(&mut self) {
        let held = std::mem::take(&mut self.held);
        if self.released.is_empty() {
            self.released = held;
        } else {
            self.released.extend(held);
        }
    }
}

#[cfg(test)]
#[expect(clippy::arithmetic_side_effects, reason = "the tests' numbers are small")]
mod tests {
    use anchorite_mcp::sse::write_event;

    use super::*;

    /// Whether the stream went through, and what was passed on. An event is a choice, a field and a piece.
    fn stream<'a>(events: impl IntoIterator<Item = (u64, u64, &'a str)>) -> (bool, String) {
        let mut holdback = EventHoldback::new(Some(Scrubber::new(b"XQZ-0123456789")));
        let add = |(choice, field, piece): (u64, u64, &str)| {
            let mut path = PiecePath::default();
            path.choice = choice;
            path.text = choice * 256 + field;
            path.field = field;
            if !piece.is_empty() {
                holdback.add_piece(path, piece)?;
            }
            holdback.add_event(|stream| write_event(piece.as_bytes(), stream));
            Ok(())
        };
        let whole = events.into_iter().try_for_each(add).and_then(|()| holdback.finish()).is_ok();
        let passed = String::from_utf8(holdback.take_released()).unwrap();
        (whole, passed.replace("data: ", "").replace('\n', ""))
    }

    #[test]
    fn no_part_of_an_echo_passes_however_it_is_split_and_other_text_all_does() {
        // In one choice, beside another choice, and dealt out to three.
        for (size, (choices, other)) in
            (1..14).flat_map(|size| [(1, ""), (1, "."), (3, "")].map(|way| (size, way)))
        {
            let split = |text: &str| {
                let parts = text.as_bytes().chunks(size).map(|part| str::from_utf8(part).unwrap());
                let events =
                    parts.zip(0..).map(|(part, n)| [(n % choices, 0, part), (9, 0, other)]);
                let (whole, passed) = stream(events.flatten());
                (whole, passed.replace('.', ""))
            };
            assert_eq!(split("a XQZ-012 and XQ"), (true, "a XQZ-012 and XQ".into()));
            let (whole, passed) = split("it is XQZ-0123456789");
            assert!(!whole && "it is ".starts_with(&passed), "{size}: {passed}");
        }
    }

    #[test]
    fn an_echo_that_is_interrupted_is_cut_before_its_end() {
        for between in [vec![(0, 1, ".")], vec![(0, 0, ""); HELD_BYTES / 4]] {
            let events = [&[(0, 0, "XQZ-01")], &between[..], &[(0, 0, "23456789")]].concat();
            let (whole, passed) = stream(events);
            assert!(!whole && "XQZ-01".starts_with(passed.trim_end_matches('.')), "{passed}");
        }
    }

    #[test]
    fn an_echo_in_interleaved_choices_is_cut() {
        let events = [(0, 0, "XQ"), (1, 0, "0123"), (0, 0, "Z-"), (1, 0, "456789")];
        assert_eq!(stream(events), (false, String::new()));
    }

    #[test]
    fn when_events_are_released_does_not_show_whether_a_guess_is_right() {
        let releases = |text: &str, size: usize| {
            let mut holdback = EventHoldback::new(Some(Scrubber::new(b"XQZ-0123456789")));
            Vec::from_iter(text.as_bytes().chunks(size).map(|piece| {
                let piece = str::from_utf8(piece).unwrap();
                holdback.add_piece(PiecePath::default(), piece).unwrap();
                holdback.add_event(|stream| write_event(piece.as_bytes(), stream));
                !holdback.take_released().is_empty()
            }))
        };
        for size in 1..12 {
            let right = releases("say XQZ-012345 and go on", size);
            assert!(right.contains(&true));
            for wrong in ["say XQZ_012345 and go on", "say XQZ-012346 and go on"] {
                assert_eq!(releases(wrong, size), right, "{wrong} in pieces of {size}");
            }
        }
    }
}
