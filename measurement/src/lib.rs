//! Predicted launch measurements, pins and signature verification.

pub mod digest;
pub mod launch;
pub mod pins;
#[cfg(feature = "predict")]
pub mod predict;
#[cfg(feature = "sigstore")]
pub mod sigstore;
