//! The requests of a trace, played at any rate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::exchange::{Ask, Text};
use super::normal;

pub struct Trace {
    pub name: String,
    /// The wait before each request, where the mean is 1, and its input, output and cached tokens.
    rows: Vec<(f64, u32, u32, u32)>,
}

impl Trace {
    /// A made-up one, if no file is named.
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        if paths.is_empty() {
            return Ok(vec![Self::made_up(3000.0, 150.0)]);
        }
        paths.iter().map(|path| Self::read(path)).collect()
    }

    /// A CSV file with the columns `seconds,input_tokens,output_tokens,cached_tokens`.
    fn read(path: &Path) -> Result<Self> {
        let read = || {
            csv::Reader::from_path(path)?
                .deserialize()
                .collect::<csv::Result<Vec<_>>>()
        };
        let rows: Vec<(f64, u32, u32, Option<u32>)> =
            read().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(rows.len() > 100, "{} has too few requests", path.display());
        let mean_wait = (rows[rows.len() - 1].0 - rows[0].0) / rows.len() as f64;
        let row = |[(before, ..), (seconds, input, output, cached)]: &[(f64, u32, u32, Option<u32>);
                        2]| {
            (
                (seconds - before) / mean_wait,
                *input,
                *output,
                cached.unwrap_or(0),
            )
        };
        let name = path.file_stem().unwrap_or_default().display().to_string();
        Ok(Self {
            name,
            rows: rows.array_windows().map(row).collect(),
        })
    }

    /// Independent arrivals, with long-tailed lengths around these medians. Half share a prefix.
    pub fn made_up(input: f64, output: f64) -> Self {
        let mut rng = Rng::with_seed(0);
        let row = |_| {
            let mut length =
                |median: f64| (median * (0.7 * normal(&mut rng).clamp(-3.0, 3.0)).exp()) as u32;
            let (input, output) = (length(input), length(output));
            (
                -(1.0 - rng.f64()).ln(),
                input,
                output,
                if rng.bool() { input / 2 } else { 0 },
            )
        };
        Self {
            name: format!("{input} in, {output} out"),
            rows: (0..20_000).map(row).collect(),
        }
    }

    /// From a place that the seed picks, and round and round.
    pub fn arrivals(&self, seed: u64) -> Arrivals<'_> {
        let mut rng = Rng::with_seed(seed);
        Arrivals {
            trace: self,
            next: rng.usize(..self.rows.len()),
            waited: 0.0,
            rng,
        }
    }

    /// The same requests in a random order, with those that arrive at one instant kept together.
    /// A trace's own rate, lengths and cache hits drift by as much as the changes that are staged.
    pub fn without_drift(&self) -> Self {
        let mut bunches: Vec<_> = self.rows.chunk_by(|_, next| next.0 == 0.0).collect();
        Rng::with_seed(0).shuffle(&mut bunches);
        Self {
            name: self.name.clone(),
            rows: bunches.concat(),
        }
    }
}

/// How clients differ from the trace. The lengths are factors, and the rest are shares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mix {
    pub input: f64,
    pub output: f64,
    pub cache_hits: f64,
    pub bytes_per_token: f64,
    pub streamed: f64,
    pub usage: f64,
    pub cached_count: bool,
    pub tool_calls: f64,
    pub bypassing: f64,
}

impl Default for Mix {
    fn default() -> Self {
        Self {
            input: 1.0,
            output: 1.0,
            cache_hits: 1.0,
            bytes_per_token: 4.0,
            streamed: 1.0,
            usage: 1.0,
            cached_count: true,
            tool_calls: 0.0,
            bypassing: 0.0,
        }
    }
}

pub struct Arrivals<'a> {
    trace: &'a Trace,
    next: usize,
    /// How much of the next request's wait has passed.
    waited: f64,
    rng: Rng,
}

impl Arrivals<'_> {
    /// The next request and the seconds until it, if it comes that soon.
    pub fn within(&mut self, seconds: f64, rate: f64, mix: &Mix) -> Option<(f64, Ask)> {
        if self.trace.rows[self.next].0 - self.waited < seconds * rate {
            return Some(self.next(rate, mix));
        }
        self.waited += seconds * rate;
        None
    }

    pub fn next(&mut self, rate: f64, mix: &Mix) -> (f64, Ask) {
        let (wait, input, output, cached) = self.trace.rows[self.next];
        self.next = (self.next + 1) % self.trace.rows.len();
        let scaled = |tokens: u32, factor: f64| (f64::from(tokens) * factor) as u32;
        let input = scaled(input, mix.input).clamp(1, 128_000);
        let rng = &mut self.rng;
        let ask = Ask {
            cached: if rng.f64() < mix.cache_hits {
                scaled(cached, mix.input).min(input - 1)
            } else {
                0
            },
            bytes_per_token: mix.bytes_per_token * (0.8 + 0.4 * rng.f64()),
            streamed: rng.f64() < mix.streamed,
            usage: rng.f64() < mix.usage,
            cached_count: mix.cached_count,
            text: if rng.f64() < mix.tool_calls {
                Text::ToolCalls
            } else {
                Text::Plain
            },
            bypasses: rng.f64() < mix.bypassing,
            ..Ask::new(input, scaled(output, mix.output).max(1))
        };
        ((wait - std::mem::take(&mut self.waited)) / rate, ask)
    }
}
