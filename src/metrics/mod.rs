//! Turns the observer's events into series.
//!
//! [`Metrics`] hands each request a [`Recording`], and exporters read the totals back by the ids
//! of the catalogue. Time is always an argument, so all of this also runs on virtual time.

mod buckets;
mod catalogue;
mod distribution;
pub mod load;
mod model;
mod naming;
mod process;
mod recording;
mod registry;
mod series;
mod settings;
mod settle;
mod slo;
mod slots;
mod streams;

pub use buckets::{BucketsError, Grid, check_buckets};
pub use catalogue::{CounterId, Definition, GaugeId, HistogramId, MODEL, Unit};
pub use distribution::{Distribution, Exemplar, NativeBuckets, ZERO_THRESHOLD};
pub(crate) use model::prompt_size;
pub use naming::{OTHER_MODELS, UNKNOWN_MODEL};
pub use recording::{Recording, TraceLink};
pub use registry::Metrics;
pub use series::{Counter, Labels, Mirror, MirroredSeries, Series};
pub use settings::{Buckets, Deployment, Policy, Settings, SloTargets};
pub use settle::{Closed, Finished};
pub use streams::{Activity, Phase};
