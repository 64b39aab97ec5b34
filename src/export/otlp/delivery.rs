//! Runs the SDK's exporters apart from traffic, and reports their failures sparingly.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};

use super::settings::Destination;
use crate::metrics::Counter;

const WARN_EVERY: Duration = Duration::from_secs(300);

/// One thread for the collector's connections. The SDK's own threads have no reactor.
pub(super) struct Reactor {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Reactor {
    pub fn start() -> std::io::Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("otlp")
            .enable_all()
            .build()?;
        Ok(Arc::new(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        }))
    }
}

impl Drop for Reactor {
    /// Dropping a runtime blocks, which inside another one is a panic.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Why the last HTTP request failed. The SDK itself says only "network error".
pub(super) type Cause = Arc<Mutex<Option<String>>>;

pub(super) struct Delivery<E> {
    exporter: E,
    destination: Destination,
    reactor: Arc<Reactor>,
    cause: Cause,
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

impl<E> Delivery<E> {
    pub fn new(
        (exporter, cause): (E, Cause),
        destination: &Destination,
        reactor: &Arc<Reactor>,
        failures: Counter,
    ) -> Self {
        Self {
            exporter,
            destination: destination.clone(),
            reactor: reactor.clone(),
            cause,
            failures,
            log: Mutex::default(),
        }
    }

    /// Blocks the SDK thread that calls it.
    fn run(&self, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        // The SDK's own limit leaves out connecting over gRPC, and lets a last retry run over.
        let limit = self.destination.timeout * 2;
        let limited = async { tokio::time::timeout(limit, export).await };
        let result = self.reactor.handle.block_on(limited);
        let result = result.unwrap_or(Err(OTelSdkError::Timeout(limit)));
        self.report(&result);
        result
    }

    fn report(&self, result: &OTelSdkResult) {
        let mut log = self.log.lock();
        let destination = &self.destination;
        let Err(error) = result else {
            if std::mem::take(&mut log.recovery_due) {
                tracing::info!("exporting {destination} works again");
            }
            return;
        };
        self.failures.add(1);
        log.failures += 1;
        if log.last_warning.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            let cause = self
                .cause
                .lock()
                .take()
                .unwrap_or_else(|| error.to_string());
            tracing::warn!(
                failures = log.failures,
                "cannot export {destination}: {cause}; traffic is not affected, and this is \
                 logged at most every {}",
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

impl<E> fmt::Debug for Delivery<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.destination.signal.fmt(f)
    }
}

impl<E: PushMetricExporter> PushMetricExporter for Delivery<E> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.run(self.exporter.export(metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}

impl<E: SpanExporter> SpanExporter for Delivery<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.run(self.exporter.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
