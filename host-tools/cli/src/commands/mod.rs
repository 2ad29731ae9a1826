//! One file for each command or family of commands.

mod approvals;
mod audit;
mod build;
mod call;
mod cell;
mod connect;
mod data;
mod doctor;
mod evidence;
mod firmware;
mod init;
mod measure;
mod reproduce;
mod run;
mod test_broker;
mod tool;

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
    /// Test-boot the project with no TEE, and serve until a signal
    Run(run::Run),
    /// Verify the VM, then offer it to an MCP client
    Connect(connect::Connect),
    /// Make one verified call
    Call(call::Call),
    /// Make, list, pause, resume, revoke and roll back cells
    Cell(cell::Cell),
    /// Read and write collections
    Data(data::Data),
    /// Show the effects that wait for approval
    Approvals(approvals::List),
    /// Let a waiting effect go ahead
    Approve(approvals::Decide),
    /// Refuse a waiting effect
    Deny(approvals::Decide),
    /// Export and verify the audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Build the firmware that starts only the measured kernel
    #[command(subcommand)]
    Firmware(firmware::Firmware),
    /// Predict what the hardware will report for an image, as pins
    Measure(measure::Measure),
    /// Build an image again from source, and compare it with the published one
    Reproduce(reproduce::Reproduce),
    /// Check saved evidence, offline
    #[command(subcommand)]
    Evidence(evidence::Evidence),
    /// Say what this machine lacks
    Doctor,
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
            Self::Run(command) => command.run(output).await,
            Self::Connect(command) => command.run(output).await,
            Self::Call(command) => command.run(output).await,
            Self::Cell(command) => command.run(output).await,
            Self::Data(command) => command.run(output).await,
            Self::Approvals(command) => command.run(output).await,
            Self::Approve(command) => command.run(output, true).await,
            Self::Deny(command) => command.run(output, false).await,
            Self::Audit(command) => command.run(output),
            Self::Firmware(command) => command.run(output),
            Self::Measure(command) => command.run(output),
            Self::Reproduce(command) => command.run(output),
            Self::Evidence(command) => command.run(output),
            Self::Doctor => doctor::run(output),
            Self::TestBroker => test_broker::serve().await,
        }
    }
}
