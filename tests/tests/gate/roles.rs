//! How several roles add up, and how long a person's cells last.

use anchorite_audit::record::Rule;
use anchorite_dispatch::gate::Requester;
use anchorite_dispatch::refusal::Refusal;
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Decision, Reply, Request, Scope, Status, Terms};
use anchorite_wire::person::{Certificate, Person, Revocation};
use anchorite_wire::policy::{Policy, Right, Role};

use crate::policy::{BROKER, OWNER, key, policy};
use crate::quorums::{self, two_of_finance, with_rules};
use crate::world::{Expect as _, World, settle, test_with};

const ANN: &str = "ann@example.com";
const LIFE: u64 = 60_000;

fn with_roles() -> Policy {
    let role = |name: &str, clearance: &str, may: &[Right]| {
        let may = may.iter().copied().collect();
        (name.into(), Role { clearance: clearance.into(), may, templates: [].into() })
    };
    let roles = [
        role("auditor", "SCI//A/B", &[Right::Audit]),
        role("clerk", "INTERNAL", &[Right::Cells, Right::Data, Right::Approve]),
        role("team-a", "CONFIDENTIAL//A", &[Right::Cells, Right::Approve]),
        role("team-b", "CONFIDENTIAL//B", &[Right::Cells, Right::Approve]),
    ];
    Policy { roles: roles.into(), ..policy() }
}

/// Ann, with the key of this seed.
fn sign_in(world: &World, seed: u8, roles: &[&str]) -> Requester {
    let signed_in = world.outside.time.get();
    let roles = roles.iter().map(|&role| role.into()).collect();
    let person = Person { name: ANN.into(), roles, signed_in };
    let (instance, device) = ("memory".into(), key(seed).public());
    let certificate = Certificate { instance, key: device, person, expires: signed_in + LIFE };
    world.dispatcher.gate().certify(device, key(BROKER).sign(certificate)).unwrap()
}

async fn ask(world: &World, from: &Requester, request: Request) -> Result<Reply, Refusal> {
    world.dispatcher.serve(from, request).await.unwrap()
}

async fn new_cell(world: &World, from: &Requester, clearance: &str) -> Result<Id, Refusal> {
    let key = world.outside.draw().id();
    let terms =
        Terms { name: format!("c{key}"), clearance: Some(clearance.into()), ..Terms::default() };
    let secret = Secret(world.outside.draw());
    let request = Request::NewCell { terms, scope: Scope::default(), key, secret };
    let Reply::Cells(cells) = ask(world, from, request).await? else { panic!() };
    Ok(cells[0].id)
}

#[test]
fn one_roles_right_never_applies_at_another_roles_clearance() {
    test_with(with_roles(), async |world| {
        let ann = &sign_in(&world, 20, &["auditor", "clerk", "team-a", "team-b"]);
        let get =
            |collection: &str| Request::Get { collection: collection.into(), key: "k".into() };
        ask(&world, ann, get("internal")).await.unwrap();
        assert_eq!(ask(&world, ann, get("secret")).await.unwrap_err().rule, Rule::ReadUp);

        // Contents take both rights, and the export is made at the auditor's clearance.
        assert_eq!(ask(&world, ann, Request::Contents).await.unwrap_err().rule, Rule::Right);

        for clearance in ["INTERNAL", "CONFIDENTIAL//A", "CONFIDENTIAL//B"] {
            new_cell(&world, ann, clearance).await.unwrap();
        }
        for clearance in ["CONFIDENTIAL//A/B", "SCI"] {
            assert_eq!(new_cell(&world, ann, clearance).await.unwrap_err().rule, Rule::Right);
        }

        for (name, clearance) in
            [("a", "CONFIDENTIAL//A"), ("b", "CONFIDENTIAL//B"), ("both", "CONFIDENTIAL//A/B")]
        {
            world.start(world.cell_cleared_for(name, clearance).await, "puppet", "publish feed x");
        }
        assert_eq!(world.waiting(OWNER).await.len(), 3);
        let Ok(Reply::Approvals(ids)) = ask(&world, ann, Request::Approvals).await else {
            panic!()
        };
        assert_eq!(ids.len(), 2);
    });
}

#[test]
fn a_persons_cell_outlives_their_certificate_and_a_boot_but_not_their_role() {
    test_with(with_roles(), async |world| {
        let ann = sign_in(&world, 20, &["clerk", "team-a"]);
        let low = new_cell(&world, &ann, "INTERNAL").await.unwrap();
        let high = new_cell(&world, &ann, "CONFIDENTIAL//A").await.unwrap();
        world.outside.time.update(|time| time + LIFE);
        assert!(ask(&world, &ann, Request::Cells).await.unwrap_err().message.contains("expired"));

        let world = world.reboot(&with_roles()).unwrap();
        world.call(high, "puppet", "get alpha k").await.ok();
        let again = sign_in(&world, 21, &["clerk"]);
        let is_hers = |cell| {
            let gate = world.dispatcher.gate();
            gate.identify(&again).unwrap().made(gate.cell(cell).unwrap())
        };
        assert!(is_hers(low) && !is_hers(world.cell("owners").await));

        let mut fewer = with_roles();
        fewer.roles.remove("team-a");
        let world = world.reboot(&fewer).unwrap();
        settle().await;
        assert_eq!([low, high].map(|it| world.view(it).status), [Status::Active, Status::Revoked]);
    });
}

#[test]
fn a_revocation_that_began_and_ended_while_the_vm_was_down_still_ends_earlier_cells() {
    test_with(with_roles(), async |world| {
        let before = sign_in(&world, 20, &["clerk"]);
        let old = new_cell(&world, &before, "INTERNAL").await.unwrap();
        let since = world.outside.time.get();
        world.outside.time.set(since + 1);

        let world = world.reboot(&with_roles()).unwrap();
        let new = new_cell(&world, &sign_in(&world, 21, &["clerk"]), "INTERNAL").await.unwrap();
        world
            .dispatcher
            .set_revocations([(ANN.into(), Revocation { in_force: false, since })].into());
        assert_eq!([old, new].map(|it| world.view(it).status), [Status::Revoked, Status::Active]);
        assert!(
            ask(&world, &before, Request::Cells).await.unwrap_err().message.contains("revoked")
        );
    });
}

#[test]
fn a_person_approves_once_whatever_key_they_have_and_not_at_all_once_revoked() {
    test_with(with_rules(with_roles(), &[two_of_finance()]), async |world| {
        let call = world.start(world.cell_with_money("agent", 50).await, "puppet", "pay bank 20 x");
        let intent = world.only_waiting().await;
        let approve = async |seed| {
            let decision = key(seed).sign(Decision { intent: intent.clone(), approve: true });
            ask(&world, &sign_in(&world, seed, &["finance"]), Request::Decide(decision)).await
        };
        approve(30).await.unwrap();
        assert!(approve(31).await.unwrap_err().message.contains("approved it already"));

        let since = world.outside.time.get();
        for in_force in [true, false] {
            world.dispatcher.set_revocations([(ANN.into(), Revocation { in_force, since })].into());
        }
        world.decide(quorums::BOB, &intent, true).await.unwrap();
        settle().await;
        assert!(world.sent().is_empty());
        let progress = world.progress(quorums::CY, intent.id).await;
        assert_eq!((progress.needed, progress.approved_by), (2, vec!["bob".into()]));
        world.decide(quorums::CY, &intent, true).await.unwrap();
        call.await.unwrap().ok();
    });
}
