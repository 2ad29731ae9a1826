//! Whether this processor can run the TLS provider, which has no portable code and would panic.

use crate::Error;

/// Call this before anything that uses TLS.
pub fn check() -> Result<(), Error> {
    let missing = Vec::from_iter(needed().iter().filter(|(_, has)| !has).map(|(name, _)| *name));
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::Unreachable(format!(
        "this processor lacks what Anchorite's TLS needs: {}\n  help: {REMEDY}",
        missing.join(", ")
    )))
}

const REMEDY: &str = if cfg!(target_arch = "x86_64") {
    "use Intel's Broadwell, AMD's Zen or later; give a virtual machine its host's processor; \
     on Apple silicon, install the arm64 build"
} else {
    "use a processor that has Arm's cryptographic extensions"
};

#[cfg(target_arch = "x86_64")]
fn needed() -> [(&'static str, bool); 6] {
    macro_rules! detected {
        ($($name:tt)*) => { [$(($name, is_x86_feature_detected!($name))),*] };
    }
    detected!("aes" "pclmulqdq" "avx" "avx2" "bmi1" "adx")
}

#[cfg(target_arch = "aarch64")]
fn needed() -> [(&'static str, bool); 4] {
    macro_rules! detected {
        ($($name:tt)*) => { [$(($name, std::arch::is_aarch64_feature_detected!($name))),*] };
    }
    detected!("neon" "aes" "pmull" "sha2")
}
