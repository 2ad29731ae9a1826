//! The getting-started page, as a newcomer types it.

#[test]
fn the_commands_print_what_the_page_shows() {
    crate::with_firmware();
    assert!(anchorite_tests::guide::type_page("docs/guides/getting-started.md") > 20);
}
