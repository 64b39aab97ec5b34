//! What has been learned, as sums that add, and the fits that are made from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::decode::{self, DecodeModel, DecodeSums};
use super::least_squares::Sums;
use super::prefill::{self, PrefillModel, PrefillSums, Work};
use crate::engine::finding::Phase;
use crate::engine::steps::Load;

/// Clients choose model names and loads, so both are bounded. Real traffic visits a few hundred cells.
pub(super) const MOST_MODELS: usize = 8;
pub(super) const MOST_CELLS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub(super) models: BTreeMap<Arc<str>, ModelSums>,
    /// By [`Spread`], the squares of the distances from 1 that a healthy index kept up.
    pub(super) spread: [Mean; 3],
    /// The share of a healthy engine's time that goes to pauses that no request explains.
    pub(in crate::engine) pauses: Mean,
}

/// An index that has a healthy spread of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Spread {
    Decode,
    Prefill,
    /// The profile fits worse where prompts follow each other with no pause.
    SaturatedPrefill,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ModelSums {
    pub decode: DecodeSums,
    pub prefill: PrefillSums,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) struct Mean {
    pub sum: f64,
    pub weight: f64,
}

impl Mean {
    pub fn add(&mut self, sum: f64, weight: f64) {
        self.sum += sum;
        self.weight += weight;
    }

    pub fn get(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

#[derive(Default)]
pub(in crate::engine) struct Fitted {
    pub decode: DecodeModel,
    pub prefill: PrefillModel,
}

impl Profile {
    pub(in crate::engine) fn learn_decode(&mut self, model: &Arc<str>, load: &Load, seconds: f64) {
        if let Some(sums) = self.sums_of(model) {
            decode::learn(&mut sums.decode, load, seconds);
        }
    }

    pub(in crate::engine) fn learn_prefill(&mut self, model: &Arc<str>, work: &Work, seconds: f64) {
        if let Some(sums) = self.sums_of(model) {
            prefill::learn(&mut sums.prefill, work, seconds);
        }
    }

    /// Moves one phase of `other` into this profile.
    pub(in crate::engine) fn take_from(&mut self, other: &mut Self, phase: Phase) {
        for (model, theirs) in &mut other.models {
            match (self.sums_of(model), phase) {
                (Some(ours), Phase::Decode) => merge(&mut ours.decode, &mut theirs.decode),
                (Some(ours), Phase::Prefill) => merge(&mut ours.prefill, &mut theirs.prefill),
                (None, _) => {}
            }
        }
        let [decode, prefill, saturated] = &mut self.spread;
        let [their_decode, their_prefill, their_saturated] = &mut other.spread;
        let means = match phase {
            Phase::Decode => [
                (decode, their_decode),
                (&mut self.pauses, &mut other.pauses),
            ],
            Phase::Prefill => [(prefill, their_prefill), (saturated, their_saturated)],
        };
        for (ours, theirs) in means {
            let Mean { sum, weight } = std::mem::take(theirs);
            ours.add(sum, weight);
        }
    }

    pub(in crate::engine) fn fit(&self, least_cell_seconds: f64) -> BTreeMap<Arc<str>, Fitted> {
        let fit = |sums: &ModelSums| {
            let decode = DecodeModel::fit(&sums.decode, least_cell_seconds);
            let prefill = PrefillModel::fit(&sums.prefill, decode.slopes());
            Fitted { decode, prefill }
        };
        self.models
            .iter()
            .map(|(model, sums)| (model.clone(), fit(sums)))
            .collect()
    }

    /// The seconds of decoding that it has learned from.
    pub fn decode_seconds(&self) -> f64 {
        let cells = self.models.values().flat_map(|sums| sums.decode.values());
        cells.fold(0.0, |seconds, cell| seconds + cell.xy[0])
    }

    /// The runs of prefill that it has learned from.
    pub fn prefill_runs(&self) -> f64 {
        let cells = self.models.values().flat_map(|sums| sums.prefill.values());
        cells.fold(0.0, |runs, cell| runs + cell.samples)
    }

    pub(in crate::engine) fn spread(&self, of: Spread) -> Mean {
        self.spread[of as usize]
    }

    pub(in crate::engine) fn spread_mut(&mut self, of: Spread) -> &mut Mean {
        &mut self.spread[of as usize]
    }

    /// Forgets the step times. How much the hardware wanders is still true.
    pub(in crate::engine) fn forget_steps(&mut self) {
        *self = Self {
            spread: self.spread,
            ..Self::default()
        };
    }

    fn sums_of(&mut self, model: &Arc<str>) -> Option<&mut ModelSums> {
        if self.models.len() < MOST_MODELS && !self.models.contains_key(model) {
            self.models.insert(model.clone(), ModelSums::default());
        }
        self.models.get_mut(model)
    }
}

fn merge<K: Ord, const N: usize>(
    ours: &mut BTreeMap<K, Sums<N>>,
    theirs: &mut BTreeMap<K, Sums<N>>,
) {
    for (band, sums) in std::mem::take(theirs) {
        if ours.len() < MOST_CELLS || ours.contains_key(&band) {
            ours.entry(band).or_default().merge(&sums);
        }
    }
}
