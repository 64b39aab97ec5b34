//! The three formats that Prometheus scrapes.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::prometheus_protobuf::{self, prometheus_data_model as proto};
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
    prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use prost::Message;
use strum::VariantArray;

use crate::metrics::{
    CounterId, Definition, Distribution, Exemplar, GaugeId, HistogramId, Metrics, NativeBuckets,
    Series, ZERO_THRESHOLD,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Version 0.0.4, which everything reads.
    Text,
    /// Adds exemplars.
    OpenMetrics,
    /// Adds exemplars and native histograms.
    Protobuf,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; \
                 encoding=delimited"
            }
        }
    }
}

/// Copies every series, then encodes the copy.
pub fn scrape(metrics: &Metrics, format: Format, now: Instant) -> Result<Vec<u8>, fmt::Error> {
    let snapshot = Arc::new(Snapshot {
        // First, so that a request that is counted has all its figures in the same scrape.
        counters: read(CounterId::VARIANTS, |id| {
            (id.definition(), metrics.counter(id))
        }),
        histograms: read(HistogramId::VARIANTS, |id| {
            (id.definition(), metrics.histogram(id))
        }),
        gauges: read(GaugeId::VARIANTS, |id| {
            (id.definition(), metrics.gauge(id, now))
        }),
    });
    let mut registry = Registry::default();
    registry.register_collector(Box::new(snapshot.clone()));

    // prometheus-client takes exemplars only from its own classic histograms, so they are added to
    // what it has encoded.
    let mut body = String::new();
    match format {
        Format::Text => prometheus_text::encode(&mut body, &registry)?,
        Format::OpenMetrics => {
            text::encode(&mut body, &registry)?;
            body = add_text_exemplars(&body, snapshot.distributions())?;
        }
        Format::Protobuf => {
            let mut families = prometheus_protobuf::encode(&registry)?;
            add_protobuf_exemplars(&mut families, snapshot.distributions());
            let messages = families.iter().map(Message::encode_length_delimited_to_vec);
            return Ok(messages.collect::<Vec<_>>().concat());
        }
    }
    Ok(body.into_bytes())
}

