//! Predicted launch measurements, pins and signature verification.

pub mod digest;
pub mod pins;
