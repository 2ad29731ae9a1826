//! Predicted launch measurements, pins, and checks of evidence and signatures.

pub mod digest;
#[cfg(feature = "evidence")]
pub mod evidence;
#[cfg(feature = "evidence")]
pub mod gpu;
pub mod hardware;
pub mod launch;
mod minimums;
pub mod pins;
#[cfg(feature = "predict")]
pub mod predict;
pub mod provider;
#[cfg(feature = "sigstore")]
pub mod sigstore;
