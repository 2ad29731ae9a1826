//! One file for each command or family of commands.

mod approvals;
mod audit;
mod broker;
mod build;
mod call;
mod cell;
mod completions;
mod connect;
mod console;
mod data;
mod disk;
mod doctor;
mod engine;
mod evidence;
mod explain;
mod firmware;
mod init;
mod instance;
mod key;
mod launch;
mod login;
mod measure;
mod principal;
mod published;
mod reproduce;
mod run;
mod secret;
mod test_broker;
mod tool;
mod upstream;
mod verify;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the starter project and its keys
    Init(init::Init),
    /// Add, check, test and sign tools
    #[command(subcommand)]
    Tool(tool::Tool),
    /// Build the project's boot file, OCI layout and manifest
    Build(build::Build),
    /// Say what each template can read, send and spend with no person, and list every way down
    Explain(explain::Explain),
    /// Test-boot the project with no TEE, and serve until a signal
    Run(run::Run),
    /// On an SEV-SNP or TDX host, or an enclave's parent: start a published image, and serve until a signal
    Launch(launch::Launch),
    /// For a cloud's TDX: write a published image's disk, with the broker's address on it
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
    Data(data::Data),
    /// Show the effects that wait for approval
    Approvals(approvals::List),
    /// Let a waiting effect go ahead
    Approve(approvals::Approve),
    /// Refuse a waiting effect
    Deny(approvals::Deny),
    /// Serve a page on loopback for approvers
    Console(console::Console),
    /// Review and pin the tools of an upstream MCP server
    Upstream(upstream::Upstream),
    /// Export and verify the audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Build the firmware that starts only the measured kernel
    #[command(subcommand)]
    Firmware(firmware::Firmware),
    /// Build the engines that run Python, TypeScript, SQL and components
    #[command(subcommand)]
    Engine(engine::Engine),
    /// Predict what the hardware will report for an image, as pins
    Measure(measure::Measure),
    /// Build an image again from source, and compare it with the published one
    Reproduce(reproduce::Reproduce),
    /// Check a running VM against pins, and say what was checked
    Verify(verify::Verify),
    /// Check saved evidence, offline
    #[command(subcommand)]
    Evidence(evidence::Evidence),
    /// Run the broker, which keeps state, logs and secrets for attested VMs
    Broker(broker::Broker),
    /// Register and list the broker's instances
    Instance(instance::Instance),
    /// Set, list and remove the broker's secrets
    Secret(secret::Secret),
    /// Set how people sign in, list them, and revoke them
    #[command(subcommand)]
    Principal(principal::Principal),
    /// Make a private key, or show its public half
    #[command(subcommand)]
    Key(key::Key),
    /// Say what this machine lacks
    Doctor(doctor::Doctor),
    /// Print the script with which a shell completes these commands
    Completions(completions::Completions),
    /// The broker that `run` starts
    #[command(name = test_broker::NAME, hide = true)]
    TestBroker,
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Init(command) => command.run(output),
            Self::Tool(command) => command.run(output),
            Self::Build(command) => command.run(output),
            Self::Explain(command) => command.run(output),
            Self::Run(command) => command.run(output).await,
            Self::Connect(command) => command.run(output).await,
            Self::Call(command) => command.run(output).await,
            Self::Cell(command) => command.run(output).await,
            Self::Data(command) => command.run(output).await,
            Self::Approvals(command) => command.run(output).await,
            Self::Approve(command) => command.run(output).await,
            Self::Deny(command) => command.run(output).await,
            Self::Audit(command) => command.run(output).await,
            Self::Firmware(command) => command.run(output),
            Self::Engine(command) => command.run(output),
            Self::Measure(command) => command.run(output),
            Self::Reproduce(command) => command.run(output),
            Self::Evidence(command) => command.run(output).await,
            Self::Launch(command) => command.run(output).await,
            Self::Disk(command) => command.run(output),
            Self::Console(command) => command.run(output).await,
            Self::Upstream(command) => command.run(output).await,
            Self::Verify(command) => command.run(output).await,
            Self::Broker(command) => command.run(output).await,
            Self::Instance(command) => command.run(output).await,
            Self::Secret(command) => command.run(output).await,
            Self::Login(command) => command.run(output).await,
            Self::Logout(command) => command.run(output),
            Self::Principal(command) => command.run(output).await,
            Self::Key(command) => command.run(output),
            Self::Doctor(command) => command.run(output),
            Self::Completions(command) => command.run(output),
            Self::TestBroker => test_broker::serve().await,
        }
    }
}
