//! Types the commands of a guide in an empty folder, and compares what they print.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::{Background, Ran, Signal, anchorite, repository, signal};

const ANYTHING: &str = "…";
const INTERRUPT: &str = "^C";
const WARNING: &str = "warning: this is a test boot with no TEE, so nothing is confidential";

/// A command, and the lines that the page shows under it.
#[derive(Debug)]
struct Step {
    command: String,
    shown: Vec<String>,
}

/// Types the `console` blocks of the page at `path`, which starts at the repository's top. Returns
/// how many commands they have.
pub fn type_page(path: &str) -> usize {
    let steps = steps(&fs::read_to_string(repository().join(path)).unwrap());
    let count = steps.len();
    assert!(count > 0, "{path} has no commands");
    let scratch = tempfile::tempdir().unwrap();
    let (mut folder, mut vm) = (scratch.path().to_owned(), None::<Background>);
    for Step { command, shown } in steps {
        let mut printed = Vec::new();
        if let Some(name) = command.strip_prefix("cd ") {
            folder.push(name);
        } else if command == INTERRUPT {
            signal(vm.as_ref().unwrap().pid(), Signal::INT);
            vm.take().unwrap().finish().ok();
        } else if command == "anchorite run" {
            let vm = vm.insert(Background::start(shell(&format!("exec {command}"), &folder)));
            printed.extend([vm.next_line(), vm.next_line()]);
        } else {
            let ran = Ran::of(shell(&command, &folder), b"");
            let is_refusal = shown.first().is_some_and(|line| line.starts_with("error:"));
            assert_eq!(ran.status, Some(is_refusal.into()), "{command}: {ran:#?}");
            printed.extend(ran.out.lines().map(String::from));
        }
        let (shown, printed) = (significant(&shown), significant(&printed));
        assert!(fits(&shown, &printed), "$ {command}\n{printed:#?}\nis not\n{shown:#?}");
    }
    count
}

#[test]
fn an_ellipsis_hides_no_difference_beside_it() {
    assert!(fits(&["a … c", "…", "z"], &["a b c", "x", "y", "z"]));
    for printed in
        [&["a b d", "z"][..], &["b a b c", "z"], &["a b c", "z", "z!"], &["a c", "z"], &[]]
    {
        assert!(!fits(&["a … c", "…", "z"], printed), "{printed:?}");
    }
}

/// In a `console` block, `$ ` starts a command and `> ` continues it.
fn steps(page: &str) -> Vec<Step> {
    let (mut transcript, mut inside, mut steps) = (String::new(), false, Vec::<Step>::new());
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(kind))) => {
                inside = &*kind == "console"
            }
            Event::Text(text) if inside => transcript += &text,
            _ => inside = false,
        }
    }
    for line in transcript.lines() {
        if let Some(command) = line.strip_prefix("$ ").or((line == INTERRUPT).then_some(line)) {
            steps.push(Step { command: command.into(), shown: Vec::new() });
        } else if let Some(more) = line.strip_prefix("> ").or((line == ">").then_some("")) {
            steps.last_mut().unwrap().command += &format!("\n{more}");
        } else {
            steps.last_mut().unwrap().shown.push(line.into());
        }
    }
    steps
}

fn shell(line: &str, folder: &Path) -> Command {
    let path = format!("{}:{}", anchorite().parent().unwrap().display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1\n{line}")]).current_dir(folder);
    shell.env("PATH", path).env("ANCHORITE_ACCEL", "tcg");
    shell
}

fn significant(lines: &[String]) -> Vec<&str> {
    lines.iter().map(|line| line.trim_end()).filter(|line| *line != WARNING).collect()
}

/// An ellipsis stands for any lines if it is alone, and otherwise for any text in its line.
fn fits(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([ANYTHING, rest @ ..], _) => (0..=printed.len()).any(|skip| fits(rest, &printed[skip..])),
        ([line, rest @ ..], [found, more @ ..]) => line_fits(line, found) && fits(rest, more),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn line_fits(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once(ANYTHING) else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|left| {
        (0..=left.len()).filter_map(|skip| left.get(skip..)).any(|left| line_fits(rest, left))
    })
}
