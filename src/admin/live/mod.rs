//! The live page's data. It is sampled from the same series that Prometheus scrapes, so it adds
//! nothing to a request's path.

mod history;
mod view;
mod window;

pub(super) use history::History;
pub(super) use view::View;
