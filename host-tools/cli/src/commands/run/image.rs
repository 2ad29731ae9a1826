//! What a test boot starts: the project's policy with the test keys, admitted and in a boot file.

use std::time::Instant;

use anchorite_dispatch::admission;
use anchorite_image::BOOT_FILE_NAME;
use anchorite_machine::system;
use anchorite_project::test_state::TestState;
use anchorite_project::{Project, files};
use anchorite_wire::policy::Policy;
use anyhow::Result;

use crate::commands::build;

pub struct TestImage {
    pub project: Project,
    pub policy: Policy,
    pub memory_mib: u32,
    /// When the user began to wait for it.
    pub started: Instant,
}

impl TestImage {
    /// Leaves the boot file in the test state. A VM that is running has read its own by now.
    pub fn write(
        project: Project,
        policy: Policy,
        state: &TestState,
        started: Instant,
    ) -> Result<Self> {
        let policy = state.policy(policy)?;
        let write = || {
            let boot_file = build::contents(&policy)?.boot_file;
            let path = state.path(BOOT_FILE_NAME);
            if boot_file.is_at(&path) {
                Ok(())
            } else {
                files::write_private(&path, boot_file.bytes())
            }
        };
        let (written, memory_mib) =
            anchorite_image::both(write, || build::admit(&project, &policy));
        let memory_mib = memory_mib?;
        admission::check_expiry(&policy, system::now())?;
        written?;
        Ok(Self { project, policy, memory_mib, started })
    }

    /// Whether booting this one in place of `other` would change nothing.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.policy, self.memory_mib) == (&other.policy, other.memory_mib)
            && self.project.seeds().eq(other.project.seeds())
    }
}
