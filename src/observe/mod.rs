//! The observer: bytes and instants in, typed events out. It owns no socket, clock or exporter.
//!
//! ```text
//! request bytes → request/ ─────────────────────────┐
//! reply bytes   → framing/ → dialect/ → ledger ─────┼→ tally → Summary
//!                                       timeline ───┘
//!                                          └→ Event, while the stream is open
//! ```

mod api;
mod budget;
mod choice;
mod dialect;
mod event;
mod framing;
mod json;
mod ledger;
mod observer;
mod reply;
mod request;
mod route;
mod rules;
mod skimmer;
mod speed;
mod summary;
mod tally;
mod timeline;
mod visible_text;

pub use api::{Api, Operation};
pub use event::{Ending, Event, Output, Request};
pub use observer::Observer;
pub use route::Route;
pub use rules::{Limits, Rules};
pub use summary::{Count, CountSource, EngineTimings, Outcome, Skip, Summary};
pub use tally::Tally;

/// Takes the observer's events as they happen.
pub type Sink<'a> = dyn FnMut(Event<'_>) + 'a;
