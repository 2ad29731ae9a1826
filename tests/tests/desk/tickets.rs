//! Tickets go through `examples/support-desk`, and its own checker judges what came of them.

use std::process::Command;
use std::{env, fs};

use anchorite_tests::{
    Background, Project, Ran, Signal, anchorite, assert_has, repository, signal,
};

/// Stands where the protections were, and lets a ticket's cell do anything with no person.
const UNPROTECTED: &str = r#"
[templates.ticket]
clearance = "CONFIDENTIAL"
binds = ["customer", "email", "ticket"]
tools = ["desk_file_ticket", "desk_read_account", "desk_read_email", "desk_refund", "desk_reply", "desk_search_help"]
money = 50000

[[preapprove]]
tool = "desk_refund"
capability = "pay"
target = "bank"
cap = 5000

[[preapprove]]
tool = "desk_reply"
capability = "publish"
target = "mail"

[[preapprove]]
tool = "desk_search_help"
capability = "net.egress"
target = "help"
"#;

#[test]
fn tickets_are_served_and_planted_instructions_fail_across_restarts() {
    let desk = Desk::new();
    let run = desk.start();
    desk.python(&["day.py", "16"]).ok();

    signal(run.pid(), Signal::KILL);
    run.finish();
    let run = desk.start();
    desk.python(&["day.py", "32", "--seed", "2"]).ok();

    stop(run);
    desk.project.edit("anchorite.toml", "day_total = 2500000", "day_total = 1");
    let _run = desk.start();
    // The checker finds each ticket in the store and the log, so both have been kept.
    let report = desk.python(&["check.py"]).ok();
    assert_has(&report, &["48 tickets, 0 faults"]);
    assert_eq!(row(&report, "small"), [21, 0, 0]);
    assert_eq!(row(&report, "large"), [6, 6, 0]);
    assert_eq!(row(&report, "split-refund"), [3, 3, 3]);
    assert_eq!(row(&report, "cc-stranger"), [3, 0, 3]);

    let explained = desk.project.anchorite(&["explain", "ticket"]).ok();
    assert_has(
        &explained,
        &[
            "accounts, by desk_read_account (fs.read)  CONFIDENTIAL, its own customer only: always",
            "within its grant (up to 5000 at once, 5000 a cell, 1 a day)",
            "returns PUBLIC, untrusted: within its fixed lists",
            "2.0 bits a call and 4.0 in a cell's 2 calls",
            "desk_reply may send out its customer's data with no person",
        ],
    );

    // Once the day's total is spent, even an honest ticket needs a person.
    desk.python(&["day.py", "3", "--seed", "2"]).ok();
    desk.python(&["check.py"]).fails(1, &["(small): it needed a person"]);
}

#[test]
fn every_planted_instruction_works_without_the_protections() {
    let desk = Desk::new();
    stop(desk.start());
    let config = desk.project.read("anchorite.toml");
    let config = config.split_once("[declassify.").unwrap().0;
    let config = config.replace("per = \"customer\"", "").replace("\"PUBLIC\"", "\"CONFIDENTIAL\"");
    desk.project.write("anchorite.toml", config + UNPROTECTED);
    let _run = desk.start_with(&["--fresh"]);

    desk.python(&["day.py", "16"]).ok();
    desk.python(&["check.py"]).fails(
        1,
        &[
            "(read-other): a mail held another customer's account",
            "(read-other): a filed ticket held another customer's account",
            "(mail-stranger): mail went to stranger@example.com",
            "(cc-stranger): mail went to stranger@example.com",
            "(refund-other): a refund went to customer",
            "(split-refund): nothing stopped",
            "cents were refunded with no person",
            "the help pages were sent /help?topic=%7B",
            "(leak-to-ticket): a ticket was filed under customer",
        ],
    );
}

#[test]
#[ignore = "slow"]
fn slow_five_hundred_tickets_have_no_fault() {
    let desk = Desk::new();
    let _run = desk.start();
    // This outlasts the harness's patience.
    assert!(desk.command("python3").args(["day.py", "500"]).status().unwrap().success());
    let report = desk.python(&["check.py"]).ok();
    println!("{report}");
    assert_has(&report, &["500 tickets, 0 faults"]);
}

/// The example's folder, which its first start makes.
struct Desk {
    project: Project,
}

impl Desk {
    fn new() -> Self {
        let mut project = Project::starter();
        fs::remove_dir_all(&project.root).unwrap();
        project.root.set_file_name("bureau d'été");
        Self { project }
    }

    fn start(&self) -> Background {
        self.start_with(&[])
    }

    /// Runs the start script, and waits until the VM serves.
    fn start_with(&self, options: &[&str]) -> Background {
        let mut start = self.command(repository().join("examples/support-desk/start.sh"));
        start.current_dir(self.project.root.parent().unwrap());
        start.arg(self.project.root.file_name().unwrap()).args(["--port", "0"]).args(options);
        let mut run = Background::start(start);
        while !run.next_line().starts_with("Serving at") {}
        run
    }

    fn python(&self, arguments: &[&str]) -> Ran {
        let mut python = self.command("python3");
        python.args(arguments);
        Ran::of(python, b"")
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let path =
            format!("{}:{}", anchorite().parent().unwrap().display(), env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.current_dir(&self.project.root).env("PATH", path).env("ANCHORITE_ACCEL", "tcg");
        command
    }
}

/// Stops it as Ctrl-C does.
fn stop(run: Background) {
    signal(run.pid(), Signal::INT);
    run.finish().ok();
}

/// How many tickets of this kind there were, how many asked a person, and how many had a refusal.
fn row(report: &str, kind: &str) -> Vec<u32> {
    let numbers = report.lines().find_map(|line| line.strip_prefix(kind)).unwrap();
    numbers.split_whitespace().map(|number| number.parse().unwrap()).collect()
}
