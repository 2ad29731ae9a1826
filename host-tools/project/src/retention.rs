//! The project file's `[retention]`.

use anchorite_wire::policy::Retention;
use anyhow::{Result, ensure};
use serde::Deserialize;

/// A hundred years.
const MOST_DAYS: u32 = 36_525;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    contents: bool,
    days: Option<u32>,
}

impl Default for Table {
    fn default() -> Self {
        Self { contents: true, days: None }
    }
}

impl Table {
    pub fn policy(&self) -> Result<Retention> {
        let Self { contents, days } = *self;
        ensure!(
            days.is_none_or(|days| (1..=MOST_DAYS).contains(&days)),
            "days is from 1 to {MOST_DAYS}\n  help: leave it out to keep things until they are erased, or \
             write contents = false to keep none"
        );
        Ok(Retention { contents, days })
    }
}
