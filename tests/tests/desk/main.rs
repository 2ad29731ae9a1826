//! The support desk example, and the files with which an orchestrator opens cells, against the
//! booted image.

mod orchestrators;
mod tickets;
