//! People who sign in, and their revocation, in the booted image.

mod certificates;
mod commands;
mod tokens;
mod vault;

use anchorite_tests::Project;

const ROLES: &str = r#"
[roles.approver]
clearance = "SCI"
may = ["approve"]

[roles.operator]
clearance = "CONFIDENTIAL"
may = ["cells", "data", "audit"]
"#;

/// The starter project, with two roles.
fn project() -> Project {
    let project = Project::starter();
    project.append("anchorite.toml", ROLES);
    project
}
