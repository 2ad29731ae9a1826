//! A bound cell reaches its own subject's data, and that data reaches nobody else.

use anchorite_audit::record::Rule;
use anchorite_tests::assert_has;
use anchorite_wire::owner::{Reply, Request, Rollback, Scope, Terms, Undone};
use serde_json::json;

use crate::desk::{bound, desk};
use crate::policy::OWNER;
use crate::world::{Expect as _, World, settle, test_with};

const ALL: &str = "CONFIDENTIAL//ALL SUBJECTS";

async fn fill(world: &World) {
    // The first three are customer 7's. Others sort before, between and after them.
    for key in ["7", "7/a", "7/b", "6", "7-2", "7.1/a", "70", "8"] {
        world.put("accounts", key, &format!("of:{key}")).await;
    }
}

#[test]
fn a_bound_cell_reads_lists_and_scans_only_its_own_subject() {
    test_with(desk(), async |world| {
        fill(&world).await;
        let cell = world.ticket("7").await;
        let clerk = async |script| world.call(cell, "clerk", script).await;
        assert_eq!(
            clerk("get accounts 7;get accounts 7/b;get accounts 7/c").await.ok(),
            "of:7 of:7/b -"
        );
        assert_eq!(world.view(cell).label, "CONFIDENTIAL//SUBJECT customer:7");
        assert_eq!(clerk("list accounts").await.ok(), r#"["7","7/a","7/b"]"#);
        assert_eq!(clerk("list accounts 7").await.ok(), r#"["7/a","7/b"]"#);
        assert_eq!(clerk("scan accounts 6 7/b").await.ok(), "[7=of:7,7/a=of:7/a,]");
        assert_eq!(clerk("scan accounts 70").await.ok(), "[]");
        // Whether another subject exists makes no difference.
        for script in [
            "get accounts 8",
            "get accounts 9",
            "get accounts 7-2",
            "get accounts /7",
            "get accounts 07",
        ] {
            assert_has(
                &clerk(script).await.refused(Rule::ReadUp),
                &["cleared for CONFIDENTIAL//SUBJECT customer:7 only"],
            );
        }
        let unbound = world.cell("unbound").await;
        for script in ["get accounts 7", "list accounts", "scan accounts 7 70"] {
            world.call(unbound, "clerk", script).await.refused(Rule::ReadUp);
        }
    });
}

#[test]
fn a_subjects_data_is_written_only_under_its_own_keys() {
    test_with(desk(), async |world| {
        fill(&world).await;
        let cell = world.ticket("7").await;
        for script in [
            "put accounts 8 x",
            "delete accounts 8",
            "put secret k x",
            "publish feed x",
            "pay bank 1",
        ] {
            assert_has(
                &world.call(cell, "clerk", script).await.refused(Rule::WriteDown),
                &["own keys"],
            );
        }
        world.call(cell, "clerk", "put accounts 7/blind x").await.ok();
        world.call(cell, "clerk", "get accounts 7;put accounts 7/a $").await.ok();
        assert_eq!(world.get("accounts", "7/a").await.unwrap(), "of:7");

        let rollback = Rollback { cell: "ticket-7".into(), ..Rollback::default() };
        let Ok(Reply::Rollback { undos, .. }) = world.ask(OWNER, Request::Rollback(rollback)).await
        else {
            panic!()
        };
        assert_eq!(Vec::from_iter(undos.iter().map(|it| it.outcome)), [Undone::Undone; 2]);
        assert_eq!(world.get("accounts", "7/a").await.unwrap(), "of:7/a");
    });
}

#[test]
fn what_is_learned_across_subjects_flows_into_none_of_them() {
    test_with(desk(), async |world| {
        fill(&world).await;
        let cell = world.cell_cleared_for("report", ALL).await;
        world.call(cell, "clerk", "get accounts 7;put accounts 7/a new").await.ok();
        world
            .call(cell, "clerk", "put accounts 7/b x;get accounts 8")
            .await
            .refused(Rule::WriteDown);
        assert_eq!(world.view(cell).label, ALL);
        assert_eq!(world.call(cell, "clerk", "list accounts 7/b").await.ok(), r#"["70","8"]"#);
        world.call(cell, "clerk", "put accounts 8 x").await.refused(Rule::WriteDown);

        let rollback = Rollback { cell: "report".into(), ..Rollback::default() };
        let Ok(Reply::Rollback { undos, .. }) = world.ask(OWNER, Request::Rollback(rollback)).await
        else {
            panic!()
        };
        assert_eq!(undos[0].outcome, Undone::WriteDown);
    });
}

#[test]
fn there_is_no_limit_on_subjects_and_they_outlast_a_boot() {
    test_with(desk(), async |world| {
        let mut cells = Vec::new();
        for customer in (0..200).map(|number| format!("C{number}")) {
            world.put("accounts", &customer, &customer).await;
            cells.push(world.ticket(&customer).await);
        }
        let world = world.reboot(&desk()).unwrap();
        assert_eq!(world.call(cells[199], "clerk", "get accounts C199").await.ok(), "C199");
        world.call(cells[199], "clerk", "get accounts c199").await.refused(Rule::ReadUp);
        world.call(cells[0], "clerk", "get accounts C128").await.refused(Rule::ReadUp);
    });
}

#[test]
fn an_upstream_that_keeps_subjects_apart_is_told_the_subject_and_serves_only_bound_cells() {
    test_with(desk(), async |world| {
        let cell = world.ticket("7").await;
        world.call_with(cell, "crm_find", json!({})).await.ok();
        assert_eq!(world.outside.sent.take(), [r#"crm {} 0 {"customer": "7"}"#]);
        assert_eq!(world.view(cell).label, "CONFIDENTIAL//SUBJECT customer:7");
        let across = world.cell_cleared_for("report", ALL).await;
        assert_has(
            &world.call_with(across, "crm_find", json!({})).await.refused(Rule::ReadUp),
            &["--bind customer=ID"],
        );
    });
}

#[test]
fn an_id_or_a_key_that_names_no_one_subject_is_refused() {
    test_with(desk(), async |world| {
        for id in ["7/a", "7 ", "", "７", &"7".repeat(97)] {
            let refusal =
                world.try_job(OWNER, "bad", bound(id, Scope::default())).await.unwrap_err();
            assert_eq!(refusal.rule, Rule::Arguments, "{id}");
        }
        for (clearance, scope) in
            [(ALL, bound("7", Scope::default())), ("PUBLIC//SUBJECT customer:7", Scope::default())]
        {
            let terms =
                Terms { name: "bad".into(), clearance: Some(clearance.into()), ..Terms::default() };
            assert_has(
                &world.try_scoped_cell(OWNER, terms, scope).await.unwrap_err().message,
                &["--bind"],
            );
        }
        let put = Request::Put {
            collection: "accounts".into(),
            key: "Ann Lee".into(),
            value: Default::default(),
        };
        assert_has(
            &world.ask(OWNER, put).await.unwrap_err().message,
            &["starts with ID/", "\"Ann Lee\""],
        );
    });
}

#[test]
fn no_image_hands_a_subjects_data_to_others_without_a_migration() {
    test_with(desk(), async |world| {
        fill(&world).await;
        settle().await;
        for (per, expected) in
            [(None, "would lower the label"), (Some("patient".into()), "to other subjects")]
        {
            let mut policy = desk();
            policy.collections.get_mut("accounts").unwrap().per = per;
            assert_has(&world.reboot(&policy).err().unwrap(), &[expected, "data migrate"]);
        }
    });
}

#[test]
fn a_bound_cell_writes_blind_to_a_collection_about_all_subjects() {
    let mut policy = desk();
    policy.collections.get_mut("secret").unwrap().label = ALL.into();
    test_with(policy, async |world| {
        let cell = world.ticket("7").await;
        world.put("secret", "large", &"x".repeat(1_040_000)).await;
        world.call(cell, "clerk", "get accounts 7;put secret note @20000").await.ok();
        world.call(cell, "clerk", "get secret note").await.refused(Rule::ReadUp);
    });
}
