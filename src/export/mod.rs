//! Where measurements leave the process.

pub mod otlp;
pub mod prometheus;
pub mod request_log;
