//! Storage: the counters and histograms of one model, or of the process.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use strum::{EnumCount, VariantArray};

use crate::metrics::{Buckets, CounterId, Definition, Distribution, Exemplar, HistogramId, Unit};
use crate::observe::RequestFigures;

/// A series' labels, in the order of its definition.
pub type Labels = Vec<(&'static str, String)>;

/// One series, as it stood when it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Series<V> {
    pub labels: Labels,
    pub value: V,
}

impl<V> Series<V> {
    pub(crate) fn new<'a>(
        definition: &Definition,
        label_values: impl IntoIterator<Item = &'a str>,
        value: V,
    ) -> Self {
        let values = label_values.into_iter().map(str::to_owned);
        Self {
            labels: definition.labels.iter().copied().zip(values).collect(),
            value,
        }
    }

    /// Empty for a label that it lacks, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        let found = self.labels.iter().find(|(key, _)| *key == name);
        found.map_or("", |(_, value)| value)
    }
}

/// Takes the samples of one histogram series.
pub type MirroredSeries = Box<dyn Fn(f64) + Send + Sync>;

/// A second sink, for an exporter that must see each sample rather than read totals.
pub trait Mirror: Send + Sync {
    /// Called once per series, at its first sample.
    fn series(&self, id: HistogramId, labels: Labels) -> MirroredSeries;

    fn settled(&self, model: &str, figures: &RequestFigures);
}

#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Counters of seconds hold microseconds: nanoseconds of 5,000 streams would wrap in six weeks.
    pub(crate) fn add_seconds(&self, seconds: f64) {
        self.add((seconds * 1e6 + 0.5) as u64);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// More than the default number of threads for traffic and the tokenizer together.
const SHARDS: usize = 8;

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS;
}

pub(crate) struct Histogram {
    id: HistogramId,
    labels: Labels,
    /// One for each thread that has recorded here, so that no chunk waits for another thread.
    shards: [OnceLock<Box<Mutex<Distribution>>>; SHARDS],
    layout: Arc<Layout>,
    mirrored: OnceLock<MirroredSeries>,
}

impl Histogram {
    pub fn observe(&self, value: f64, exemplar: Option<Exemplar>) {
        // One NaN would spoil the sum for good.
        if !value.is_finite() || value < 0.0 {
            return;
        }
        let shard = SHARD.with(|&own| &self.shards[own]);
        let shard = shard.get_or_init(|| Box::new(Mutex::new(self.empty())));
        shard.lock().add(value, exemplar);
        if let Some(mirror) = self.layout.mirror.get() {
            let bind = || mirror.series(self.id, self.labels.clone());
            self.mirrored.get_or_init(bind)(value);
        }
    }

    fn read(&self) -> Distribution {
        let mut all = self.empty();
        for shard in self.shards.iter().filter_map(OnceLock::get) {
            all.merge(&shard.lock());
        }
        all
    }

    fn empty(&self) -> Distribution {
        let bounds = self.layout.bounds(self.id).clone();
        Distribution::new(bounds, self.id.grid().native_schema())
    }
}

/// What all tables have in common.
pub(crate) struct Layout {
    bounds: Vec<Arc<[f64]>>,
    pub mirror: OnceLock<Box<dyn Mirror>>,
}

impl Layout {
    pub fn new(buckets: &Buckets) -> Self {
        let bounds = |id: &HistogramId| match buckets.get(id.definition().short_name()) {
            Some(configured) => configured.as_slice().into(),
            None => id.grid().bounds().into(),
        };
        Self {
            bounds: HistogramId::VARIANTS.iter().map(bounds).collect(),
            mirror: OnceLock::new(),
        }
    }

    pub fn bounds(&self, id: HistogramId) -> &Arc<[f64]> {
        &self.bounds[id as usize]
    }
}

/// The values of the labels after `model`. Being static, they are bounded.
type Key = Box<[&'static str]>;

/// The series of one metric. Lists are short, and the per-chunk path keeps its handles.
struct Family<T>(RwLock<Vec<(Key, T)>>);

impl<T: Clone> Family<T> {
    fn new() -> Self {
        Self(RwLock::default())
    }

    fn get_or_create(&self, key: &[&'static str], create: impl FnOnce() -> T) -> T {
        let find = |all: &[(Key, T)]| {
            let found = all.iter().find(|(known, _)| **known == *key);
            found.map(|(_, series)| series.clone())
        };
        if let Some(series) = find(&self.0.read()) {
            return series;
        }
        let mut all = self.0.write();
        find(&all).unwrap_or_else(|| {
            let series = create();
            all.push((key.into(), series.clone()));
            series
        })
    }

    fn all(&self) -> Vec<(Key, T)> {
        self.0.read().clone()
    }
}

/// Asking a table for a series creates it, at zero.
pub(crate) struct Table {
    model: Option<Arc<str>>,
    layout: Arc<Layout>,
    counters: [Family<Counter>; CounterId::COUNT],
    histograms: [Family<Arc<Histogram>>; HistogramId::COUNT],
}

impl Table {
    pub fn new(model: Option<Arc<str>>, layout: Arc<Layout>) -> Self {
        Self {
            model,
            layout,
            counters: std::array::from_fn(|_| Family::new()),
            histograms: std::array::from_fn(|_| Family::new()),
        }
    }

    pub fn counter(&self, id: CounterId, key: &[&'static str]) -> Counter {
        debug_assert_eq!(self.values(key).count(), id.definition().labels.len());
        self.counters[id as usize].get_or_create(key, Counter::default)
    }

    pub fn histogram(&self, id: HistogramId, key: &[&'static str]) -> Arc<Histogram> {
        debug_assert_eq!(self.values(key).count(), id.definition().labels.len());
        self.histograms[id as usize].get_or_create(key, || {
            Arc::new(Histogram {
                id,
                labels: Series::new(id.definition(), self.values(key), ()).labels,
                shards: Default::default(),
                layout: self.layout.clone(),
                mirrored: OnceLock::new(),
            })
        })
    }

    pub fn read_counter(&self, id: CounterId) -> impl Iterator<Item = Series<f64>> {
        let definition = id.definition();
        let per_unit = match definition.unit {
            Unit::Seconds => 1e6,
            _ => 1.0,
        };
        let all = self.counters[id as usize].all().into_iter();
        all.map(move |(key, counter)| {
            let value = counter.get() as f64 / per_unit;
            Series::new(definition, self.values(&key), value)
        })
    }

    pub fn read_histogram(&self, id: HistogramId) -> impl Iterator<Item = Series<Distribution>> {
        let all = self.histograms[id as usize].all().into_iter();
        all.map(|(_, histogram)| Series {
            labels: histogram.labels.clone(),
            value: histogram.read(),
        })
    }

    fn values<'a>(&'a self, key: &'a [&'static str]) -> impl Iterator<Item = &'a str> {
        self.model.as_deref().into_iter().chain(key.iter().copied())
    }
}
