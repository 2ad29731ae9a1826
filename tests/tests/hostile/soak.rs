//! Rounds of mixed good and bad traffic, with the guest's heap read at rest after each.
//!
//! `ANCHORITE_SOAK_SECONDS` sets how long it goes on, and `ANCHORITE_SOAK_SEED` what is sent.

use std::fs::File;
use std::time::{Duration, Instant};

use anchorite_audit::record::End;
use anchorite_client::CellFile;
use anchorite_tests::raw::{Raw, block_on, vitals};
use anchorite_tests::{Booted, PATIENCE, Project};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::acts::{Act, Actor, RECEIPTS};
use crate::crowd::{Crowd, Nuisance};
use crate::{Owner, project, script};

const ACTORS: usize = 4;
/// What tables that keep their largest size may add to the heap, however long the soak is.
const SLACK: usize = 256 << 10;
/// What the guest may keep of a cell that has ended, until the table of cells is full.
const CELL_BYTES: usize = 2048;

#[derive(Default)]
struct Tally {
    acts: usize,
    answered: usize,
    new_cells: usize,
    thrown_out: usize,
}

#[test]
fn soak() {
    let setting =
        |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seconds = setting("ANCHORITE_SOAK_SECONDS").unwrap_or(3);
    let seed = setting("ANCHORITE_SOAK_SEED").unwrap_or(1);
    let is_long = seconds >= 60;
    let rounds = if is_long { 2 * Nuisance::ALL.len() } else { 2 };
    let length = Duration::from_secs(seconds) / u32::try_from(rounds).unwrap();

    let project = project(8_000_000);
    let (mut booted, mut random) = (project.boot(), Rng::with_seed(seed));
    let mut tally = Tally::default();
    block_on(async {
        let mut owner = Owner::connect(&project, &project.endpoint(&booted)).await;
        if is_long {
            // From here on each new cell takes the place of an old one that has read the same, and
            // earns no allowance.
            let mut names = (0..).map(|number| format!("filler-{number:06}"));
            while let Ok(cell) = owner.new_cell(&names.next().unwrap()).await {
                Raw::for_cell(&cell).await.call("read_record", r#"{"id":"1"}"#).await;
            }
            owner.revoke(None).await;
        }
        let mut cells = Vec::new();
        for number in 0..ACTORS {
            cells.push(owner.new_cell(&format!("actor-{number}")).await.unwrap());
        }
        drop(owner);
        let stage = Stage { project: &project, booted: &booted, cells };

        // The gauge must show what the guest holds, or the check could not fail.
        let empty = stage.free_bytes().await;
        stage.level_the_store(&mut tally).await;
        assert!(stage.free_bytes().await + 2 * SLACK < empty);

        stage.play(Duration::ZERO, None, &mut random, &mut tally).await;
        let (first, cells_then) = (stage.free_bytes().await, tally.new_cells);
        println!("seed {seed}; after warming up, {} KiB of the heap are free", first >> 10);
        for round in 1..=rounds {
            let nuisance = (round % 2 == 1).then(|| Nuisance::ALL[round / 2]);
            stage.play(length, nuisance, &mut random, &mut tally).await;
            let cells = if is_long { 0 } else { tally.new_cells - cells_then };
            let least = first - SLACK - cells * CELL_BYTES;
            // Connections take a moment to close, and a snapshot may be on its way.
            let (start, mut free) = (Instant::now(), stage.free_bytes().await);
            while free < least && start.elapsed() < PATIENCE / 3 {
                free = stage.free_bytes().await;
            }
            println!("round {round}: {} acts so far, {} KiB free", tally.acts, free >> 10);
            assert!(free >= least, "the heap has grown by {} bytes", first - free);
        }
    });

    let mut export = project.command(&["audit", "export"]);
    export.stdout(File::create(project.root.join("log.jsonl")).unwrap());
    assert!(export.output().unwrap().status.success());
    let verdict = project.json(&["audit", "verify", "log.jsonl", "--receipts", RECEIPTS]);
    assert_eq!(verdict["receipts"], tally.answered);
    assert_eq!(verdict["boots"], 1);
    assert!(booted.run.is_running());
    let Tally { acts, answered, new_cells, thrown_out } = tally;
    println!(
        "{acts} acts, {new_cells} new cells, {thrown_out} strangers thrown out; the log has {} \
         records, and all {answered} receipts",
        verdict["records"]
    );
    booted.stop().ok();
}

struct Stage<'a> {
    project: &'a Project,
    booted: &'a Booted,
    cells: Vec<CellFile>,
}

impl Stage<'_> {
    /// Every actor plays whole decks for `length`. A crowd fills the gateway for the first third.
    async fn play(
        &self,
        length: Duration,
        nuisance: Option<Nuisance>,
        random: &mut Rng,
        tally: &mut Tally,
    ) {
        let start = Instant::now();
        let actors = self.cells.iter().map(|cell| (cell, random.fork()));
        let acting = join_all(actors.map(|(cell, random)| async move {
            let (mut actor, mut done) = (Actor::connect(self.project, cell, random).await, vec![]);
            while done.is_empty() || start.elapsed() < length {
                for act in actor.shuffled_deck() {
                    let ended = timeout(PATIENCE, actor.perform(act)).await;
                    assert!(ended.is_ok(), "{act:?} did not end");
                    done.push(act);
                }
            }
            (done, actor.answered)
        }));
        let crowding = async {
            let members = vitals(self.project, self.booted).await.connections + 50;
            let crowd = Crowd::gather(&self.booted.url, nuisance?, members);
            while crowd.thrown_out() == 0 || start.elapsed() < length / 3 {
                sleep(Duration::from_millis(50)).await;
            }
            Some(crowd.thrown_out())
        };
        let (acted, thrown_out) = tokio::join!(acting, crowding);
        tally.thrown_out += thrown_out.unwrap_or(0);
        for (done, answered) in acted {
            tally.acts += done.len();
            tally.new_cells += done.iter().filter(|&&act| act == Act::ShortLivedCell).count();
            tally.answered += answered;
        }
        self.level_the_store(tally).await;
    }

    /// Leaves the objects and their history at the same size each time.
    async fn level_the_store(&self, tally: &mut Tally) {
        let mut actor = Actor::connect(self.project, &self.cells[0], Rng::with_seed(0)).await;
        let bulk = self.cells.iter().map(|cell| format!("put notes {}-bulk x", cell.name));
        for text in bulk.chain(vec!["put notes ballast @200000".into(); 7]) {
            actor.expect("puppet", &script(&text), End::Succeeded).await;
        }
        tally.answered += actor.answered;
    }

    /// The most of a few readings.
    async fn free_bytes(&self) -> usize {
        let mut most = 0;
        for _ in 0..3 {
            sleep(Duration::from_millis(100)).await;
            most = most.max(vitals(self.project, self.booted).await.free_bytes);
        }
        most
    }
}
