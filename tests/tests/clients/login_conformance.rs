//! The official conformance suite's scenarios for an OAuth client, against `upstream login`.

use anchorite_tests::https::Authority;
use anchorite_tests::{PATIENCE, Ran, anchorite, conda_program, repository};

use crate::conformance::SUITE;
use crate::node;

/// All that a client can pass with one login, a bearer token, and no key or web page of its own.
const SCENARIOS: &str = "metadata-default metadata-var1 metadata-var2 metadata-var3 metadata-issuer-mismatch \
    scope-from-www-authenticate scope-from-scopes-supported scope-omitted-when-undefined \
    token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none pre-registration \
    2025-03-26-oauth-metadata-backcompat 2025-03-26-oauth-endpoint-fallback resource-mismatch \
    offline-access-scope offline-access-not-supported iss-supported iss-not-advertised iss-supported-missing \
    iss-wrong-issuer iss-unexpected iss-normalized client-credentials-basic";

#[test]
#[ignore = "slow"]
fn slow_the_conformance_suite_accepts_upstream_login() {
    let authority = Authority::default();
    let identity = authority.issue();
    let mut failures = Vec::new();
    for scenario in SCENARIOS.split(' ') {
        let mut suite = node(SUITE);
        suite.args(["client", "--command", r#""$NODE" "$CLIENT""#]);
        suite.args(["--scenario", &format!("auth/{scenario}")]);
        suite.args(["--timeout", &PATIENCE.as_millis().to_string()]).envs([
            ("NODE", conda_program("nodejs", "node")),
            ("CLIENT", repository().join("tests/node/login.ts")),
            ("ANCHORITE", anchorite()),
            ("CERTIFICATE", identity.certificate.clone()),
            ("KEY", identity.key.clone()),
            ("AUTHORITY", identity.key.with_file_name("ca.pem")),
        ]);
        let ran = Ran::of(suite, b"");
        if ran.status != Some(0) || !ran.err.contains("OVERALL: PASSED") {
            failures.push(format!("{scenario}:\n{}{}", ran.out, ran.err));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
