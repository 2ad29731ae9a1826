//! Writes a log with a VM's own code and keys, so that it can hold what no VM would log, or a great deal.

use std::convert::Infallible;
use std::io::Write;

use anchorite_audit::group::{Group, LogReader, LogWriter};
use anchorite_audit::query::Query;
use anchorite_audit::record::{End, Event, Record, Verdict};
use anchorite_auditor::export::Exporter;
use anchorite_measurement::pins::Pins;
use anchorite_tests::stand_in;
use anchorite_wire::Time;
use anchorite_wire::attestation::{Binding, Boot, Role};
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::{Digest, Hex, Id, hash};
use anchorite_wire::keys::{Secret, SecretKey};
use anchorite_wire::owner::Terms;

pub const INSTANCE: &str = "forged";
pub const CELL: Id = Hex([1; 8]);
pub const STATE_KEY: Hex<32> = Hex([7; 32]);
const START: Time = 1_800_000_000_000;

pub struct Forge {
    pub audit_key: SecretKey,
    pub time: Time,
    writer: LogWriter,
    /// Those that are sealed, as all are after an export.
    pub groups: Vec<Group>,
    epoch: u8,
    draws: u64,
}

pub fn broker() -> SecretKey {
    SecretKey::from_seed([200; 32])
}

pub fn pins() -> String {
    Pins::test_boot(broker().public()).to_json()
}

impl Forge {
    /// One boot, which has made [`CELL`] under the name "agent".
    pub fn new() -> Self {
        let mut forge = Self::empty();
        forge.boot(|_, _| ());
        forge.log(cell(CELL, "agent"));
        forge
    }

    pub fn empty() -> Self {
        let audit_key = SecretKey::from_seed([0; 32]);
        Self {
            writer: writer(&[], &audit_key),
            audit_key,
            time: START,
            groups: Vec::new(),
            epoch: 0,
            draws: 0,
        }
    }

    /// `change` may alter what the broker and the VM are about to sign.
    pub fn boot(&mut self, change: impl FnOnce(&mut Boot, &mut Binding)) {
        self.seal();
        self.epoch += 1;
        self.audit_key = SecretKey::from_seed([self.epoch; 32]);
        self.writer = writer(&self.groups, &self.audit_key);
        let mut binding = stand_in::binding(Role::BrokerClient, &self.audit_key, INSTANCE);
        let epoch = self.epoch.into();
        let root = self.writer.head().checkpoint.root;
        let mut boot = Boot { epoch, root, time: self.time, ..stand_in::boot(&binding) };
        change(&mut boot, &mut binding);
        let attestation = stand_in::attestation(&broker(), boot, &self.audit_key, binding).into();
        self.log(Event::Boot { attestation, policy: Digest::default() });
    }

    pub fn log(&mut self, event: Event) -> Record {
        self.time += u64::from(self.draw().0[0] % 8);
        let record =
            Record { time: self.time, label: "PUBLIC".into(), blind: self.draw().prefix(), event };
        self.writer.record(&record);
        if self.writer.unsealed() > 16 << 10 {
            self.seal();
        }
        record
    }

    /// Calls of the starter's three tools in turn, which make two records each on average.
    pub fn calls(&mut self, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let tool = ["echo", "read_record", "post_note"][usize::try_from(number % 3).unwrap()];
            let effect = |op, target: &str, key, payload, verdict| {
                let tool = tool.into();
                let target = target.into();
                Event::Effect {
                    cell: CELL,
                    call: number,
                    tool,
                    op,
                    target,
                    key,
                    payload,
                    amount: 0,
                    intent: None,
                    verdict,
                }
            };
            if tool == "read_record" {
                self.log(effect(
                    Op::Get,
                    "records",
                    (number % 100).to_string(),
                    None,
                    Verdict::Admitted,
                ));
            } else if tool == "post_note" {
                let key = self.draw().prefix::<16>().to_string();
                let payload = self.draw();
                self.log(effect(Op::Put, "notes", key, Some(payload), Verdict::Staged));
                self.log(Event::Commit { cell: CELL, call: number, writes: 1 });
            }
            let arguments = self.draw();
            let result = self.draw();
            let tool = tool.into();
            let fuel = 3000 + u64::from(result.0[0]);
            let end = End::Succeeded;
            self.log(Event::Call {
                cell: CELL,
                call: number,
                parent: None,
                tool,
                arguments,
                result,
                fuel,
                end,
            });
        }
    }

    pub fn export_to(&mut self, query: Query, out: impl Write) -> u64 {
        self.seal();
        let mut exporter = Exporter::answering(query, out, INSTANCE, Secret(STATE_KEY)).unwrap();
        self.groups.iter().for_each(|group| exporter.group(group.clone()).unwrap());
        exporter.finish(&broker(), self.time).unwrap()
    }

    fn seal(&mut self) {
        if self.writer.unsealed() > 0 {
            self.groups.push(self.writer.seal(&self.audit_key));
        }
    }

    fn draw(&mut self) -> Digest {
        self.draws += 1;
        hash(&[&self.draws.to_be_bytes()])
    }
}

pub fn cell(cell: Id, name: &str) -> Event {
    Event::Cell {
        cell,
        key: cell,
        by: "owner".into(),
        terms: Terms { name: name.into(), ..Terms::default() },
    }
}

fn writer(groups: &[Group], key: &SecretKey) -> LogWriter {
    let mut reader = LogReader::new(Secret(STATE_KEY));
    groups
        .iter()
        .for_each(|group| reader.read(group.clone(), |_| Ok::<_, Infallible>(())).unwrap());
    let head = reader.head();
    reader.into_writer(&head, INSTANCE, key.public()).unwrap()
}
