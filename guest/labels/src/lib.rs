//! Classification schemes and the lattice of labels.
//!
//! A [`SchemeSpec`] is plain data. [`Scheme::new`] checks it, and the [`Scheme`] then turns banners
//! into [`Label`]s and back.
//!
//! ```
//! use anchorite_labels::{Scheme, SchemeSpec};
//!
//! let scheme = Scheme::new(&SchemeSpec::preset("us-government")?)?;
//! let joined = scheme.parse("secret // rel to usa, gbr")?.join(scheme.parse("CUI//ORCON//FVEY")?);
//! assert_eq!(scheme.banner(joined), "SECRET//ORCON/REL TO GBR, USA");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod banner;
mod change;
mod error;
mod file;
mod integrity;
mod label;
mod name;
mod presets;
mod scheme;
mod spec;
mod subject;

pub use banner::{is_about_all_subjects, split_subject};
pub use error::{BannerError, SchemeError};
pub use integrity::Integrity;
pub use label::Label;
pub use name::{PRESETS, nearest, tidy};
pub use scheme::Scheme;
pub use spec::{GroupSpec, LevelSpec, SchemeSpec};
pub use subject::{About, Subject};
