//! The filters of `cell list`.

use anchorite_tests::{Project, assert_has};

#[test]
fn cells_are_listed_by_status_template_binding_and_name() {
    let project = Project::starter();
    let template = "clearance = 'INTERNAL'\nbinds = ['customer']\ntools = ['echo']";
    project.append("anchorite.toml", &format!("[templates.ticket]\n{template}"));
    let _booted = project.boot();
    let cell = |words: &str| {
        project.anchorite(&Vec::from_iter(["cell"].into_iter().chain(words.split_whitespace())))
    };
    for words in [
        "new job-1 --template ticket --bind customer=4711",
        "new job-12 --template ticket --bind customer=47",
        "new other-job-1 --bind customer=4711 --bind email=a=b",
        "new plain",
        "pause job-12",
        "revoke plain",
    ] {
        cell(words).ok();
    }
    for (filter, names) in [
        ("", "job-1 job-12 other-job-1 plain"),
        ("--status active", "job-1 other-job-1"),
        ("--status paused,revoked", "job-12 plain"),
        ("--status live", "job-1 job-12 other-job-1"),
        ("--status ended", "plain"),
        ("--status expired", ""),
        ("--template ticket", "job-1 job-12"),
        ("--subject customer=47", "job-12"),
        ("--bind customer=4711", "job-1 other-job-1"),
        ("--bind customer=4711 --bind email=a=b", "other-job-1"),
        ("--name job", ""),
        ("--name job-?", "job-1"),
        ("--name job-1*", "job-1 job-12"),
        ("--name *o*-1", "job-1 other-job-1"),
        ("--name *job* --template ticket --status active", "job-1"),
    ] {
        let listed = cell(&format!("list --json {filter}")).json();
        let cells = listed["cells"].as_array().unwrap().iter();
        let listed = Vec::from_iter(cells.map(|cell| cell["terms"]["name"].as_str().unwrap()));
        assert_eq!(listed.join(" "), names, "{filter}");
    }
    assert_has(&cell("list --status paused").ok(), &["job-12", "1 of 4 within your clearance"]);
    cell("list --status asleep").fails(2, &["asleep", "paused"]);
    cell("list --bind 4711").fails(2, &["NAME=VALUE"]);
}
