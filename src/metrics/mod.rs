//! Turns the observer's events into series.
//!
//! [`Metrics`] hands each request an [`OpenRequest`], and exporters read the totals back by the ids
//! of the catalogue. Time is always an argument, so all of this also runs on virtual time.

mod catalogue;
mod record;
mod registry;
mod settings;
mod store;

pub use catalogue::{CounterId, Definition, GaugeId, HistogramId, MODEL, Unit};
pub use record::closed::ClosedRequest;
pub use record::open::OpenRequest;
pub use record::trace::TraceLink;
pub use registry::Metrics;
pub use settings::{Buckets, Deployment, Policy, Settings, SloTargets};
pub use store::buckets::Grid;
pub use store::configured_buckets::check_buckets;
pub use store::distribution::{Distribution, Exemplar, NativeBuckets, ZERO_THRESHOLD};
pub(crate) use store::model::prompt_size;
pub use store::naming::{OTHER_MODELS, UNKNOWN_MODEL};
pub use store::recent::{Finished, Numbered};
pub use store::series::{Counter, Labels, Mirror, MirroredSeries, Series};
pub use store::streams::{Activity, Ongoing, Phase};
