//! Which of the log's effects still wait for an approver, and how each wait ended.

use std::collections::HashMap;

use anchorite_audit::record::{End, Event, Rule, Verdict};
use anchorite_wire::fixed::Id;

/// The effects that wait, by their ids.
#[derive(Default)]
pub(crate) struct Waits(HashMap<Id, Wait>);

struct Wait {
    /// The index of the record that says that it waits.
    record: u64,
    cell: Id,
    call: u64,
}

impl Waits {
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.0.keys().copied()
    }

    /// Takes the next record. Returns the earlier records whose waits it ends, and how, in words.
    pub fn follow(&mut self, index: u64, event: &Event) -> (Vec<u64>, &'static str) {
        match event {
            Event::Effect { cell, call, intent: Some(id), verdict, .. } => {
                let how = match verdict {
                    Verdict::Waiting => {
                        let wait = Wait { record: index, cell: *cell, call: *call };
                        let earlier = self.0.insert(*id, wait).map(|earlier| earlier.record);
                        return (Vec::from_iter(earlier), "it was asked for again");
                    }
                    Verdict::Admitted | Verdict::Staged => "it went ahead",
                    Verdict::Refused(Rule::TimedOut) => "its time ran out",
                    Verdict::Refused(_) => "it was stopped",
                };
                (self.end(*id), how)
            }
            Event::Decision { decision, .. } if !decision.statement.approve => {
                (self.end(decision.statement.intent.id), "it was stopped")
            }
            Event::Call { cell, call, end, .. } if *end != End::Pending => {
                (self.end_each(|wait| (wait.cell, wait.call) == (*cell, *call)), "its call ended")
            }
            Event::Boot { .. } => (self.end_each(|_| true), "the VM restarted"),
            _ => (Vec::new(), ""),
        }
    }

    fn end(&mut self, id: Id) -> Vec<u64> {
        Vec::from_iter(self.0.remove(&id).map(|wait| wait.record))
    }

    fn end_each(&mut self, ends: impl Fn(&Wait) -> bool) -> Vec<u64> {
        self.0.extract_if(|_, wait| ends(wait)).map(|(_, wait)| wait.record).collect()
    }
}
