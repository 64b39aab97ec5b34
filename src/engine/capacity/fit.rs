//! One smooth formula for a step's time, which reaches to loads that have not been seen.

use super::outlook::Unknown;
use super::recent::{Mixed, Recent, Steps};
use crate::engine::finding::Unjudged;
use crate::sim::{Chunk, StepTime};

const LEAST_STEPS: f32 = 200.0;
const LEAST_RUNS: usize = 15;
const LEAST_LONG_STEPS: f64 = 50.0;
/// A step this much longer than its decoding has read a prompt.
const LONG: f64 = 1.15;
/// A run is cut at the first token after this many steps.
const LONG_RUN: usize = 48;
/// The share of the shortest step that goes to reading the weights, while the arithmetic idles.
const WEIGHTS_SHARE: f64 = 0.7;
/// The smallest chunk to assume while no prompt has been seen to take several steps.
const USUAL_CHUNK: f64 = 2048.0;

/// All costs are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StepFit {
    per_step: f64,
    per_sequence: f64,
    per_context_token: f64,
    per_prompt_token: f64,
    per_position: f64,
    /// The arithmetic of a step's first tokens hides behind the reading of the weights. It is
    /// negative for an engine that pays a fixed price for a step with a prompt.
    hidden: f64,
    pub prefill_chunk: u32,
    /// Above 1 with speculative decoding.
    pub tokens_per_step: f64,
    /// The batch size around which the decoding was seen.
    pub batch_seen: f64,
}

impl StepTime for StepFit {
    fn seconds(&self, decoding: u32, context: u64, chunks: &[Chunk]) -> f64 {
        let sequences = f64::from(decoding);
        self.decode(sequences, context as f64) + self.prefill(sequences, chunks)
    }
}

/// Mixed steps in a row, less their decoding.
#[derive(Default)]
struct Run {
    end: f64,
    seconds: f64,
    uncached: f64,
    positions: f64,
    /// The steps that stood out, and the sum of their batches.
    long_steps: f64,
    sequences: f64,
    /// No stream showed the steps of its start.
    unseen_steps: bool,
}

impl StepFit {
    pub fn of(recent: &Recent, prefill_chunk: Option<u32>) -> Result<Self, Unknown> {
        let sum = |part: fn(&Steps) -> f32| recent.decoding.iter().map(part).sum::<f32>();
        if sum(|steps| steps.count) < LEAST_STEPS {
            return Err(Unknown::StepsNotShown);
        }
        let mut fit = Self {
            tokens_per_step: (sum(|steps| steps.tokens) / sum(|steps| steps.gaps))
                .max(1.0)
                .into(),
            batch_seen: (sum(|steps| steps.count * steps.sequences.powi(2))
                / sum(|steps| steps.count * steps.sequences))
            .max(1.0)
            .into(),
            ..Self::default()
        };
        let mut runs = Vec::new();
        // Each of the two fits needs the other.
        for _ in 0..2 {
            fit.fit_decode(recent);
            runs = fit.runs(recent);
            // Prompts that arrive in bunches make few runs, but long ones.
            let long_steps: f64 = runs.iter().map(|run| run.long_steps).sum();
            if runs.len() < LEAST_RUNS
                && (runs.len() < LEAST_RUNS / 3 || long_steps < LEAST_LONG_STEPS)
            {
                return Err(why_no_runs(recent));
            }
            fit.prefill_chunk = prefill_chunk.unwrap_or_else(|| chunk_seen(&runs));
            fit.fit_prefill(&mut runs);
        }
        Ok(fit.at_present_pace(recent, &runs))
    }

    pub fn decode(&self, sequences: f64, context: f64) -> f64 {
        self.per_step
            + self.per_sequence * sequences
            + self.per_context_token * context
            + self.arithmetic(sequences)
    }

    /// What reading these chunks adds to a step.
    pub fn prefill(&self, sequences: f64, chunks: &[Chunk]) -> f64 {
        if chunks.is_empty() {
            return 0.0;
        }
        let (mut tokens, mut positions) = (0.0, 0.0);
        for chunk in chunks {
            let length = f64::from(chunk.tokens);
            tokens += length;
            positions += length * (f64::from(chunk.position) + length / 2.0);
        }
        (self.per_prompt_token * tokens - self.still_hidden(sequences)).max(0.0)
            + self.per_position * positions
    }

