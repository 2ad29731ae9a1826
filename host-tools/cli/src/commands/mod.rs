//! One file for each command or family of commands.

mod approvals;
#[cfg(feature = "full")]
mod attest;
mod audit;
#[cfg(feature = "full")]
mod broker;
#[cfg(feature = "full")]
mod build;
mod call;
mod cell;
mod checks;
mod completions;
mod connect;
mod console;
#[cfg(feature = "full")]
mod data;
#[cfg(feature = "full")]
mod disk;
#[cfg(feature = "full")]
mod doctor;
#[cfg(feature = "full")]
mod engine;
#[cfg(feature = "full")]
mod evidence;
#[cfg(feature = "full")]
mod explain;
#[cfg(feature = "full")]
mod firmware;
#[cfg(feature = "full")]
mod front;
#[cfg(feature = "full")]
mod init;
#[cfg(feature = "full")]
mod instance;
mod key;
#[cfg(feature = "full")]
mod launch;
mod login;
#[cfg(feature = "full")]
mod measure;
#[cfg(feature = "full")]
mod principal;
#[cfg(feature = "full")]
mod published;
#[cfg(feature = "full")]
mod reproduce;
#[cfg(feature = "full")]
mod run;
#[cfg(feature = "full")]
mod secret;
#[cfg(feature = "full")]
mod test_broker;
#[cfg(feature = "full")]
mod tool;
#[cfg(feature = "full")]
mod upstream;
mod verify;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the starter project and its keys
    #[cfg(feature = "full")]
    Init(init::Init),
    /// Add, check, test and sign tools
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Tool(tool::Tool),
    /// Build the project's boot file, OCI layout and manifest
    #[cfg(feature = "full")]
    Build(build::Build),
    /// Say what each template can read, send and spend with no person, and list every way down
    #[cfg(feature = "full")]
    Explain(explain::Explain),
    /// Test-boot the project with no TEE, and serve until a signal
    #[cfg(feature = "full")]
    Run(run::Run),
    /// On an SEV-SNP or TDX host, or an enclave's parent: start a published image, and serve until a signal
    #[cfg(feature = "full")]
    Launch(launch::Launch),
    /// For a cloud's TDX: write a published image's disk, with the broker's address on it
    #[cfg(feature = "full")]
    Disk(disk::Disk),
    /// Verify the VM, then offer it to an MCP client
    Connect(connect::Connect),
    /// Make one verified call
    Call(call::Call),
    /// Sign in through your organisation's identity provider
    Login(login::Login),
    /// Forget this device's sign-in
    Logout(login::Logout),
    /// Make, list, pause, resume, revoke and roll back cells
    Cell(cell::Cell),
    /// Read and write collections
    #[cfg(feature = "full")]
    Data(data::Data),
    /// Show the effects that wait for approval
    Approvals(approvals::List),
    /// Let a waiting effect go ahead
    Approve(approvals::Approve),
    /// Refuse a waiting effect
    Deny(approvals::Deny),
    /// Serve a page on loopback for approvers
    Console(console::Console),
    /// Review and pin the tools of an upstream MCP server, or log in to a server with OAuth
    #[cfg(feature = "full")]
    Upstream(upstream::Upstream),
    /// Pin and check the hardware's evidence of a model's provider, or of another Anchorite
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Attest(attest::Attest),
    /// Serve a stdio MCP server as an upstream, with its certificate and token made for it
    #[cfg(feature = "full")]
    Front(front::Front),
    /// Export and verify the audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Build the firmware that starts only the measured kernel
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Firmware(firmware::Firmware),
    /// Build the engines that run Python, TypeScript, SQL and components
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Engine(engine::Engine),
    /// Predict what the hardware will report for an image, as pins
    #[cfg(feature = "full")]
    Measure(measure::Measure),
    /// Build an image again from source, and compare it with the published one
    #[cfg(feature = "full")]
    Reproduce(reproduce::Reproduce),
    /// Check a running VM against pins, and say what was checked
    Verify(verify::Verify),
    /// Check saved evidence, offline
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Evidence(evidence::Evidence),
    /// Run the broker, which keeps state, logs and secrets for attested VMs
    #[cfg(feature = "full")]
    Broker(broker::Broker),
    /// Register and list the broker's instances
    #[cfg(feature = "full")]
    Instance(instance::Instance),
    /// Set, list and remove the broker's secrets
    #[cfg(feature = "full")]
    Secret(secret::Secret),
    /// Set how people sign in, list them, and revoke them
    #[command(subcommand)]
    #[cfg(feature = "full")]
    Principal(principal::Principal),
    /// Make a private key, or show its public half
    #[command(subcommand)]
    Key(key::Key),
    /// Say what this machine lacks
    #[cfg(feature = "full")]
    Doctor(doctor::Doctor),
    /// Print the script with which a shell completes these commands
    Completions(completions::Completions),
    /// The broker that `run` starts
    #[command(name = test_broker::NAME, hide = true)]
    #[cfg(feature = "full")]
    TestBroker,
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            #[cfg(feature = "full")]
            Self::Init(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Tool(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Build(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Explain(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Run(command) => command.run(output).await,
            Self::Connect(command) => command.run(output).await,
            Self::Call(command) => command.run(output).await,
            Self::Cell(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Data(command) => command.run(output).await,
            Self::Approvals(command) => command.run(output).await,
            Self::Approve(command) => command.run(output).await,
            Self::Deny(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Attest(command) => command.run(output).await,
            Self::Audit(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Firmware(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Engine(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Measure(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Reproduce(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Evidence(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Launch(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Disk(command) => command.run(output),
            Self::Console(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Upstream(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Front(command) => command.run(output).await,
            Self::Verify(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Broker(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Instance(command) => command.run(output).await,
            #[cfg(feature = "full")]
            Self::Secret(command) => command.run(output).await,
            Self::Login(command) => command.run(output).await,
            Self::Logout(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Principal(command) => command.run(output).await,
            Self::Key(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::Doctor(command) => command.run(output),
            Self::Completions(command) => command.run(output),
            #[cfg(feature = "full")]
            Self::TestBroker => test_broker::serve().await,
        }
    }
}
