//! A tachometer for LLM serving.
//!
//! toktach is a program. Its modules are visible so that its own tests,
//! benchmarks and fuzz targets can reach them; they are not an API.

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod app;
mod cause;
mod duration;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod export;
mod fetch;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod observe;
#[doc(hidden)]
pub mod percentile;
mod prefetch;
#[doc(hidden)]
pub mod proxy;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod tokenize;
#[doc(hidden)]
pub mod tools;
