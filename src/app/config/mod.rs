//! Resolves flags, variables and the file into one validated [`Config`], before any port is bound.
//!
//! ```text
//! flags, variables, file → Given (TOML, and its origin) → Values (typed) → Config (each module's own)
//! ```
//!
//! A new setting is one line in `settings.rs`, which makes it a field of `Config::values`.

mod address;
mod file;
mod given;
mod read;
mod resolve;
mod setting;
mod settings;
mod sources;

pub use address::reachable;
pub use given::Error;
pub use read::{LogFormat, ProfilePlace};
pub use resolve::Config;
pub use setting::{Kind, Setting};
pub use settings::SETTINGS;
pub use sources::Sources;
