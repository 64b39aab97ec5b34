//! The catalogue as OpenTelemetry instruments.
//!
//! Counters and gauges are read from the same totals as a scrape. The SDK takes no finished
//! histogram, so each sample is also recorded there.

use std::sync::Arc;
use std::time::Instant;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Histogram, Meter};
use opentelemetry_sdk::metrics::{Aggregation, Instrument, InstrumentKind, Stream};
use strum::VariantArray;

use super::conventions::{self, SERVER_METRICS};
use crate::metrics::{
    CounterId, Deployment, GaugeId, HistogramId, Labels, Metrics, Mirror, MirroredSeries, Series,
};
use crate::observe::RequestFigures;

/// The SDK's own limit on the series of one instrument.
const LEAST_CARDINALITY_LIMIT: usize = 2000;
/// Of a counter or gauge with labels of its own: enough for a model's outcomes, reasons or callers,
/// and for its load cells on all but the most varied traffic.
const SERIES_PER_MODEL: usize = 256;
/// Of any other instrument. The SDK sets memory aside for the limit, so one for all would be dear.
const FEW_SERIES_PER_MODEL: usize = 24;

pub(super) fn register(meter: &Meter, metrics: &Arc<Metrics>) {
    for &id in CounterId::VARIANTS {
        let (definition, metrics) = (id.definition(), metrics.clone());
        meter
            .f64_observable_counter(definition.otlp_name())
            .with_description(definition.help)
            .with_unit(definition.otlp_unit())
            .with_callback(move |instrument| observe(instrument, metrics.counter(id)))
            .build();
    }
    for &id in GaugeId::VARIANTS {
        let (definition, metrics) = (id.definition(), metrics.clone());
        meter
            .f64_observable_gauge(definition.otlp_name())
            .with_description(definition.help)
            .with_unit(definition.otlp_unit())
            .with_callback(move |instrument| observe(instrument, metrics.gauge(id, Instant::now())))
            .build();
    }
    let histogram = |name: String, description: &'static str, unit: &'static str, buckets_of| {
        meter
            .f64_histogram(name)
            .with_description(description)
            .with_unit(unit)
            .with_boundaries(metrics.bounds(buckets_of).to_vec())
            .build()
    };
    let own = HistogramId::VARIANTS.iter().map(|&id| {
        let definition = id.definition();
        histogram(
            definition.otlp_name(),
            definition.help,
            definition.otlp_unit(),
            id,
        )
    });
    let conventional = SERVER_METRICS.iter().map(|metric| {
        histogram(
            metric.name.into(),
            metric.description,
            "s",
            metric.buckets_of,
        )
    });
    metrics.mirror_to(Histograms {
        own: own.collect(),
        conventional: conventional.collect(),
        deployment: metrics.deployment.clone(),
    });
}

/// Makes room for every model's series: past its limit, the SDK merges them into one.
pub(super) fn view(
    max_models: usize,
    exponential: bool,
) -> impl Fn(&Instrument) -> Option<Stream> + Send + Sync + 'static {
    let counters = CounterId::VARIANTS.iter().map(|id| id.definition());
    let gauges = GaugeId::VARIANTS.iter().map(|id| id.definition());
    let labelled = counters.chain(gauges).filter(|each| each.labels.len() > 1);
    let labelled: Vec<String> = labelled.map(|each| each.otlp_name()).collect();
    move |instrument| {
        let per_model = match labelled.iter().any(|name| name == instrument.name()) {
            true => SERIES_PER_MODEL,
            false => FEW_SERIES_PER_MODEL,
        };
        let limit = (max_models.min(1024) * per_model).max(LEAST_CARDINALITY_LIMIT);
        let mut stream = Stream::builder().with_cardinality_limit(limit);
        if instrument.kind() == InstrumentKind::Histogram && exponential {
            stream = stream.with_aggregation(Aggregation::Base2ExponentialHistogram {
                max_size: 160,
                max_scale: 20,
                record_min_max: true,
            });
        }
        stream.build().ok()
    }
}

fn attributes(labels: Labels) -> Vec<KeyValue> {
    let labels = labels.into_iter();
    labels
        .map(|(key, value)| KeyValue::new(key, value))
        .collect()
}

fn observe(instrument: &dyn AsyncInstrument<f64>, all: Vec<Series<f64>>) {
    for series in all {
        instrument.observe(series.value, &attributes(series.labels));
    }
}

struct Histograms {
    /// By `HistogramId`.
    own: Vec<Histogram<f64>>,
    conventional: Vec<Histogram<f64>>,
    deployment: Deployment,
}

impl Mirror for Histograms {
    fn series(&self, id: HistogramId, labels: Labels) -> MirroredSeries {
        let bound = self.own[id as usize].bind(&attributes(labels));
        Box::new(move |value| bound.record(value))
    }

    fn settled(&self, model: &str, figures: &RequestFigures) {
        let attributes = conventions::attributes(&self.deployment, Some(model), figures);
        for (metric, histogram) in SERVER_METRICS.iter().zip(&self.conventional) {
            if let Some(seconds) = (metric.sample)(figures) {
                histogram.record(seconds, &attributes);
            }
        }
    }
}
