//! Delivers export requests apart from traffic, and reports their failures sparingly.

use std::fmt;
use std::time::{Duration, Instant};

use opentelemetry_sdk::error::OTelSdkResult;
use parking_lot::Mutex;
use prost::Message;
use scopeguard::ScopeGuard;
use tokio::runtime::Runtime;

use super::settings::Destination;
use super::transport::{Failure, Remark, Reply, Transport};
use crate::metrics::{Counter, CounterId, Metrics};

const RETRY_PAUSES_MS: [u64; 3] = [100, 400, 1600];
const WARN_EVERY: Duration = Duration::from_secs(300);

pub(super) struct Delivery {
    transport: Transport,
    /// For the receiver's connections, since the SDK's threads have no reactor.
    runtime: ScopeGuard<Runtime, fn(Runtime)>,
    failures: Counter,
    log: Mutex<FailureLog>,
}

#[derive(Default)]
struct FailureLog {
    last_warning: Option<Instant>,
    /// Since the last warning.
    failures: u64,
    recovery_due: bool,
}

impl Delivery {
    pub fn new(to: &Destination, metrics: &Metrics) -> anyhow::Result<Self> {
        let transport = Transport::new(to)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("otlp")
            .enable_all()
            .build()?;
        Ok(Self {
            transport,
            // Dropping a runtime blocks, which inside another one is a panic.
            runtime: scopeguard::guard(runtime, Runtime::shutdown_background),
            failures: metrics.process_counter(CounterId::ExportFailures, &[to.signal.into()]),
            log: Mutex::default(),
        })
    }

    /// Blocks the SDK thread that calls it.
    pub fn deliver(&self, request: &(impl Message + Clone + 'static)) -> OTelSdkResult {
        match self.runtime.block_on(self.send_with_retries(request)) {
            Err(cause) => self.warn(&cause, 1),
            Ok(reply) => match reply.partial_success.unwrap_or_default() {
                Remark { rejected, message } if rejected > 0 => {
                    self.warn(&format!("{rejected} items were rejected: {message}"), 1);
                }
                Remark { message, .. } if !message.is_empty() => {
                    self.warn(&format!("all was taken, with a warning: {message}"), 0);
                }
                _ if std::mem::take(&mut self.log.lock().recovery_due) => {
                    tracing::info!("exporting {} works again", self.transport.to);
                }
                _ => {}
            },
        }
        // An error would only have the SDK log it again, each time.
        Ok(())
    }

    async fn send_with_retries(
        &self,
        request: &(impl Message + Clone + 'static),
    ) -> Result<Reply, String> {
        let deadline = tokio::time::Instant::now() + self.transport.to.timeout;
        let mut pauses = RETRY_PAUSES_MS.map(Duration::from_millis).into_iter();
        loop {
            let attempt = tokio::time::timeout_at(deadline, self.transport.send(request)).await;
            let (cause, asked) = match attempt.map_err(|_| "no answer in time")? {
                Ok(reply) => return Ok(reply),
                Err(Failure::Final(cause)) => return Err(cause),
                Err(Failure::Passing(cause, asked)) => (cause, asked),
            };
            let left = deadline.saturating_duration_since(tokio::time::Instant::now());
            match pauses.next().map(|usual| asked.unwrap_or(usual)) {
                Some(pause) if pause < left => tokio::time::sleep(pause).await,
                _ => return Err(cause),
            }
        }
    }

    fn warn(&self, cause: &str, failures: u64) {
        self.failures.add(failures);
        let mut log = self.log.lock();
        log.failures += failures;
        if log.last_warning.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            let to = &self.transport.to;
            tracing::warn!(
                failures = log.failures,
                "cannot export {to}: {}; traffic is not affected, and this is logged at most every {}",
                to.printable(cause),
                humantime::format_duration(WARN_EVERY),
            );
            *log = FailureLog {
                last_warning: Some(Instant::now()),
                failures: 0,
                recovery_due: true,
            };
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.transport.to.signal.fmt(f)
    }
}
