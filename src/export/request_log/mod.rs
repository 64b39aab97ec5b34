//! `--request-log`: one JSON line per request, written off the data path.

mod headers;
mod line;
mod output;
mod queue;
mod time;

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use http::HeaderMap;

pub(crate) use headers::holds_credential;
pub use headers::{Context, LoggedHeaders};
pub use line::{FORMAT, Line, VERSION, rounded};
pub use output::Destination;
pub use time::parse_time;

use crate::metrics::{Counter, Deployment};
use crate::observe::RequestFigures;
use output::Output;
use queue::Queue;

/// The request log's settings, already validated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub destination: Destination,
    pub headers: LoggedHeaders,
    pub deployment: Deployment,
    pub instance: Option<String>,
    pub revision: Option<String>,
}

/// The open log. No method but [`RequestLog::close`] waits for the disk or the pipe.
pub struct RequestLog {
    queue: Queue,
    pub settings: Settings,
}

impl RequestLog {
    /// Opens the destination and starts the writing thread. `dropped` counts the lines that are lost.
    pub fn open(settings: Settings, dropped: Counter) -> anyhow::Result<Self> {
        let destination = &settings.destination;
        let queue = Output::open(destination)
            .and_then(|output| Queue::start(output, dropped))
            .with_context(|| format!("cannot open the request log {destination}"))?;
        Ok(Self { queue, settings })
    }

    /// Keeps what a request's line will need from its headers.
    pub fn context(&self, request_headers: &HeaderMap) -> Context {
        Context::new(request_headers, &self.settings.headers)
    }

    /// Queues the line of a request that ended at `ended`, or drops and counts it.
    pub fn write(&self, figures: &RequestFigures, ended: SystemTime, context: Context) {
        self.queue.push(Line {
            concurrency: context.concurrency.map(rounded),
            tokenizer: context.tokenizer,
            caller: context.caller,
            request_id: context.request_id,
            trace_id: context.trace_id,
            deployment: self.settings.deployment.clone(),
            instance: self.settings.instance.clone(),
            revision: self.settings.revision.clone(),
            headers: context.headers,
            ..Line::new(figures, ended)
        });
    }

    /// Lets go of the file and opens its path again, as logrotate asks with SIGHUP.
    pub fn reopen(&self) {
        self.queue.reopen();
    }

    /// Waits up to `deadline` for queued lines to be written; those left count as dropped.
    pub fn close(&self, deadline: Duration) {
        self.queue.close(deadline);
    }
}