    /// With each phase taking so many times as long. `growth` is for what a larger batch adds.
    pub fn scaled(self, step: f64, growth: f64, prefill: f64) -> Self {
        Self {
            per_step: self.per_step * step,
            per_sequence: self.per_sequence * growth,
            per_context_token: self.per_context_token * growth,
            per_prompt_token: self.per_prompt_token * prefill,
            per_position: self.per_position * prefill,
            hidden: self.hidden * prefill,
            ..self
        }
    }

    /// The time of these steps' decoding.
    pub fn expect(&self, steps: &Steps) -> f64 {
        let context = steps.context / steps.count;
        f64::from(steps.count) * self.decode(steps.sequences.into(), context.into())
    }

    /// In a large batch, the arithmetic no longer hides.
    fn arithmetic(&self, sequences: f64) -> f64 {
        (self.per_prompt_token * sequences - WEIGHTS_SHARE * self.per_step).max(0.0)
    }

    fn still_hidden(&self, sequences: f64) -> f64 {
        self.hidden
            .min((self.hidden - self.per_prompt_token * sequences).max(0.0))
    }

    fn fit_decode(&mut self, recent: &Recent) {
        let point = |steps: &Steps| {
            let (count, sequences) = (f64::from(steps.count), f64::from(steps.sequences));
            let seconds = f64::from(steps.seconds) / count - self.arithmetic(sequences);
            // The larger batches say the most about those to come.
            (
                [1.0, sequences, f64::from(steps.context) / count],
                seconds,
                count * sequences,
            )
        };
        let bounds = [(1e-5, 60.0), (0.0, 60.0), (0.0, 1.0)];
        [self.per_step, self.per_sequence, self.per_context_token] =
            least_squares(recent.decoding.iter().map(point), bounds);
    }

    fn fit_prefill(&mut self, runs: &mut Vec<Run>) {
        // A start from idle also holds the server's work on the request, which is not the GPU's.
        if runs.iter().filter(|run| !run.unseen_steps).count() >= 2 * LEAST_RUNS {
            runs.retain(|run| !run.unseen_steps);
        }
        for run in runs.iter_mut().filter(|run| run.unseen_steps) {
            let more =
                ((run.uncached / f64::from(self.prefill_chunk)).ceil() - run.long_steps).max(0.0);
            run.long_steps += more;
            run.seconds -= more * self.per_step;
        }
        let bounds = [(0.0, 1.0), (0.0, 1e-3), (-self.per_step, 60.0)];
        let point = |run: &Run| {
            let inputs = [run.uncached, run.positions, run.long_steps];
            (inputs, run.seconds, 1.0 / (run.uncached + 1000.0))
        };
        let rough = least_squares(runs.iter().map(point), bounds);
        // Such a run held something else too, as a hang or a preemption.
        let is_plain = |run: &&Run| run.seconds < 3.0 * dot(rough, point(run).0) + self.per_step;
        let [per_token, per_position, per_step] =
            least_squares(runs.iter().filter(is_plain).map(point), bounds);
        let total = |part: fn(&Run) -> f64| runs.iter().map(part).sum::<f64>();
        let used = per_token * total(|run| run.sequences) / total(|run| run.long_steps);
        self.hidden = -per_step + if per_step < 0.0 { used } else { 0.0 };
        (self.per_prompt_token, self.per_position) = (per_token, per_position);
    }

    /// The fits reach far back, so the last half window says how fast the engine is now.
    fn at_present_pace(self, recent: &Recent, runs: &[Run]) -> Self {
        let since = recent.now - recent.window / 2.0;
        let decoding = recent.decoding.iter().rev().enumerate();
        let decoding = decoding.take_while(|(back, steps)| *back < 32 || steps.end > since);
        let decode = ratio(decoding.map(|(_, steps)| (steps.seconds.into(), self.expect(steps))));
        let expect = |run: &Run| {
            self.per_prompt_token * run.uncached + self.per_position * run.positions
                - run.long_steps * self.still_hidden(run.sequences / run.long_steps)
        };
        let runs = runs.iter().rev().enumerate();
        let runs = runs.take_while(|(back, run)| *back < LEAST_RUNS || run.end > since);
        let prefill =
            ratio(runs.map(|(_, run)| (run.seconds.min(4.0 * expect(run).abs()), expect(run))));
        self.scaled(decode, decode, prefill)
    }

