//! The whole program, from its command line to its metrics.

mod callers;
mod configuration;
#[path = "../support/generated.rs"]
mod generated;
mod hangs;
mod heavy;
mod live;
mod oddities;
mod peers;
mod privacy;
mod profile;
mod reference;
mod released;
mod reload;
mod routes;
#[path = "../support/mod.rs"]
mod support;
mod tokenizers;
