//! The verified channel to a running VM.
