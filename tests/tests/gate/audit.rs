//! An export verifies, and no change to it does.

use anchorite_auditor::verify::{Checks, Error, Verified};
use anchorite_tests::assert_has;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::policy::{BROKER, OWNER, key, policy};
use crate::world::{Expect as _, settle, test_with};

/// Two boots, a hundred calls at once, and a tool that tries to forge a line. Also an earlier export.
fn exports() -> (String, String) {
    test_with(policy(), async |world| {
        let cell = world.cell("agent").await;
        for call in Vec::from_iter((0..100).map(|_| world.start(cell, "puppet", "say hi"))) {
            drop(call.await.unwrap().ok());
        }
        let earlier = world.outside.export();
        let world = world.reboot(&policy()).unwrap();
        world.put("public", "a\"}}\n{\"end\":\u{1b}", "v").await;
        world.call(cell, "x\n{\"__proto__\":1}", "").await;
        let _waiting = world.start(cell, "puppet", "publish feed x;put secret k v");
        world.decide(OWNER, &world.waiting(OWNER).await[0], true).await.unwrap();
        settle().await;
        (world.outside.export(), earlier)
    })
}

fn check(export: impl AsRef<[u8]>) -> Result<Verified, Error> {
    Checks::new(&key(BROKER).public(), &|_| Ok(())).verify(export.as_ref())
}

#[test]
fn a_log_verifies_across_boots_however_it_was_saved() {
    let (export, _) = exports();
    let respaced = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap().to_string().replacen(':', ": ", 1)
            + "\n"
    };
    for saved in [
        export.clone(),
        format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")),
        export.lines().map(respaced).collect(),
    ] {
        let verified = check(saved).unwrap();
        assert_eq!((verified.boots, verified.calls), (2, 102));
    }
    assert!(Checks::new(&key(OWNER).public(), &|_| Ok(())).verify(export.as_bytes()).is_err());
    assert!(
        Checks::new(&key(BROKER).public(), &|_| Err("unpinned".into()))
            .verify(export.as_bytes())
            .is_err()
    );
}

#[test]
fn any_changed_byte_is_caught_at_its_line() {
    let export = exports().0.into_bytes();
    let mut runner = TestRunner::new(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let flip = |(at, bit): (usize, u8)| {
        let mut changed = export.clone();
        changed[at] ^= 1 << bit;
        let Err(Error::Broken { line, .. }) = check(&changed) else {
            return Err(TestCaseError::fail("it verified"));
        };
        // The instance on the first line is found wrong by the boot record on the second.
        let expected = 1 + export[..at].iter().filter(|&&byte| byte == b'\n').count() as u64;
        prop_assert!(line == expected || (expected, line) == (1, 2));
        Ok(())
    };
    runner.run(&(0..export.len() - 1, 0..8u8), flip).unwrap();
}

#[test]
fn removing_moving_or_rewriting_records_is_caught() {
    let (export, earlier) = exports();
    let lines: Vec<&str> = export.lines().collect();
    let problem = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = Vec::from_iter(lines.iter().map(|line| line.to_string()));
        change(&mut lines);
        check(lines.join("\n")).unwrap_err().to_string()
    };
    assert_has(&problem(&|lines| _ = lines.remove(20)), &["line 21", "record 19 belongs"]);
    assert_has(&problem(&|lines| lines.swap(20, 21)), &["line 21", "moved"]);
    assert_has(
        &problem(&|lines| lines.push(lines[20].clone())),
        &["after the broker's closing line"],
    );
    for kept in 0..lines.len() {
        assert_has(&problem(&|lines| lines.truncate(kept)), &["cut"]);
    }
    // A cut at the end of a boot, under the genuine closing line.
    let first_boot = earlier.lines().count() - 1;
    assert_has(&problem(&|lines| _ = lines.drain(first_boot..lines.len() - 1)), &["cut"]);
    assert_has(&problem(&|lines| _ = lines.remove(first_boot - 1)), &["no checkpoint covers"]);

    let rehashed = |lines: &mut Vec<String>| {
        let anchorite_auditor::export::Line::Entry { index, mut record, .. } =
            serde_json::from_str(&lines[20]).unwrap()
        else {
            panic!()
        };
        record.time += 1;
        lines[20] = serde_json::to_string(&anchorite_auditor::export::Line::Entry {
            index,
            leaf: record.leaf(),
            record,
            form: None,
        })
        .unwrap();
    };
    assert_has(&problem(&rehashed), &["was rewritten"]);
}
