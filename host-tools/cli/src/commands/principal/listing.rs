//! `principal list`: what the broker knows of each instance's people.

use std::collections::BTreeSet;

use anchorite_broker::{People, now};
use anyhow::Result;
use serde_json::{Value, json};

use super::{Instances, provider};
use crate::output::{Output, date, table};

pub fn list(output: Output, at: &Instances) -> Result<()> {
    let (home, names) = at.all()?;
    let (mut all, mut texts) = (Vec::new(), Vec::new());
    for instance in names {
        let people = home.people(&instance)?;
        let (principals, rows): (Vec<_>, Vec<_>) = principals(&people).unzip();
        let provider = people.sign_in.provider.as_ref();
        let groups = &people.sign_in.groups;
        let at = provider.map_or("no provider", |it| &it.issuer);
        texts.push(format!("Instance \"{instance}\": {at}"));
        if !groups.is_empty() {
            let rows = groups.iter().map(|(group, roles)| [group.clone(), join(roles)]);
            texts.push(table([["GROUP", "ROLES"].map(String::from)].into_iter().chain(rows)));
        }
        if !rows.is_empty() {
            let heading = ["PRINCIPAL", "STATE", "ROLES", "LAST SIGN-IN"].map(String::from);
            texts.push(table([heading].into_iter().chain(rows)));
        }
        all.push(json!({
            "instance": instance, "provider": provider.map(provider::describe),
            "groups": groups, "principals": principals,
        }));
    }
    output.report(json!({ "instances": all }), texts.join("\n\n"))
}

/// Everyone who has signed in or is revoked, as JSON and as a row.
fn principals(people: &People) -> impl Iterator<Item = (Value, [String; 4])> {
    let revoked = people.revocations.keys().filter(|name| people.is_revoked(name));
    BTreeSet::from_iter(people.sign_in.known.keys().chain(revoked)).into_iter().map(|name| {
        let last = people.sign_in.known.get(name);
        let revocation = people.revocations.get(name);
        let revoked = revocation.filter(|it| it.in_force).map(|it| it.since);
        let live = last.filter(|last| {
            last.expires > now() && !revocation.is_some_and(|it| it.bars(Some(last.signed_in)))
        });
        let state = match (revoked, live) {
            (Some(since), _) => format!("revoked {}", date(since)),
            (None, Some(live)) => format!("signed in until {}", date(live.expires)),
            (None, None) => "signed out".into(),
        };
        let roles = last.map(|it| it.roles.clone()).unwrap_or_default();
        let signed_in = last.map(|it| it.signed_in);
        let fields = json!({
            "name": name, "roles": roles, "signed_in": signed_in,
            "expires": live.map(|it| it.expires), "revoked": revoked,
        });
        (fields, [name.clone(), state, join(&roles), signed_in.map_or("never".into(), date)])
    })
}

fn join(roles: &BTreeSet<String>) -> String {
    Vec::from_iter(roles.iter().map(String::as_str)).join(", ")
}
