//! The manual leaves out no key of the project file.

use std::fs;

use anchorite_tests::{Project, repository};

#[test]
fn every_key_of_the_project_file_is_in_its_reference() {
    let project = Project::starter();
    for (table, pages) in [
        ("", "reference/policy"),
        ("[principals.a]", "reference/policy"),
        ("[signers.a]", "reference/policy"),
        ("[collections.a]", "reference/policy"),
        ("[[preapprove]]", "reference/policy"),
        ("[destinations.a]", "reference/servers reference/models"),
        ("[templates.a]", "reference/unattended"),
        ("[declassify.a]", "reference/unattended"),
        ("[dlp]", "reference/screening"),
        ("[vault]", "guides/secrets"),
        ("[vault.secrets.a]", "guides/secrets"),
    ] {
        // The refusal of an unknown key lists the known ones.
        project.write("anchorite.toml", format!("{table}\n0 = 0"));
        let refusal = project.anchorite(&["build"]).fails(2, &["unknown field `0`, expected "]).err;
        let read = |page| fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap();
        let text = String::from_iter(pages.split(' ').map(read));
        for key in refusal.split('`').skip(3).step_by(2) {
            let forms =
                [format!("`{key}`"), format!("{key} = "), format!("[{key}"), format!(".{key}]")];
            assert!(
                forms.iter().any(|form| text.contains(form)),
                "{key} of {table} is not in {pages}"
            );
        }
    }
}
