//! The simulated engine, and the demo on top of it.

mod demo;
#[path = "../support/mod.rs"]
mod support;
