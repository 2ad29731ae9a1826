//! The answers that a run has been given, from which its sandbox can be made again.
//!
//! A sandbox is far larger than these, so a call that waits long for a person gives it up. A tool does the
//! same for the same input, time, seed and answers. So a new sandbox, given these answers, comes to where the
//! old one was, and none of its effects up to there goes to the gate a second time.

use std::collections::VecDeque;

use anchorite_wire::effect::Answer;

use crate::memory::bounds::ANSWERS_BYTES;

pub(super) struct Answers {
    /// Those that the present sandbox has been given. None if they are not all here.
    given: Option<Vec<Answer>>,
    /// Those that it has yet to be given again.
    to_repeat: VecDeque<Answer>,
    /// The heap that both take.
    bytes: usize,
}

impl Answers {
    /// It remembers nothing unless it `is_wanted`.
    pub(super) fn new(is_wanted: bool) -> Self {
        Self { given: is_wanted.then(Vec::new), to_repeat: VecDeque::new(), bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the sandbox could be made again.
    pub(super) fn are_whole(&self) -> bool {
        self.given.is_some()
    }

    /// Notes an answer that the sandbox is about to be given.
    pub(super) fn note(&mut self, answer: &Answer) {
        let Some(given) = &mut self.given else { return };
        if self.to_repeat.is_empty() && self.bytes + weight(answer) > ANSWERS_BYTES {
            *self = Self::new(false);
        } else {
            self.bytes += weight(answer);
            given.push(answer.clone());
        }
    }

    /// Has a new sandbox be given all the answers so far, and then `latest`.
    pub(super) fn start_again(&mut self, latest: Answer) {
        self.bytes += weight(&latest);
        self.to_repeat = self.given.replace(Vec::new()).into_iter().flatten().collect();
        self.to_repeat.push_back(latest);
    }

    /// The answer to the sandbox's next effect, if an earlier sandbox has had it.
    pub(super) fn repeat(&mut self) -> Option<Answer> {
        self.to_repeat.pop_front().inspect(|answer| self.bytes -= weight(answer))
    }
}

fn weight(answer: &Answer) -> usize {
    let text = match answer {
        Answer::Done(bytes) => bytes.len(),
        Answer::Missing => 0,
        Answer::Failed(text) => text.len(),
    };
    4 * size_of::<Answer>() + text
}
