//! Erasure in the booted image, judged by one who holds all storage and the broker's whole folder.

mod erasing;
mod many;
mod recovery;
