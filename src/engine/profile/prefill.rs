//! What a run of steps that read prompts takes.

use std::collections::BTreeMap;

use super::least_squares::{Fit, Sums};
use crate::engine::finding::Unjudged;
use crate::engine::steps::{Load, PromptCount};

pub(super) const INPUTS: usize = 9;

/// The places of the sequences and of their context.
const DECODING_INPUTS: [usize; 2] = [1, 2];
/// A prior that counts this many times as much as all runs together is not moved by them.
const HELD: f64 = 100.0;

pub(super) type PrefillSums = BTreeMap<Band, Sums<INPUTS>>;

/// Bands of the tokens that are read, of their mean position, and of batch size.
pub(super) type Band = [u32; 3];

/// Below this, a prompt's time is lost in that of the steps around it.
const LEAST_TOKENS: f64 = 256.0;
/// A cell has a level of its own. For its slopes, the pooled fit counts for as much as this many runs.
const PRIOR_RUNS: f64 = 3.0;
const TILE: f64 = 256.0;
const MOST_TILES: f64 = 17.0;
const LEAST_RUNS: f64 = 5.0;
/// The cells lean on the pooled fit. From fewer runs than this it can be off by a tenth, which
/// would read as a slowdown and so stop the learning that mends it.
const LEAST_POOLED_RUNS: f64 = 80.0;
const MOST_LEVERAGE: f64 = 0.2;

/// The work in a run of mixed steps.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Work {
    steps: f64,
    decoding_steps: f64,
    sequences: f64,
    context: f64,
    uncached: f64,
    /// Each uncached token's position, summed: attention's work.
    positions: f64,
    prompts: f64,
    idle_starts: f64,
    /// Where a run is cut, the one before has read the start of a prompt of the one after.
    cut_short: f64,
    resumed: f64,
}

impl Work {
    pub fn add_step(&mut self, load: &Load, from_idle: bool) {
        self.steps += 1.0;
        self.decoding_steps += f64::from(load.sequences > 0);
        self.sequences += load.sequences.max(0) as f64;
        self.context += load.context.max(0) as f64;
        self.idle_starts += f64::from(from_idle);
    }

    pub fn add_prompt(&mut self, PromptCount { uncached, cached }: PromptCount) {
        self.uncached += uncached;
        self.positions += uncached * (cached + uncached / 2.0);
        self.prompts += 1.0;
    }

    pub fn cut_short(&mut self) {
        self.cut_short = 1.0;
    }

    pub fn resume(&mut self) {
        self.resumed = 1.0;
    }

    pub fn can_be_timed(&self) -> bool {
        self.uncached >= LEAST_TOKENS * self.prompts.max(1.0)
    }

    fn inputs(&self) -> [f64; INPUTS] {
        [
            self.decoding_steps,
            self.sequences,
            self.context,
            self.uncached,
            self.positions,
            self.prompts,
            self.idle_starts,
            self.cut_short,
            self.resumed,
        ]
    }

    /// Longer runs vary more. As a sum of inputs, this also leaves the fit's total unbiased.
    fn weight(&self) -> f64 {
        1.0 / (self.uncached + 1000.0 * self.prompts)
    }

    fn band(&self) -> Band {
        let power_of_two = |value: f64| (value.min(1e9) as u32).next_power_of_two();
        let power_of_four = |value: f64| 1 << power_of_two(value).ilog2().next_multiple_of(2);
        let batch = (self.sequences / self.decoding_steps.max(1.0)).max(4.0);
        // A matrix product's time jumps with each tile of tokens, which shows in a run of a step or two.
        let tiles = ((self.uncached + batch) / TILE).ceil();
        let tokens = if tiles <= MOST_TILES {
            tiles as u32
        } else {
            power_of_two(self.uncached / self.steps).max(32)
        };
        let batch = if batch > 64.0 {
            power_of_two(batch)
        } else {
            power_of_four(batch)
        };
        [tokens, power_of_four(self.positions / self.uncached), batch]
    }
}

pub(super) fn learn(sums: &mut PrefillSums, work: &Work, seconds: f64) {
    sums.entry(work.band())
        .or_default()
        .add(&work.inputs(), seconds, work.weight());
}

#[derive(Default)]
pub(in crate::engine) struct PrefillModel {
    cells: BTreeMap<Band, Fit<INPUTS>>,
}

impl PrefillModel {
    /// `decoding` is what a sequence and a token of context add to a step. Runs say that badly:
    /// with the memory full, a larger batch comes only with other prompts.
    pub(super) fn fit(sums: &PrefillSums, decoding: Option<[f64; 2]>) -> Self {
        let mut all = Sums::default();
        sums.values().for_each(|cell| all.merge(cell));
        let fit = |sums: &Sums<INPUTS>, mut prior: [f64; INPUTS], runs: f64| {
            let mut ridge = std::array::from_fn(|i| runs * sums.xx[i][i] / sums.samples);
            for (i, slope) in DECODING_INPUTS
                .into_iter()
                .zip(decoding.into_iter().flatten())
            {
                (prior[i], ridge[i]) = (slope, HELD * sums.xx[i][i]);
            }
            sums.fit(&prior, &ridge)
        };
        let pooled = fit(&all, [0.0; INPUTS], 0.01);
        let Some(pooled) = pooled.filter(|_| all.samples >= LEAST_POOLED_RUNS) else {
            return Self::default();
        };
        let fit_cell = |cell: &Sums<INPUTS>| fit(cell, cell.scaled(&pooled.weights), PRIOR_RUNS);
        let known = sums.iter().filter(|(_, cell)| cell.samples >= LEAST_RUNS);
        let cells = known
            .filter_map(|(band, cell)| Some((*band, fit_cell(cell)?)))
            .collect();
        Self { cells }
    }

    /// The whole run's time, its decoding included, if the profile has seen others like it.
    pub fn expect(&self, work: &Work) -> Result<f64, Unjudged> {
        let (x, fit) = (work.inputs(), self.cells.get(&work.band()));
        let fit = fit.filter(|fit| fit.leverage(&x, work.weight()) < MOST_LEVERAGE);
        fit.map(|fit| fit.predict(&x)).ok_or(Unjudged::NewWorkload)
    }
}
