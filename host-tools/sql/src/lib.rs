//! Collections that are SQLite databases, and tools that query them.
//!
//! A [`Database`] is put together on the host, in memory, and stored as the objects that [`layout`]
//! defines. [`build`] turns a file of queries into tools. They share one [`engine`], which is SQLite
//! compiled for the sandbox, so the guest knows nothing of SQL.

#![warn(missing_docs, unreachable_pub)]

mod database;
pub mod layout;
mod queries;
mod recipe;
pub mod table;
mod tools;

pub use database::{Database, DatabaseError, is_sqlite_file};
pub use queries::{Mistake, Problem};
pub use tools::{Error, build, engine};
