//! The recent steps, held until hindsight has completed them.

use std::collections::VecDeque;
use std::ops::{AddAssign, Mul, Range};

use smallvec::SmallVec;

use crate::engine::finding::{Model, Unjudged};

/// Sums over the sequences of a batch, or a change in them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) struct Load {
    pub sequences: i64,
    pub context: i64,
    /// The part of `context` that is only estimated.
    pub guessed: i64,
    /// The sequences that are not streamed, and not yet known to have been running.
    pub unplaced: i64,
    /// Those that are not streamed at all.
    pub unstreamed: i64,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.sequences += other.sequences;
        self.context += other.context;
        self.guessed += other.guessed;
        self.unplaced += other.unplaced;
        self.unstreamed += other.unstreamed;
    }
}

impl Mul<i64> for Load {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self {
            sequences: self.sequences * factor,
            context: self.context * factor,
            guessed: self.guessed * factor,
            unplaced: self.unplaced * factor,
            unstreamed: self.unstreamed * factor,
        }
    }
}

/// What a gap says about steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Shows {
    /// It was one step, which gave one token.
    Token,
    /// It was one step, with speculative decoding.
    Drafts,
    /// It was one step unless the engine's parser swallowed a token, which its length will tell.
    ToolToken,
    /// It held several tokens, in an unknown number of steps.
    Batch,
}

/// The like gaps that ended with one step.
pub(in crate::engine) struct Gaps {
    pub model: Model,
    pub shows: Shows,
    /// The most steps that any of them spans. Those of one step are kept apart from the rest.
    pub span: u64,
    pub count: u32,
    pub seconds: f64,
    pub tokens: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct PromptCount {
    pub uncached: f64,
    pub cached: f64,
}

/// A prompt whose first token came with a step.
pub(in crate::engine) struct Prompt {
    pub request: u64,
    pub model: Model,
    pub count: Result<PromptCount, Unjudged>,
}

#[derive(Default)]
pub(in crate::engine) struct Step {
    pub end: f64,
    pub seconds: f64,
    pub load: Load,
    pub gaps: SmallVec<[Gaps; 1]>,
    pub prompts: Vec<Prompt>,
    /// It may hold prefill.
    pub mixed: bool,
    /// It may hold prefill that is not among any step's `prompts`.
    pub shared: bool,
    /// It lies where a prefill may have been, and only its length says that it held none.
    pub cleared_by_length: bool,
    /// Some request had yet to show a first token, so a prefill is possible whatever its label says.
    pub waited_on: bool,
    /// The engine was idle before it.
    pub from_idle: bool,
    /// For a step that is not mixed, its length by the gaps that can be believed.
    pub decode_seconds: Option<f64>,
    /// By how much it differs from the steps around it, if that is too much for decoding.
    pub pause: Option<f64>,
}

/// Steps are numbered from the start of the process.
#[derive(Default)]
pub(super) struct StepLog {
    steps: VecDeque<Step>,
    first: u64,
}

impl StepLog {
    /// The numbers of the steps that are still held.
    pub fn held(&self) -> Range<u64> {
        self.first..self.first + self.steps.len() as u64
    }

    /// The number of the step that is running, and has yet to end.
    pub fn running(&self) -> u64 {
        self.held().end
    }

    pub fn push(&mut self, step: Step) {
        self.steps.push_back(step);
    }

    pub fn pop(&mut self) -> Option<Step> {
        let step = self.steps.pop_front()?;
        self.first += 1;
        Some(step)
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Step> {
        self.steps.get_mut(number.checked_sub(self.first)? as usize)
    }

    /// Those of these steps that are still held.
    pub fn range_mut(&mut self, numbers: Range<u64>) -> impl DoubleEndedIterator<Item = &mut Step> {
        let place =
            |number: u64| (number.saturating_sub(self.first) as usize).min(self.steps.len());
        let (start, end) = (place(numbers.start), place(numbers.end));
        self.steps.range_mut(start.min(end)..end)
    }

    pub fn correct(&mut self, numbers: Range<u64>, change: Load) {
        self.range_mut(numbers).for_each(|step| step.load += change);
    }

    /// The first step that ended after this time.
    pub fn first_after(&self, time: f64) -> u64 {
        self.first + self.steps.partition_point(|step| step.end <= time) as u64
    }
}
