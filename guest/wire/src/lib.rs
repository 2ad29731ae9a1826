//! The formats that guest and host share.
#![forbid(unsafe_code)]

pub mod effect;
pub mod limits;
