//! The auditor's side of the audit log. None of it runs in the guest.
//!
//! [`export`] writes the log as JSON Lines, and [`parse`] reads those back. [`verify`] checks an export, with
//! [`matching`] for effects and [`proof`] for Merkle proofs. [`receipt`] checks a single call's receipt.
//! [`narrator`] puts records into words, for a [`story`] and for a SIEM's [`ocsf`] events.
#![forbid(unsafe_code)]
#![warn(unreachable_pub, clippy::unwrap_used)]

pub mod content;
pub mod export;
pub mod matching;
pub mod narrator;
pub mod ocsf;
pub mod parse;
pub mod pieces;
pub mod proof;
pub mod receipt;
pub mod spelling;
pub mod story;
pub mod verify;