    /// Those whose work is all known, and took a time that shows.
    fn runs(&self, recent: &Recent) -> Vec<Run> {
        let mixed: Vec<Mixed> = recent.mixed.iter().copied().collect();
        let mut length = 0;
        let continues = |before: &Mixed, next: &Mixed| {
            let cut = next.begins_run || length >= LONG_RUN && before.uncached > 0.0;
            length = if cut { 0 } else { length + 1 };
            !cut
        };
        // The first may have lost its start.
        let runs = mixed.chunk_by(continues).skip(1);
        let runs = runs.filter(|steps| !steps.iter().any(|step| step.flawed));
        let runs = runs.map(|steps| self.run(steps));
        runs.filter(|run| run.uncached > 0.0 && run.long_steps > 0.0)
            .collect()
    }

    fn run(&self, steps: &[Mixed]) -> Run {
        let mut run = Run::default();
        for Mixed {
            step,
            uncached,
            positions,
            ..
        } in steps
        {
            let (seconds, decoding) = (f64::from(step.seconds), self.expect(step));
            run.end = step.end;
            run.seconds += seconds - decoding;
            run.uncached += f64::from(*uncached);
            run.positions += f64::from(*positions);
            run.unseen_steps |= step.sequences == 0.0;
            if seconds > LONG * decoding {
                run.long_steps += 1.0;
                run.sequences += f64::from(step.sequences);
            }
        }
        run
    }
}

fn why_no_runs(recent: &Recent) -> Unknown {
    let flawed = recent.mixed.iter().filter(|step| step.flawed).count();
    match recent
        .uncounted
        .filter(|(at, _)| *at > recent.now - recent.window)
    {
        Some((_, Unjudged::NoCachedCount)) => Unknown::NoCachedCount,
        Some(_) => Unknown::NoTokenCounts,
        None if flawed * 4 > recent.mixed.len() => Unknown::StepsNotShown,
        None => Unknown::ShortPrompts,
    }
}

/// No step reads more than a chunk, and operators choose powers of two.
fn chunk_seen(runs: &[Run]) -> u32 {
    let seen = || runs.iter().filter(|run| !run.unseen_steps);
    let mut per_step: Vec<f64> = seen().map(|run| run.uncached / run.long_steps).collect();
    per_step.sort_by(f64::total_cmp);
    let most = per_step
        .get(per_step.len() * 19 / 20)
        .copied()
        .unwrap_or_default();
    let splits = seen().filter(|run| run.long_steps > 2.0).count() * 10 > per_step.len();
    let least = if splits { 256.0 } else { USUAL_CHUNK };
    ((0.9 * most).clamp(least, 1e6) as u32).next_power_of_two()
}

/// Of the sum of actual times to that of expected ones.
fn ratio(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (actual, expected) = pairs.fold((0.0, 0.0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1));
    if expected > 0.0 {
        (actual / expected).clamp(0.1, 10.0)
    } else {
        1.0
    }
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Takes inputs, an output and a weight. Each result stays within its bounds, and what the data
/// cannot tell apart goes to the first.
fn least_squares(
    points: impl Iterator<Item = ([f64; 3], f64, f64)>,
    bounds: [(f64, f64); 3],
) -> [f64; 3] {
    let (mut xx, mut xy) = ([[0.0; 3]; 3], [0.0; 3]);
    for (x, y, weight) in points {
        for i in 0..3 {
            xx[i] = std::array::from_fn(|j| xx[i][j] + weight * x[i] * x[j]);
            xy[i] += weight * x[i] * y;
        }
    }
    (1..3).for_each(|i| xx[i][i] *= 1.0002);
    let mut result = bounds.map(|(low, _)| low.max(0.0));
    for i in (0..3).cycle().take(30_000) {
        if xx[i][i] > 0.0 {
            let better = result[i] + (xy[i] - dot(xx[i], result)) / xx[i][i];
            result[i] = better.max(bounds[i].0).min(bounds[i].1);
        }
    }
    result
}
