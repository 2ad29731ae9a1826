//! The booted guest against clients that pass its limits, crowd it, or send it rubbish.

mod acts;
mod crowd;
mod floods;
mod limits;
mod soak;

use anchorite_client::{Agent, CellFile, Endpoint, Error, Principal};
use anchorite_tests::Project;
use anchorite_tests::raw::owner_key;
use anchorite_wire::owner::{Control, Request, Terms};

/// The starter project, with a small `notes` and a puppet that soon runs out of `fuel` and memory.
fn project(fuel: u64) -> Project {
    let project = Project::starter();
    project.edit("anchorite.toml", "size_mib = 4", "");
    project.edit("anchorite.toml", "size_mib = 3", "size_mib = 1");
    project.add_puppet(&["fs.read=notes", "fs.write.rev=notes", "fs.write.irrev=notes"]);
    let manifest = project.read("tools/puppet.toml");
    let head = manifest.split("[limits]").next().unwrap();
    project.write("tools/puppet.toml", format!("{head}[limits]\nfuel = {fuel}\nmemory_mib = 3"));
    project.anchorite(&["tool", "sign", "puppet"]).ok();
    project
}

/// The puppet's arguments.
fn script(script: &str) -> String {
    serde_json::json!({ "script": script }).to_string()
}

async fn agent(cell: &CellFile) -> Agent {
    Agent::connect(cell.endpoint.clone(), cell.key.clone()).await.unwrap()
}

/// The starter project's principal.
struct Owner {
    principal: Principal,
    endpoint: Endpoint,
}

impl Owner {
    async fn connect(project: &Project, endpoint: &Endpoint) -> Self {
        let mut principal = Principal::connect(endpoint, owner_key(project)).await.unwrap();
        // Until it has asked something it is a stranger.
        principal.ask(&Request::Audit).await.unwrap();
        Self { principal, endpoint: endpoint.clone() }
    }

    async fn new_cell(&mut self, name: &str) -> Result<CellFile, Error> {
        let cell = CellFile::new(name, self.endpoint.clone())?;
        self.principal
            .new_cell(
                Terms { name: name.into(), ..Terms::default() },
                Default::default(),
                &cell.key,
            )
            .await?;
        Ok(cell)
    }

    async fn revoke(&mut self, cell: Option<&str>) {
        let request = Request::Control { cell: cell.map(Into::into), control: Control::Revoke };
        self.principal.ask(&request).await.unwrap();
    }

    /// Makes cells until there is no room, and returns how many it made and the refusal.
    async fn fill_with_cells(&mut self) -> (usize, String) {
        for made in 0..100_000 {
            if let Err(refusal) = self.new_cell(&format!("filler-{made}")).await {
                return (made, refusal.to_string());
            }
        }
        panic!("cells have no limit");
    }
}
