//! `run --watch`: replaces the VM whenever the project's files give another image.

use std::fs;
use std::time::Instant;

use anchorite_project::test_state::TestState;
use anyhow::Result;

use super::image::TestImage;
use super::watcher::Watcher;
use super::{Run, Running};
use crate::output::{Output, note};
use crate::target::SERVING;

impl Run {
    /// Boots again after each change that gives another image. No fault in the project ends this.
    pub(super) async fn follow(
        &self,
        mut watcher: Watcher,
        running: Running,
        mut booted: TestImage,
        state: &TestState,
        output: Output,
    ) -> Result<()> {
        let port = running.supervisor.vm().address().port();
        let mut running = Some(running);
        loop {
            let rebuild = async {
                watcher.wait_for_change().await;
                let started = Instant::now();
                let project = watcher.update().await?;
                let policy = project.policy()?;
                TestImage::write(project, policy, state, started)
            };
            let ended = async { Some(running.as_mut()?.until_ended(state).await) };
            let rebuilt = tokio::select! {
                rebuilt = rebuild => rebuilt,
                Some(error) = ended => return Err(error),
            };
            let outcome = match rebuilt {
                Ok(image) if running.is_some() && image.is_like(&booted) => {
                    note("The image is as it was, so the VM serves on.");
                    continue;
                }
                Ok(image) => {
                    // The new VM needs the port, and the broker's folder.
                    running = None;
                    _ = fs::remove_file(state.path(SERVING));
                    booted = image;
                    self.boot(&booted, Some(port), state, output).await.map(|it| running = Some(it))
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                output.fail(&error);
                note(match running {
                    Some(_) => "The VM serves on as it was, until the next change.",
                    None => "No VM is serving until the next change.",
                });
            }
        }
    }
}