type Family<V> = (&'static Definition, Vec<Series<V>>);

/// Leaves out metrics that have no series.
fn read<Id: Copy, V>(ids: &[Id], family: impl Fn(Id) -> Family<V>) -> Vec<Family<V>> {
    let families = ids.iter().copied().map(family);
    families.filter(|(_, series)| !series.is_empty()).collect()
}

#[derive(Debug)]
struct Snapshot {
    histograms: Vec<Family<Distribution>>,
    counters: Vec<Family<f64>>,
    gauges: Vec<Family<f64>>,
}

impl Snapshot {
    /// In the order in which they are encoded.
    fn distributions(&self) -> impl Iterator<Item = &Distribution> {
        let series = self.histograms.iter().flat_map(|(_, series)| series);
        series.map(|series| &series.value)
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        encode_all(encoder, MetricType::Histogram, &self.histograms, histogram)?;
        encode_all(encoder, MetricType::Counter, &self.counters, counter)?;
        encode_all(encoder, MetricType::Gauge, &self.gauges, gauge)
    }
}

fn counter(encoder: &mut MetricEncoder, value: &f64) -> fmt::Result {
    match whole(*value) {
        Some(whole) => encoder.encode_counter::<NoLabelSet, _, f64>(&whole, None),
        None => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
    }
}

fn gauge(encoder: &mut MetricEncoder, value: &f64) -> fmt::Result {
    match whole(*value) {
        Some(whole) => encoder.encode_gauge(&whole),
        None => encoder.encode_gauge(value),
    }
}

/// Counts are written `3` rather than `3.0`, which is what people and shell scripts expect.
fn whole(value: f64) -> Option<u64> {
    Some(value as u64).filter(|&whole| whole as f64 == value)
}

fn encode_all<V>(
    encoder: &mut DescriptorEncoder,
    kind: MetricType,
    families: &[Family<V>],
    encode: impl Fn(&mut MetricEncoder, &V) -> fmt::Result,
) -> fmt::Result {
    for (definition, all) in families {
        // The encoder puts the suffix back.
        let name = definition.name.trim_end_matches("_total");
        let mut family = encoder.encode_descriptor(name, definition.help, None, kind)?;
        for series in all {
            encode(&mut family.encode_family(&series.labels)?, &series.value)?;
        }
    }
    Ok(())
}

fn histogram(encoder: &mut MetricEncoder, distribution: &Distribution) -> fmt::Result {
    let classic: Vec<_> = distribution.classic().collect();
    let (spans, deltas) = spans_and_deltas(&distribution.native);
    let native = NativeHistogram {
        schema: distribution.native.schema,
        zero_threshold: ZERO_THRESHOLD,
        zero_count: distribution.native.zero_count,
        negative: NativeHistogramBuckets {
            spans: &[],
            deltas: &[],
        },
        positive: NativeHistogramBuckets {
            spans: &spans,
            deltas: &deltas,
        },
        created: None,
    };
    let (sum, count) = (distribution.sum, distribution.count);
    encoder.encode_histogram_with_native::<NoLabelSet>(sum, count, &classic, None, native)
}

/// Runs of neighbouring buckets, each as its distance from the last run and its length, and each
/// bucket's count less the one before.
fn spans_and_deltas(buckets: &NativeBuckets) -> (Vec<(i32, u32)>, Vec<i64>) {
    let (mut spans, mut deltas) = (Vec::<(i32, u32)>::new(), Vec::new());
    let (mut next_index, mut last_count) = (0, 0);
    for (index, count) in buckets.filled() {
        match spans.last_mut() {
            Some((_, length)) if index == next_index => *length += 1,
            _ => spans.push((index - next_index, 1)),
        }
        deltas.push(count as i64 - last_count);
        (next_index, last_count) = (index + 1, count as i64);
    }
    (spans, deltas)
}

fn exemplar_labels(exemplar: &Exemplar) -> [(&'static str, String); 2] {
    [
        ("trace_id", format!("{:032x}", exemplar.trace_id)),
        ("span_id", format!("{:016x}", exemplar.span_id)),
    ]
}

fn add_text_exemplars<'a>(
    body: &str,
    distributions: impl Iterator<Item = &'a Distribution>,
) -> Result<String, fmt::Error> {
    let mut exemplars = distributions.flat_map(Distribution::exemplars);
    let mut output = String::with_capacity(body.len());
    for line in body.split_terminator('\n') {
        output.push_str(line);
        let name = line.split(['{', ' ']).next().unwrap_or_default();
        if name.ends_with("_bucket")
            && let Some(exemplar) = exemplars.next().flatten()
        {
            let labels = exemplar_labels(&exemplar).map(|(key, id)| format!("{key}=\"{id}\""));
            let time = exemplar.time.duration_since(SystemTime::UNIX_EPOCH);
            let (value, time) = (exemplar.value, time.unwrap_or_default().as_secs_f64());
            write!(output, " # {{{}}} {value} {time:.3}", labels.join(","))?;
        }
        output.push('\n');
    }
    Ok(output)
}

fn add_protobuf_exemplars<'a>(
    families: &mut [proto::MetricFamily],
    distributions: impl Iterator<Item = &'a Distribution>,
) {
    let series = families.iter_mut().flat_map(|family| &mut family.metric);
    let histograms = series.filter_map(|series| series.histogram.as_mut());
    for (histogram, distribution) in histograms.zip(distributions) {
        for (bucket, exemplar) in histogram.bucket.iter_mut().zip(distribution.exemplars()) {
            bucket.exemplar = exemplar.map(|exemplar| proto::Exemplar {
                label: exemplar_labels(&exemplar).iter().map(Into::into).collect(),
                value: exemplar.value,
                timestamp: Some(exemplar.time.into()),
            });
            histogram.exemplars.extend(bucket.exemplar.clone());
        }
    }
}
