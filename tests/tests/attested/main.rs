//! Attested servers. Each is the test's own, on loopback, with evidence under test roots. Only
//! `captures` has evidence from real providers, which it reads from files.

mod asking;
mod booted;
mod captures;
mod chained;
mod example;
mod pinning;

use std::sync::Arc;

use anchorite_tests::https::Authority;
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::provider::{Layout, Makers, Provider};
use anchorite_tests::{Project, Ran};
use serde_json::{Value, json};

/// A project whose commands reach only the makers' stand-in.
struct Scene {
    office: Office,
    makers: Arc<Makers>,
}

impl Scene {
    fn new() -> Self {
        let makers = Makers::generate();
        let project = makers.serve(Project::starter());
        let authority = Authority::default();
        project.write("ca.pem", authority.pem());
        Self { office: Office { project, authority }, makers }
    }

    /// Starts a provider, and declares it as the model `name`, with `more` keys.
    fn provider(&self, name: &str, layout: Layout, more: &str) -> Provider {
        let provider = Provider::start(&self.makers, &self.office.authority, layout, hello);
        let keys = format!("{PUBLIC}calls = 'allow'\nattested = '{}'\n{more}", layout.kind());
        self.office.declare(&format!("models.{name}"), &provider.url(), &keys);
        provider
    }

    fn pin(&self, name: &str, provider: &Provider, more: &[&str]) -> Ran {
        let project = &self.office.project;
        let roots = self.makers.roots(project, provider.layout);
        project.anchorite(&[&["attest", "pin", name], &roots[..], more].concat())
    }
}

fn hello(_: &Value) -> Value {
    json!({ "role": "assistant", "content": "Hello." })
}

/// Has the courier put a prompt to `model`.
fn prompt(office: &Office, cell: &str, model: &str) -> Ran {
    let request = json!({ "messages": [{ "role": "user", "content": "a private matter" }] });
    office.send(cell, &format!("invoke {model}"), request)
}
