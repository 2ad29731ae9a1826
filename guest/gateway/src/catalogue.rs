//! Each tool as `tools/list` describes it, written once at boot.

use anchorite_dispatch::rules::{PLAN_TOOL, RESULT_TOOL, Rules, STATUS_TOOL};
use anchorite_wire::effect::Capability;
use anchorite_wire::manifest::{Annotations, Manifest, Presentation};
use anchorite_wire::policy::Service;
use anchorite_wire::text::minify;
use serde_json::json;

/// The descriptions of all tools.
pub(crate) struct Catalogue {
    tools: Vec<DescribedTool>,
    /// The descriptions of the built-in tools, which every cell has.
    built_in: String,
    /// The heap for what cells remember of the servers behind the upstream tools.
    pub(crate) sessions_bytes: usize,
}

struct DescribedTool {
    name: String,
    json: String,
}

impl Catalogue {
    pub(crate) fn new(rules: &Rules) -> Self {
        let status = Manifest {
            name: STATUS_TOOL.into(),
            description: "Gives this cell's label, clearance, integrity, bindings and grants, and what is left of its budgets (null: no limit).".into(),
            schema: r#"{"type":"object","properties":{}}"#.into(),
            ..Manifest::default()
        };
        let mut tools = Vec::new();
        for tool in &rules.tools {
            let name = &tool.manifest.name;
            let json = match (rules.service(tool), &tool.remote) {
                (Some(Service::Upstream(upstream)), Some(remote)) => {
                    let pinned = upstream.tools.iter().find(|it| it.name == remote.key);
                    pinned.map(|pinned| describe_upstream(name, &pinned.definition))
                }
                // Models are listed at `/v1/models` instead.
                (Some(_), _) => None,
                _ => Some(describe_local(&tool.manifest)),
            };
            tools.extend(json.map(|json| DescribedTool { name: name.clone(), json }));
        }
        let plan = rules.relies_on_trust.then(describe_plan_tool);
        let result = rules.pending_seconds.map(|_| describe_result_tool());
        let built_in = [plan, Some(describe_local(&status)), result];
        let built_in = Vec::from_iter(built_in.into_iter().flatten()).join(",");
        Self { tools, built_in, sessions_bytes: crate::outside::sessions_bytes(rules) }
    }

    /// The length of the longest list, with its commas.
    pub(crate) fn bytes(&self) -> usize {
        let lengths = self.tools.iter().map(|tool| tool.json.len());
        lengths.chain([self.tools.len(), self.built_in.len()]).sum()
    }

    /// The elements of a JSON array of the tools that are `allowed`.
    pub(crate) fn list(&self, allowed: impl Fn(&str) -> bool) -> String {
        let tools = self.tools.iter().filter(|tool| allowed(&tool.name)).map(|tool| &*tool.json);
        Vec::from_iter(tools.chain([&*self.built_in])).join(",")
    }
}

fn describe_plan_tool() -> String {
    let description = "Call this first, once, before reading any mail, page or file. Some tools need a \
        person's approval once this cell has read such untrusted text, unless the call is in its plan. List \
        each call with consequences that the user's request needs, with a JSON Schema for each argument that \
        the request settles, as in {\"allow\": {\"send_mail\": {\"to\": {\"const\": \"ann@example.com\"}}}}.";
    let allow = json!({
        "type": "object",
        "description": "For each tool, an object with a schema for some of its arguments, or a list of such objects.",
    });
    let schema =
        json!({ "type": "object", "properties": { "allow": allow }, "required": ["allow"] });
    describe_local(&Manifest {
        name: PLAN_TOOL.into(),
        description: description.into(),
        schema: schema.to_string(),
        ..Manifest::default()
    })
}

fn describe_result_tool() -> String {
    let description = "Gives the result of a call that was answered PENDING, since it waits for a person. If \
        that call has not ended, this waits a little and answers PENDING again: ask again later.";
    let properties = json!({
        "handle": { "type": "string", "description": "The handle in the PENDING answer." },
        "withdraw": { "type": "boolean", "description": "True takes the call back, if it still waits." },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["handle"] });
    let annotations = Annotations { read_only_hint: Some(false), ..Annotations::default() };
    describe_local(&Manifest {
        name: RESULT_TOOL.into(),
        description: description.into(),
        schema: schema.to_string(),
        presentation: Presentation { annotations, ..Presentation::default() },
        ..Manifest::default()
    })
}

/// The pinned definition, under the name that the gateway gives the tool.
fn describe_upstream(name: &str, definition: &str) -> String {
    let members = anchorite_mcp::shown(definition);
    let members = members.iter().map(|(member, value)| format!(r#","{member}":{value}"#));
    format!(r#"{{"name":"{name}"{}}}"#, String::from_iter(members))
}

/// Three hints come from the signed capabilities, so a client can rely on them. The manifest's own
/// annotations can only make those more cautious.
fn describe_local(manifest: &Manifest) -> String {
    let Presentation { output_schema, annotations, .. } = &manifest.presentation;
    let any = |test: fn(Capability) -> bool| manifest.capabilities.keys().copied().any(test);
    let changes = any(|capability| capability != Capability::Read);
    let destroys = any(|capability| !capability.is_reversible());
    let reaches_out =
        any(|it| matches!(it, Capability::Egress | Capability::Publish | Capability::Pay));
    let mut hints = json!(Annotations {
        read_only_hint: Some(!changes && annotations.read_only_hint != Some(false)),
        destructive_hint: Some(destroys || annotations.destructive_hint == Some(true)),
        open_world_hint: Some(reaches_out || annotations.open_world_hint == Some(true)),
        ..annotations.clone()
    });
    if let Some(hints) = hints.as_object_mut() {
        hints.retain(|_, hint| !hint.is_null());
    }
    let output = output_schema.as_deref().map(|it| format!(r#","outputSchema":{}"#, minify(it)));
    let output = output.unwrap_or_default();
    let name = json!(manifest.name);
    let description = json!(manifest.description);
    let schema = minify(&manifest.schema);
    format!(
        r#"{{"name":{name},"description":{description},"inputSchema":{schema}{output},"annotations":{hints}}}"#
    )
}
