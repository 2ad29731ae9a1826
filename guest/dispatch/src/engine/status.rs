//! The built-in tool, with which an agent learns its own cell's label and grants, and what is left of its budgets.

use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Grants;
use serde_json::{Value, json};

use super::Dispatcher;

impl Dispatcher {
    /// The tool's result, in JSON. A budget of `null` has no limit.
    pub(super) fn describe_cell(&self, id: Id) -> String {
        let status = self.decide(|gate| gate.status(id));
        let gate = self.gate();
        let Some(cell) = gate.cell(id) else { return Value::Null.to_string() };
        let terms = cell.terms();
        let left = |budget: Option<u64>, used| budget.map(|budget| budget.saturating_sub(used));
        let description = json!({
            "cell": terms.name,
            "status": status,
            "label": &*cell.banner,
            "clearance": terms.clearance,
            "integrity": cell.integrity(),
            "bindings": cell.scope.bindings,
            "grants": parsed(&cell.scope.grants),
            "plan": cell.plan.as_deref().map(parsed),
            "calls_left": left(terms.calls, cell.used.calls),
            "fuel_left": left(terms.fuel, cell.used.fuel),
            "money_left": left(Some(terms.money), cell.used.money),
            "tokens_left": cell.tokens.left(),
            "expires_unix_ms": terms.expires,
        });
        description.to_string()
    }
}

fn parsed(grants: &Grants) -> Value {
    let parse = |text: &String| serde_json::from_str::<Value>(text).unwrap_or_default();
    grants.iter().map(|(tool, texts)| (tool, Value::from_iter(texts.iter().map(parse)))).collect()
}
