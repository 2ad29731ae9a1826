//! Templates, and the principal who may make cells only from one.

use anchorite_audit::record::Rule;
use anchorite_tests::assert_has;
use anchorite_wire::owner::{Control, Reply, Request, Rollback, Scope, Status, Terms};
use anchorite_wire::policy::{Policy, Right};
use serde_json::json;

use crate::desk::{ORCHESTRATOR, desk, from_template, granted};
use crate::policy::{CLERK, OWNER, key};
use crate::world::{settle, test_with};

#[test]
fn an_orchestrator_makes_only_what_the_template_says() {
    test_with(desk(), async |world| {
        let view = world.view(world.ticket("7").await);
        assert_eq!(view.terms.clearance.unwrap(), "CONFIDENTIAL//SUBJECT customer:7");
        assert_eq!(
            (view.terms.expires, view.terms.money, view.tokens.budget),
            (Some(7_200_000), 100, 7)
        );

        let named = || Terms { name: "other".into(), ..Terms::default() };
        let mut extra = from_template("7");
        extra.bindings.insert("role".into(), "admin".into());
        let cases = [
            (named(), Scope::default(), "does not have the right \"cells\""),
            (Terms { money: 999, ..named() }, from_template("7"), "the template's terms"),
            (
                Terms { expires: Some(u64::MAX), ..named() },
                from_template("7"),
                "the template's terms",
            ),
            (
                named(),
                Scope { grants: granted(json!({ "clerk": {} })).grants, ..from_template("7") },
                "the template's terms",
            ),
            (
                named(),
                Scope { bindings: [].into(), ..from_template("7") },
                "binds customer, email, and was given none",
            ),
            (named(), extra, "was given customer, email, role"),
            (
                named(),
                Scope { template: Some("other".into()), ..Scope::default() },
                "no template \"other\"; it has ticket",
            ),
        ];
        for (terms, scope, expected) in cases {
            assert_has(
                &world.try_scoped_cell(ORCHESTRATOR, terms, scope).await.unwrap_err().message,
                &[expected],
            );
        }
        assert_has(
            &world.try_job(CLERK, "low", from_template("7")).await.unwrap_err().message,
            &["cannot grant"],
        );
    });
}

#[test]
fn an_orchestrator_governs_only_its_own_cells_and_only_downwards() {
    test_with(desk(), async |world| {
        let (own, owners) =
            (world.ticket("7").await, world.job("owners", from_template("8")).await);
        let ask = async |request| world.ask(ORCHESTRATOR, request).await;
        let control =
            |cell: Option<&str>, control| Request::Control { cell: cell.map(Into::into), control };
        let Ok(Reply::Cells(cells)) = ask(Request::Cells).await else { panic!() };
        assert_eq!(Vec::from_iter(cells.iter().map(|it| it.id)), [own]);
        assert_eq!(
            ask(control(Some("owners"), Control::Revoke)).await.unwrap_err().rule,
            Rule::Unknown
        );

        world.control(Some("ticket-7"), Control::Pause).await.unwrap();
        let requests = [
            control(Some("ticket-7"), Control::Resume),
            Request::Tokens { cell: "ticket-7".into(), budget: 999 },
            Request::Rollback(Rollback { cell: "ticket-7".into(), ..Rollback::default() }),
            Request::Get { collection: "accounts".into(), key: "7".into() },
            Request::Approvals,
        ];
        for request in requests {
            assert_eq!(ask(request).await.unwrap_err().rule, Rule::Right);
        }
        ask(control(None, Control::Revoke)).await.unwrap();
        assert_eq!(
            [own, owners].map(|id| world.view(id).status),
            [Status::Revoked, Status::Active]
        );
    });
}

#[test]
fn a_cell_ends_when_an_image_takes_away_what_it_was_given() {
    type Change = fn(&mut Policy);
    let changes: [(Change, [Status; 2]); 4] = [
        (|_| (), [Status::Active; 2]),
        (
            |it| it.templates.get_mut("ticket").unwrap().scope.grants.clear(),
            [Status::Revoked, Status::Active],
        ),
        (
            |it| it.principals.get_mut("orchestrator").unwrap().templates.clear(),
            [Status::Revoked, Status::Active],
        ),
        (
            |it| _ = it.principals.get_mut("owner").unwrap().may.remove(&Right::Approve),
            [Status::Active, Status::Revoked],
        ),
    ];
    for (change, expected) in changes {
        test_with(desk(), async |world| {
            let granted = world.try_job(OWNER, "granted", granted(json!({ "clerk": {} }))).await;
            let cells = [world.ticket("7").await, granted.unwrap()];
            settle().await;
            let mut policy = desk();
            change(&mut policy);
            let world = world.reboot(&policy).unwrap();
            assert_eq!(cells.map(|id| world.view(id).status), expected);
        });
    }
}

#[test]
fn an_orchestrator_neither_pushes_out_nor_stands_in_for_anothers_cell() {
    test_with(desk(), async |world| {
        world.outside.cells_bytes.set(Some(64 << 10));
        let world = world.reboot(&desk()).unwrap();
        let rogue = world.cell("rogue").await;
        world.try_job(ORCHESTRATOR, &rogue.to_string(), from_template("7")).await.unwrap();
        world.control(Some(&rogue.to_string()), Control::Revoke).await.unwrap();
        for number in 0..20 {
            world.ticket(&number.to_string()).await;
            world.control(Some(&format!("ticket-{number}")), Control::Revoke).await.unwrap();
        }
        assert_eq!(world.view(rogue).status, Status::Revoked);

        // The ended cells of an earlier key do not lock a new one out.
        let mut rekeyed = desk();
        rekeyed.principals.get_mut("orchestrator").unwrap().key = key(77).public();
        world.reboot(&rekeyed).unwrap().try_job(77, "new", from_template("7")).await.unwrap();
    });
}
