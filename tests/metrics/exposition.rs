//! The three formats of a scrape.

use std::time::SystemTime;

use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model as proto;
use prost::Message;
use toktach::export::prometheus::{Format, scrape};
use toktach::metrics::{CounterId, Deployment, TraceLink};
use toktach::observe::{EngineTimings, Outcome};

use crate::generated::assert_file_is;
use crate::rig::{Rig, chat, ms, seconds};

/// Every name, label and bound in it is a promise to users' rules and dashboards.
#[test]
fn the_golden_scrape_is_unchanged() {
    let deployment = Deployment {
        engine: Some("vllm".into()),
        hardware: Some("H100".into()),
        precision: None,
        gpus: Some(2),
    };
    let rig = Rig::with(|settings| settings.deployment = deployment);
    let metrics = &rig.metrics;
    metrics.config_loaded(SystemTime::UNIX_EPOCH + seconds(1_700_000_000));
    metrics.process_counter(CounterId::RefusedRequests, &["overloaded"]);
    metrics.process_counter(CounterId::ExportFailures, &["metrics"]);
    metrics
        .process_counter(CounterId::DroppedLogLines, &[])
        .add(3);

    let mut exchange = rig.accepted("m");
    exchange.tokens(1, ms(375));
    exchange.tokens(40, ms(125) / 8);
    metrics.tick(rig.now());
    exchange.end_with(Outcome::Ok, |figures| {
        figures.cached_input_tokens = Some(25);
        figures.reasoning_tokens = Some(10);
        figures.prompt_speed = Some(200.0);
        figures.estimate_ratio = Some(1.0);
        figures.engine = EngineTimings {
            output_speed: Some(65.0),
            prompt_speed: Some(900.0),
            load: Some(ms(250)),
        };
    });
    let (abandoned, _stalled) = (rig.open(chat("m")), rig.open(chat("m")));
    rig.wait(seconds(90));
    abandoned.end(Outcome::ClientAbort);

    let version = concat!("version=\"", env!("CARGO_PKG_VERSION"), "\"");
    let text = rig.text(Format::Text).replace(version, "version=\"…\"");
    let own = text.split_inclusive('\n');
    let own = own.filter(|line| line.contains("toktach_"));
    assert_file_is("tests/metrics/golden.prom", |_| own.collect());
}

#[cfg(target_os = "linux")]
#[test]
fn the_process_reports_on_itself() {
    use toktach::metrics::GaugeId::*;

    let rig = Rig::default();
    let gauge = |id| rig.gauge(id, &[]);
    assert!(1e6 < gauge(ProcessResidentMemory));
    assert!(gauge(ProcessResidentMemory) < gauge(ProcessVirtualMemory));
    assert!((1.0..gauge(ProcessMaxFds)).contains(&gauge(ProcessOpenFds)));
    assert!((1.0..1000.0).contains(&gauge(ProcessThreads)));
    assert!(rig.counter(CounterId::ProcessCpu, &[]) > 0.0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!((now - gauge(ProcessStartTime)).abs() < 86_400.0);
}

fn protobuf_histogram(rig: &Rig, name: &str) -> proto::Histogram {
    let body = scrape(&rig.metrics, Format::Protobuf, rig.now()).unwrap();
    let mut rest = body.as_slice();
    loop {
        let mut family = proto::MetricFamily::decode_length_delimited(&mut rest).unwrap();
        if family.name == name {
            return family.metric.pop().unwrap().histogram.unwrap();
        }
    }
}

#[test]
fn protobuf_holds_native_buckets_beside_the_classic_ones() {
    let rig = Rig::default();
    // With 16 buckets an octave, 32 ends bucket 80 and 64 ends bucket 96.
    for speed in [64.0, 31.5, 31.9, 33.0] {
        rig.serve("m", speed);
    }
    let histogram = protobuf_histogram(&rig, "toktach_output_tokens_per_second");
    let spans = histogram.positive_span.iter().map(|s| (s.offset, s.length));
    assert_eq!(histogram.schema, 4);
    assert_eq!(spans.collect::<Vec<_>>(), [(80, 2), (14, 1)]);
    assert_eq!(histogram.positive_delta, [2, -1, 0]);
    assert_eq!(histogram.bucket.last().unwrap().cumulative_count, 4);
}

#[test]
fn exemplars_lead_from_a_bucket_to_its_trace() {
    let rig = Rig::default();
    rig.serve("a_bucket", 10.0);
    let mut exchange = rig.accepted("m");
    exchange.recording.link_trace(TraceLink {
        trace_id: 0xabc,
        span_id: 0xde,
        clocks: (rig.now(), SystemTime::UNIX_EPOCH + seconds(1000)),
    });
    exchange.tokens(21, ms(125));
    exchange.end(Outcome::Ok);

    let text = rig.text(Format::OpenMetrics);
    let expected = format!(
        "toktach_output_tokens_per_second_bucket{{le=\"8.0\",model=\"m\"}} 1 \
         # {{trace_id=\"{:032x}\",span_id=\"{:016x}\"}} 8 1002.625",
        0xabc, 0xde
    );
    assert!(text.lines().any(|line| line == expected), "{text}");
    assert!(text.ends_with("\n# EOF\n"));
    assert!(!rig.text(Format::Text).contains("trace_id"));

    let histogram = protobuf_histogram(&rig, "toktach_output_tokens_per_second");
    let bucket = histogram
        .bucket
        .iter()
        .find(|bucket| bucket.exemplar.is_some());
    assert_eq!(bucket.unwrap().upper_bound, 8.0);
    assert_eq!(histogram.exemplars.len(), 1);
}
