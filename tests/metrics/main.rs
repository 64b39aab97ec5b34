//! The recorder and what reads it, on virtual time.

mod admin;
mod buckets;
mod callers;
mod exposition;
#[path = "../support/generated.rs"]
mod generated;
mod hangs;
mod labels;
mod live;
mod reference;
mod rig;
mod settled;
