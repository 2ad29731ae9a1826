//! Reads and writes a project: its configuration, tools and keys.
