//! Pushes metrics, and spans if asked, to an OTLP collector. `docs/otlp.md` lists the settings.

mod conventions;
mod delivery;
mod exporters;
mod instruments;
mod resolve;
mod settings;
mod tracer;
mod transport;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider};
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;

use self::delivery::Delivery;
use self::exporters::{MetricExporter, TraceExporter};
pub use self::settings::{Headers, Plan, Protocol, Settings};
pub use self::tracer::{Span, Tracer};
use self::transport::Transport;
use crate::metrics::Metrics;

const NAME: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Otlp {
    meters: Option<SdkMeterProvider>,
    traces: Option<(SdkTracerProvider, Tracer)>,
}

impl Otlp {
    /// Reads certificates, but does not contact the collector, which may come up later.
    pub fn start(plan: &Plan, metrics: &Arc<Metrics>) -> anyhow::Result<Self> {
        let resource = resource(plan);
        let scope = InstrumentationScope::builder(NAME)
            .with_version(VERSION)
            .build();
        let delivery =
            |to| Delivery::new(to, metrics).with_context(|| format!("cannot export {to}"));
        let mut otlp = Self {
            meters: None,
            traces: None,
        };
        if let Some(to) = &plan.metrics {
            let exporter = MetricExporter {
                delivery: delivery(to)?,
                temporality: plan.temporality,
                metrics: metrics.clone(),
            };
            let reader = PeriodicReader::builder(exporter)
                .with_interval(plan.interval)
                .build();
            let provider = SdkMeterProvider::builder()
                .with_resource(resource.clone())
                .with_view(instruments::view(
                    metrics.max_models,
                    plan.exponential_histograms,
                ))
                .with_reader(reader)
                .build();
            instruments::register(&provider.meter_with_scope(scope.clone()), metrics);
            otlp.meters = Some(provider);
        }
        if let Some(to) = &plan.traces {
            let delivery = delivery(to)?;
            let provider = SdkTracerProvider::builder()
                .with_resource(resource.clone())
                .with_batch_exporter(TraceExporter { delivery, resource })
                .build();
            let tracer = Tracer {
                sdk: provider.tracer_with_scope(scope),
                deployment: Arc::new(metrics.deployment.clone()),
            };
            otlp.traces = Some((provider, tracer));
        }
        Ok(otlp)
    }

    /// `None` unless traces are on.
    pub fn tracer(&self) -> Option<Tracer> {
        self.traces.as_ref().map(|(_, tracer)| tracer.clone())
    }

    /// Sends what is left, blocking for at most `deadline`. Failures are logged as they happen.
    pub fn shutdown(self, deadline: Duration) {
        // The SDK ignores a deadline for metrics, so each flush gets a thread that can be left
        // behind. The channel closes when the last has finished.
        let (running, finished) = mpsc::channel::<()>();
        let flush = |shutdown: Box<dyn FnOnce() + Send>| {
            let running = running.clone();
            let thread = std::thread::Builder::new().spawn(move || {
                shutdown();
                drop(running);
            });
            if let Err(error) = thread {
                tracing::warn!(%error, "cannot start the last OTLP export");
            }
        };
        if let Some(provider) = self.meters {
            flush(Box::new(move || drop(provider.shutdown())));
        }
        if let Some((provider, _)) = self.traces {
            flush(Box::new(move || {
                drop(provider.shutdown_with_timeout(deadline))
            }));
        }
        drop(running);
        if finished.recv_timeout(deadline) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("the collector did not take the last OTLP export in time");
        }
    }
}

impl Plan {
    /// Finds what would stop [`Otlp::start`], such as an unreadable certificate.
    pub fn check(&self) -> anyhow::Result<()> {
        for to in self.metrics.iter().chain(&self.traces) {
            Transport::new(to).with_context(|| format!("cannot export {to}"))?;
        }
        Ok(())
    }
}

/// `OTEL_RESOURCE_ATTRIBUTES` overrides the defaults, and `OTEL_SERVICE_NAME` overrides that.
fn resource(plan: &Plan) -> Resource {
    let name = plan.service_name.clone();
    Resource::builder_empty()
        .with_attributes([
            KeyValue::new("service.name", NAME),
            KeyValue::new("service.version", VERSION),
            // Without an identity, replicas would overwrite each other's totals.
            KeyValue::new(
                "service.instance.id",
                format!("{:032x}", fastrand::u128(..)),
            ),
        ])
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(name.map(|name| KeyValue::new("service.name", name)))
        .build()
}
