//! What a step of pure decoding takes, by its batch and its context.

use std::collections::BTreeMap;

use super::least_squares::{Fit, Sums};
use crate::engine::finding::Unjudged;
use crate::engine::steps::Load;

/// The inputs are 1, the batch's sequences, and the sum of their contexts.
pub(super) type DecodeSums = BTreeMap<Band, Sums<3>>;

/// The upper bounds of a band of batch size and of a band of mean context.
pub(super) type Band = [u32; 2];

/// Estimated contexts can be a tenth out, so they may decide only this much of a step.
const MOST_GUESSED: f64 = 0.15;
const MOST_UNPLACED: f64 = 0.25;

/// Batch bands end where engines pad their CUDA graphs, since the time jumps there.
fn band(load: &Load) -> Band {
    let sequences = load.sequences.clamp(1, 1 << 20) as u32;
    let width = match sequences {
        ..=8 => 1,
        9..=24 => 4,
        25..=512 => 8,
        _ => 64,
    };
    let context = (load.context / i64::from(sequences)).clamp(256, 1 << 30) as u32;
    [
        sequences.next_multiple_of(width),
        context.next_power_of_two(),
    ]
}

fn inputs(load: &Load) -> [f64; 3] {
    [
        1.0,
        load.sequences.max(1) as f64,
        load.context.max(0) as f64,
    ]
}

pub(super) fn learn(sums: &mut DecodeSums, load: &Load, seconds: f64) {
    sums.entry(band(load))
        .or_default()
        .add(&inputs(load), seconds, 1.0);
}

#[derive(Default)]
pub(in crate::engine) struct DecodeModel {
    pooled: Option<Fit<3>>,
    cells: BTreeMap<Band, CellFit>,
}

struct CellFit {
    fit: Fit<3>,
    mean_context: f64,
    /// How far from that mean the fit is believed.
    reach: f64,
}

impl DecodeModel {
    /// A cell counts once it has seen `least_seconds` of decoding.
    pub(super) fn fit(sums: &DecodeSums, least_seconds: f64) -> Self {
        let mut all = Sums::default();
        sums.values().for_each(|cell| all.merge(cell));
        // A slope keeps its prior unless its input has varied by more than this share of its mean.
        let ridge = |sums: &Sums<3>, share: f64| {
            let [steps, sequences, context] = sums.xx[0];
            [0.0, sequences, context].map(|total| (share * total).powi(2) / steps)
        };
        let Some(pooled) = all.fit(&[0.0; 3], &ridge(&all, 0.01)) else {
            return Self::default();
        };
        let slopes = pooled.weights.map(|slope| slope.max(0.0));
        let fit_cell = |cell: &Sums<3>| {
            let mean_context = cell.xx[0][2] / cell.xx[0][0];
            let variance = (cell.xx[2][2] / cell.xx[0][0] - mean_context.powi(2)).max(0.0);
            Some(CellFit {
                fit: cell.fit(&slopes, &ridge(cell, 0.02))?,
                mean_context,
                reach: 3.0 * variance.sqrt() + 0.05 * mean_context,
            })
        };
        let known = sums.iter().filter(|(_, cell)| cell.xy[0] >= least_seconds);
        let cells = known
            .filter_map(|(band, cell)| Some((*band, fit_cell(cell)?)))
            .collect();
        Self {
            pooled: Some(pooled),
            cells,
        }
    }

    /// The step's time, if the profile has seen others like it.
    pub fn expect(&self, load: &Load) -> Result<f64, Unjudged> {
        let x = inputs(load);
        let cell = self.cells.get(&band(load));
        let cell = cell.filter(|cell| (x[2] - cell.mean_context).abs() <= cell.reach);
        let cell = cell.ok_or(Unjudged::NewWorkload)?;
        let seconds = cell.fit.predict(&x);
        if cell.fit.weights[2].abs() * load.guessed as f64 > MOST_GUESSED * seconds {
            return Err(Unjudged::NoTokenCounts);
        }
        if load.unplaced as f64 > MOST_UNPLACED * x[1] {
            return Err(Unjudged::SharedSteps);
        }
        Ok(seconds)
    }

    /// What a sequence and a token of context add to a step, over all loads.
    pub(super) fn slopes(&self) -> Option<[f64; 2]> {
        let [_, sequence, context] = self.pooled.as_ref()?.weights;
        Some([sequence.max(0.0), context.max(0.0)])
    }

    /// The best guess at any load; zero with nothing to go by.
    pub fn estimate(&self, load: &Load) -> f64 {
        let fit = self.cells.get(&band(load)).map(|cell| &cell.fit);
        let fit = fit.or(self.pooled.as_ref()).filter(|_| load.sequences > 0);
        fit.map_or(0.0, |fit| fit.predict(&inputs(load)).max(0.0))
    }
}
