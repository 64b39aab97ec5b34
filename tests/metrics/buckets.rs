//! What the default buckets resolve, and what they cost.

use strum::VariantArray;
use toktach::export::prometheus::Format;
use toktach::metrics::{Buckets, Distribution, HistogramId, check_buckets};
use toktach::observe::{Api, EngineTimings, Outcome, Request};

use crate::rig::{Rig, chat, ms};

/// What `histogram_quantile(0.5, …)` makes of the classic buckets.
fn median(distribution: &Distribution) -> f64 {
    let (mut rank, mut lower) = (distribution.count as f64 / 2.0, 0.0);
    for (upper, count) in distribution.classic() {
        if rank <= count as f64 {
            return lower + (upper - lower) * rank / count as f64;
        }
        (rank, lower) = (rank - count as f64, upper);
    }
    unreachable!("the last bucket is unbounded")
}

/// A steady speed as read from the speed histogram, and from the gaps.
fn read_back(speed: f64) -> [f64; 2] {
    let rig = Rig::default();
    rig.serve("m", speed);
    let median = |id| median(&rig.histogram(id, &[]));
    let gap = median(HistogramId::InterTokenLatency);
    [median(HistogramId::OutputSpeed), gap.recip()]
}

#[test]
fn a_shift_of_15_percent_shows_anywhere_from_1_to_3000_tokens_per_second() {
    for step in 0..=400 {
        let speed = 3000_f64.powf(f64::from(step) / 400.0);
        let [slower, steady, faster] = [0.85, 1.0, 1.15].map(|shift| read_back(speed * shift));
        for i in 0..2 {
            assert!(
                slower[i] < steady[i] * 0.9,
                "{speed}: {slower:?} {steady:?}"
            );
            assert!(
                faster[i] > steady[i] * 1.1,
                "{speed}: {faster:?} {steady:?}"
            );
            assert!(
                (steady[i] / speed - 1.0).abs() < 0.072,
                "{speed}: {steady:?}"
            );
        }
    }
}

#[test]
fn the_aggregate_is_as_fine_over_that_range() {
    let rig = Rig::default();
    let speed = rig.metrics.bounds(HistogramId::OutputSpeed);
    let aggregate = rig.metrics.bounds(HistogramId::AggregateSpeed);
    assert!(aggregate.starts_with(speed));
}

#[test]
fn rates_that_the_advised_buckets_confuse_read_back_closely() {
    assert_eq!(read_back(42.0)[0], 42.5);
    assert_eq!(read_back(91.0)[0], 95.0);
}

#[test]
fn default_bounds_are_valid_and_print_short() {
    let bounds = |id: &HistogramId| (id.definition().short_name().into(), id.grid().bounds());
    let defaults: Buckets = HistogramId::VARIANTS.iter().map(bounds).collect();
    assert_eq!(check_buckets(&defaults), Ok(()));
    assert!(
        defaults
            .values()
            .flatten()
            .all(|bound| bound.to_string().len() <= 8)
    );
}

#[test]
fn configured_bounds_replace_the_defaults() {
    let buckets = Buckets::from([("output_tokens_per_second".into(), vec![10.0, 50.0])]);
    let rig = Rig::with(|settings| settings.buckets = buckets);
    rig.serve("m", 40.0);
    let classic: Vec<_> = rig
        .histogram(HistogramId::OutputSpeed, &[])
        .classic()
        .collect();
    assert_eq!(classic, [(10.0, 0), (50.0, 1), (f64::INFINITY, 0)]);
}

#[test]
fn bad_bounds_are_refused_with_the_name() {
    let check = |name: &str, bounds: &[f64]| {
        let buckets = Buckets::from([(name.into(), bounds.into())]);
        check_buckets(&buckets).unwrap_err()
    };
    assert!(check("toktach_engine_load_seconds", &[1.0]).ends_with("`engine_load_seconds`"));
    for bounds in [
        &[][..],
        &[2.0, 1.0],
        &[1.0, 1.0],
        &[0.0],
        &[f64::NAN],
        &[f64::INFINITY],
    ] {
        assert!(check("engine_load_seconds", bounds).starts_with("`engine_load_seconds` needs"));
    }
}

fn series_of(rig: &Rig, model: &str) -> usize {
    let (text, label) = (rig.text(Format::Text), format!("model=\"{model}\""));
    let lines = text.lines().filter(|line| line.contains(&label));
    lines
        .filter(|line| !line.starts_with("toktach_decode_"))
        .count()
}

#[test]
fn a_model_costs_about_600_series() {
    let rig = Rig::default();
    rig.serve("plain", 50.0);

    let mut exchange = rig.accepted("full");
    exchange.tokens(20, ms(20));
    exchange.end_with(Outcome::Ok, |figures| {
        figures.prompt_speed = Some(1000.0);
        figures.estimate_ratio = Some(1.0);
        figures.engine = EngineTimings {
            output_speed: Some(50.0),
            prompt_speed: Some(1000.0),
            load: Some(ms(1)),
        };
    });

    let mut embedding = rig.open(Request {
        api: Api::Embeddings,
        streamed: false,
        ..chat("embedder")
    });
    embedding.accept();
    embedding.end(Outcome::Ok);
    rig.refuse("refused");

    let counts = ["plain", "full", "embedder", "refused"].map(|model| series_of(&rig, model));
    assert!(counts[0] <= 560 && counts[1] <= 630, "{counts:?}");
    assert!(counts[2] <= 100 && counts[3] <= 50, "{counts:?}");
}
