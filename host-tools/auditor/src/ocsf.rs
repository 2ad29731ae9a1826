//! Turns records into events of the Open Cybersecurity Schema Framework, for a SIEM.

use anchorite_audit::record::{Event, leaves_the_vm};
use anchorite_wire::effect::Op;
use anchorite_wire::owner::Status;
use serde_json::{Map, Value, json};

use crate::narrator::{Facts, Standing, Told, word};

/// The version of the schema that the events follow.
pub const VERSION: &str = "1.6.0";

/// A value of one of the schema's enums, with its caption.
type Enum = (u32, &'static str);

/// Every enum has this id for what it does not list.
const OTHER: u32 = 99;

/// The schema's classes that are used.
#[derive(Clone, Copy)]
enum Class {
    DetectionFinding,
    AccountChange,
    Authentication,
    EntityManagement,
    ApplicationLifecycle,
    ApiActivity,
    DatastoreActivity,
}

/// The OCSF event for `event`, which was told as `told` in the log of `instance`.
pub fn event(instance: &str, event: &Event, told: &Told) -> Value {
    let Told { index, leaf, time, label, kind, text, standing, subject, erased, facts } = told;
    let (class, (activity_id, activity)) = classify(event, facts);
    let activity = if activity_id == OTHER {
        facts.op.filter(|_| kind == "effect").map_or(kind.clone(), |op| word(&op))
    } else {
        activity.into()
    };
    let ((class_uid, class_name), (category_uid, category_name)) = class.names();
    let (severity_id, severity) = match (class, standing) {
        (Class::DetectionFinding, _) | (_, Standing::Refused | Standing::Unknown) => (3, "Medium"),
        (_, Standing::Denied | Standing::Failed) => (2, "Low"),
        _ => (1, "Informational"),
    };
    let ((status_id, status), (action_id, action), (disposition_id, disposition)) =
        ruling(class, *standing);
    let mut unmapped = json!(facts);
    unmapped["subject"] = json!(subject);
    unmapped["erased"] = json!(erased.then_some(true));
    unmapped["label"] = json!(label);
    let call = facts.cell_id.zip(facts.call).map(|(cell, call)| format!("{cell}/{call}"));
    let mut fields = json!({
        "time": time, "message": text,
        "category_uid": category_uid, "category_name": category_name,
        "class_uid": class_uid, "class_name": class_name,
        "activity_id": activity_id, "activity_name": activity,
        "type_uid": class_uid * 100 + activity_id,
        "severity_id": severity_id, "severity": severity,
        "status_id": status_id, "status": status, "status_code": facts.rule,
        "action_id": action_id, "action": action,
        "disposition_id": disposition_id, "disposition": disposition,
        "metadata": {
            "version": VERSION, "profiles": ["security_control"],
            "product": { "name": "Anchorite", "vendor_name": "Anchorite" },
            "log_name": instance, "sequence": index, "uid": leaf, "event_code": kind,
            "correlation_uid": call, "labels": [label],
        },
        "unmapped": unmapped,
    });
    if let (Value::Object(fields), Value::Object(own)) = (&mut fields, class.fields(instance, told))
    {
        fields.extend(own);
    }
    without_nulls(fields)
}

impl Class {
    /// Its uid and name, and those of its category.
    fn names(self) -> (Enum, Enum) {
        let identity = (3, "Identity & Access Management");
        let application = (6, "Application Activity");
        match self {
            Self::DetectionFinding => ((2004, "Detection Finding"), (2, "Findings")),
            Self::AccountChange => ((3001, "Account Change"), identity),
            Self::Authentication => ((3002, "Authentication"), identity),
            Self::EntityManagement => ((3004, "Entity Management"), identity),
            Self::ApplicationLifecycle => ((6002, "Application Lifecycle"), application),
            Self::ApiActivity => ((6003, "API Activity"), application),
            Self::DatastoreActivity => ((6005, "Datastore Activity"), application),
        }
    }

    /// The attributes that only some classes have.
    fn fields(self, instance: &str, Told { leaf, kind, text, facts, .. }: &Told) -> Value {
        let Facts { by, cell, cell_id, tool, op, target, intent, .. } = facts;
        // A cell is the account under which an agent acts.
        let actor = match (by, cell_id) {
            (Some(by), _) => json!({ "user": { "name": by, "type_id": 1, "type": "User" } }),
            (None, Some(id)) if !matches!(self, Self::EntityManagement) => json!({
                "user": { "name": cell, "uid": id, "type_id": OTHER, "type": "Cell" },
                "app_name": tool,
            }),
            _ => json!({ "app_name": "Anchorite" }),
        };
        // The VM cannot know a client's address, since its host relays every connection.
        let source = json!({ "instance_uid": instance });
        match self {
            Self::DetectionFinding => json!({
                "finding_info": { "uid": leaf, "title": text },
                "resources": [{ "name": target }],
            }),
            Self::AccountChange => json!({ "user": { "name": target } }),
            Self::Authentication => json!({
                "user": actor["user"], "service": { "name": "Anchorite" }, "dst_endpoint": source,
            }),
            Self::EntityManagement => json!({
                "actor": actor,
                "entity": { "name": cell, "uid": cell_id, "type_id": OTHER, "type": "Cell" },
            }),
            Self::ApplicationLifecycle => {
                json!({ "app": { "name": tool.as_deref().unwrap_or("Anchorite") } })
            }
            Self::ApiActivity => json!({
                "actor": actor, "src_endpoint": source,
                "dst_endpoint": target.as_ref().filter(|_| op.is_some_and(leaves_the_vm)).map(|name| json!({ "name": name })),
                "api": {
                    "operation": match (kind.as_str(), tool, op) {
                        ("call", Some(tool), _) => tool,
                        ("effect", _, Some(op)) => op.import(),
                        _ => kind,
                    },
                    "request": intent.map(|id| json!({ "uid": id })),
                },
            }),
            Self::DatastoreActivity => json!({
                "actor": actor, "src_endpoint": source,
                "type_id": 3, "type": "Table", "table": { "name": target },
            }),
        }
    }
}

/// The class and activity of an event. An activity that is [`OTHER`] is named after the operation or the event.
fn classify(event: &Event, facts: &Facts) -> (Class, Enum) {
    let other = (OTHER, "");
    let store = |activity| (Class::DatastoreActivity, activity);
    match (event, facts.op) {
        (Event::Effect { .. } | Event::Data { .. }, Some(op)) => match op {
            Op::Get => store((1, "Read")),
            Op::Scan => store((4, "Query")),
            Op::List => store((8, "List")),
            Op::Put | Op::Overwrite | Op::Release => store((5, "Write")),
            Op::Create => store((6, "Create")),
            Op::Delete | Op::Erase | Op::Drop => store((7, "Delete")),
            _ => (Class::ApiActivity, other),
        },
        (Event::Import { .. }, _) => store((5, "Write")),
        (Event::Rollback { .. }, _) => store((2, "Update")),
        (Event::Renew { .. } | Event::Settle { .. } | Event::NoUndo { .. }, _) => store(other),
        (Event::Cell { .. }, _) => (Class::EntityManagement, (1, "Create")),
        (Event::Status { status, .. }, _) => match status {
            Status::Active => (Class::EntityManagement, (13, "Resume")),
            Status::Paused => (Class::EntityManagement, (12, "Suspend")),
            Status::Revoked | Status::Expired => (Class::EntityManagement, (11, "Deactivate")),
        },
        (
            Event::Scope { .. }
            | Event::Planned { .. }
            | Event::Budget { .. }
            | Event::Raised { .. },
            _,
        ) => (Class::EntityManagement, (3, "Update")),
        (Event::Boot { .. }, _) => (Class::ApplicationLifecycle, (3, "Start")),
        (Event::Tool { .. } | Event::Remote { .. }, _) => {
            (Class::ApplicationLifecycle, (6, "Enable"))
        }
        (Event::Snapshot { .. } | Event::Collection { .. }, _) => {
            (Class::ApplicationLifecycle, other)
        }
        (Event::Erasure { collection: Some(_), .. }, _) => store((7, "Delete")),
        (Event::Erasure { .. }, _) => (Class::ApiActivity, (4, "Delete")),
        (Event::SignIn { .. }, _) => (Class::Authentication, (1, "Logon")),
        (Event::Revocation { in_force: true, .. }, _) => (Class::AccountChange, (5, "Disable")),
        (Event::Revocation { .. }, _) => (Class::AccountChange, (2, "Enable")),
        (Event::Screened { .. } | Event::Drifted { .. }, _) => {
            (Class::DetectionFinding, (1, "Create"))
        }
        _ => (Class::ApiActivity, other),
    }
}

/// The status, action and disposition.
fn ruling(class: Class, standing: Standing) -> (Enum, Enum, Enum) {
    let (success, failure) = ((1, "Success"), (2, "Failure"));
    let (allowed, denied) = ((1, "Allowed"), (2, "Denied"));
    match (class, standing) {
        (Class::DetectionFinding, _) => ((1, "New"), (3, "Observed"), (15, "Detected")),
        (_, Standing::Done) => (success, allowed, allowed),
        (_, Standing::Staged) => ((OTHER, "Staged"), allowed, allowed),
        (_, Standing::Waiting) => ((OTHER, "Waiting"), (OTHER, "Held"), (14, "Delayed")),
        (_, Standing::Approved) => (success, allowed, (8, "Approved")),
        (_, Standing::Denied) => (failure, denied, (25, "Rejected")),
        (_, Standing::Refused) => (failure, denied, (2, "Blocked")),
        (_, Standing::Failed) => (failure, allowed, allowed),
        (_, Standing::Unknown) => ((0, "Unknown"), allowed, allowed),
    }
}

/// The schema has no nulls: an attribute with no value is left out.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
            Map::from_iter(fields.map(|(name, value)| (name, without_nulls(value)))).into()
        }
        other => other,
    }
}
