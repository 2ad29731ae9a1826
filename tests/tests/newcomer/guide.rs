//! The guides to a first project, as a newcomer types them.

#[test]
fn the_commands_print_what_the_page_shows() {
    crate::with_firmware();
    assert!(anchorite_tests::guide::type_page("docs/guides/getting-started.md") > 20);
}

#[test]
fn the_page_on_jobs_does_what_it_shows() {
    assert!(anchorite_tests::guide::type_page("docs/guides/jobs.md") > 8);
}
