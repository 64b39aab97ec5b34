//! Sets each finished step, and each run of mixed ones, against the profile.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::reading::Reading;
use super::verdict::{READINGS_IN_WINDOW, Verdict, Verdicts};
use crate::engine::finding::{Finding, Model, Phase, Unjudged};
use crate::engine::profile::{Fitted, Profile, Work};
use crate::engine::steps::Step;

/// A busy engine reads one prompt after another, so a run is cut once it has this many steps and a
/// first token. The cut comes a step after that token, where some engines have the prefill's time.
const LONG_RUN: u32 = 8;
/// The share of a window that a cell of decoding must have seen.
const LEAST_CELL_SHARE: f64 = 1.0 / 60.0;
/// Prefill must be this much of its run, or the error in the decoding beside it would decide.
const LEAST_PREFILL_SHARE: f64 = 0.25;
/// Past this share of a run, a queue that is taken for part of the batch would make the engine look
/// fast. The profile would learn that, and later call the same engine slow.
const MOST_UNPLACED_SHARE: f64 = 0.02;
/// A step this many times too long, while a request waits, more likely read its prompt.
const MISSED_PREFILL: f64 = 3.0;
/// The same, beside the engine's present pace, for a step that was only no longer than its
/// neighbours. In a saturated engine, they may all have read prompts.
const MISSED_AMONG_PREFILLS: f64 = 1.3;
/// A decode index above this is more likely the profile's error than a faster engine.
const FASTEST_DECODE: f64 = 1.015;
const OUTLIER: f64 = 1.15;
/// The fits are made again when the profile has grown by this factor.
const REFIT_GROWTH: f64 = 1.002;

pub(in crate::engine) struct Judge {
    window_seconds: f64,
    profile: Profile,
    fitted: BTreeMap<Arc<str>, Fitted>,
    /// The profile's size when it was fitted, and whether each phase was still young.
    fitted_size: [f64; 2],
    young: [bool; 2],
    verdicts: Verdicts,
    reading: Reading,
    lesson: Profile,
    run: Run,
    ratios: RecentRatios,
    /// Of the last step that showed one.
    model: Option<Model>,
    /// What the last step's pause leaves for the next to catch up.
    late: f64,
}

/// Mixed steps in a row.
#[derive(Default)]
struct Run {
    steps: u32,
    seconds: f64,
    /// What the profile expects of the decoding in them.
    decoding: f64,
    /// The part of that for non-streamed requests that may only have been waiting.
    unplaced: f64,
    work: Work,
    model: Option<Model>,
    flaw: Option<Unjudged>,
    ends_with_prompt: bool,
    may_be_cut: bool,
}

/// The last runs' times over what was expected of them.
#[derive(Default)]
struct RecentRatios(VecDeque<f64>);

impl RecentRatios {
    /// A run far from its neighbours held work that was not seen, such as a prompt that was
    /// preempted before its first token. A slowdown moves the neighbours too.
    fn is_outlier(&mut self, ratio: f64) -> bool {
        self.0.truncate(8);
        self.0.push_front(ratio);
        let far = |other: &&f64| ratio > *other * OUTLIER || ratio < *other / OUTLIER;
        self.0.iter().filter(far).count() > self.0.len() / 2
    }
}

impl Judge {
    pub fn new(window_seconds: f64, profile: Profile) -> Self {
        let mut judge = Self {
            window_seconds,
            verdicts: Verdicts::new(window_seconds, &profile),
            profile,
            fitted: BTreeMap::new(),
            fitted_size: [0.0; 2],
            young: [true; 2],
            reading: Reading::default(),
            lesson: Profile::default(),
            run: Run::default(),
            ratios: RecentRatios::default(),
            model: None,
            late: 0.0,
        };
        judge.refit();
        judge
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn verdict(&self, phase: Phase) -> Verdict {
        self.verdicts.by_phase[phase as usize]
    }

    pub fn reading_seconds(&self) -> f64 {
        self.window_seconds / READINGS_IN_WINDOW as f64
    }

    pub fn end_reading(&mut self) {
        let (reading, lesson) = (
            std::mem::take(&mut self.reading),
            std::mem::take(&mut self.lesson),
        );
        self.verdicts.conclude(reading, lesson, &mut self.profile);
        self.refit();
    }

    pub fn take(&mut self, step: Step) {
        self.reading.busy += step.seconds;
        let busiest = step
            .gaps
            .iter()
            .max_by_key(|gaps| (gaps.span == 1, gaps.count));
        let model = busiest
            .map(|gaps| &gaps.model)
            .or(step.prompts.first().map(|prompt| &prompt.model));
        if let Some(model) = model.filter(|model| {
            !self
                .model
                .as_ref()
                .is_some_and(|last| Arc::ptr_eq(last, model))
        }) {
            self.model = Some(model.clone());
        }
        if step.from_idle || !step.mixed {
            self.end_run();
        } else if self.run.may_be_cut {
            self.run.work.cut_short();
            self.end_run();
            self.run.work.resume();
        }
        let Some(model) = self.model.take() else {
            return;
        };
        if step.mixed {
            self.extend_run(&step, &model);
        } else {
            self.judge_decode(&step, &model);
        }
        self.model = Some(model);
    }

    fn judge_decode(&mut self, step: &Step, model: &Model) {
        let late = std::mem::take(&mut self.late);
        let Some(actual) = step.decode_seconds else {
            return self.skip(model, Phase::Decode, Unjudged::StepsNotShown, step.seconds);
        };
        if let Some(pause) = step.pause {
            // A step that was only delivered late is followed by a short one.
            self.reading.pauses += pause.max(-late);
            self.late = pause.max(0.0);
            return self.skip(model, Phase::Decode, Unjudged::UnseenLoad, actual);
        }
        let fitted = self.fitted.get(model.name()).ok_or(Unjudged::NewWorkload);
        let expected = fitted.and_then(|fitted| fitted.decode.expect(&step.load));
        if expected.is_ok_and(|expected| self.is_missed_prefill(step, actual / expected)) {
            return self.skip(model, Phase::Decode, Unjudged::SharedSteps, actual);
        }
        if matches!(expected, Ok(_) | Err(Unjudged::NewWorkload)) {
            self.lesson.learn_decode(model.name(), &step.load, actual);
        }
        match expected {
            Ok(expected) => self.count(model, Phase::Decode, expected, actual),
            Err(reason) => self.skip(model, Phase::Decode, reason, actual),
        }
    }

    fn is_missed_prefill(&self, step: &Step, times_as_long: f64) -> bool {
        step.waited_on && times_as_long > MISSED_PREFILL
            || self.is_wrongly_cleared(step, times_as_long)
    }

    /// Its length cleared it of a prefill that no stream showed, yet it is too long for its decoding.
    fn is_wrongly_cleared(&self, step: &Step, times_as_long: f64) -> bool {
        let pace = || {
            let index = self.verdicts.latest_decode_index(&self.reading);
            index.unwrap_or(1.0).min(1.0)
        };
        step.cleared_by_length
            && times_as_long > MISSED_AMONG_PREFILLS
            && times_as_long * pace() > MISSED_AMONG_PREFILLS
    }

    fn extend_run(&mut self, step: &Step, model: &Model) {
        let fitted = self.fitted.get(model.name());
        let decoding = fitted.map_or(0.0, |fitted| fitted.decode.estimate(&step.load));
        let shared = step.shared || self.is_wrongly_cleared(step, step.seconds / decoding);
        let run = &mut self.run;
        run.steps += 1;
        run.seconds += step.seconds;
        run.decoding += decoding;
        run.unplaced += decoding * step.load.unplaced as f64 / step.load.sequences.max(1) as f64;
        run.work.add_step(&step.load, step.from_idle);
        if shared {
            run.flaw.get_or_insert(Unjudged::SharedSteps);
            run.model.get_or_insert_with(|| model.clone());
        }
        for prompt in &step.prompts {
            run.model.get_or_insert_with(|| prompt.model.clone());
            match prompt.count {
                Ok(count) => run.work.add_prompt(count),
                Err(reason) => run.flaw = Some(reason),
            }
        }
        let follows_prompt = std::mem::replace(&mut run.ends_with_prompt, !step.prompts.is_empty());
        run.may_be_cut = run.steps >= LONG_RUN && follows_prompt && step.prompts.is_empty();
    }

    pub fn end_run(&mut self) {
        if self.run.steps == 0 {
            return;
        }
        let run = std::mem::take(&mut self.run);
        let Some(model) = &run.model else { return };
        match self.expect_run(&run, model) {
            Ok(expected) => {
                // Decoding that is slow makes mixed steps slow too, and is not held against prefill.
                let decode_index = self.verdicts.latest_decode_index(&self.reading);
                let decoding =
                    run.decoding / decode_index.unwrap_or(1.0).clamp(0.1, FASTEST_DECODE);
                self.count(
                    model,
                    Phase::Prefill,
                    expected - run.decoding,
                    (run.seconds - decoding).max(0.0),
                );
            }
            Err(reason) => self.skip(
                model,
                Phase::Prefill,
                reason,
                (run.seconds - run.decoding).max(0.0),
            ),
        }
    }

    fn expect_run(&mut self, run: &Run, model: &Model) -> Result<f64, Unjudged> {
        run.flaw.map_or(Ok(()), Err)?;
        if run.unplaced > MOST_UNPLACED_SHARE * run.seconds {
            return Err(Unjudged::SharedSteps);
        }
        if !run.work.can_be_timed() {
            return Err(Unjudged::ShortPrompts);
        }
        let fitted = self.fitted.get(model.name()).ok_or(Unjudged::NewWorkload);
        let expected = fitted.and_then(|fitted| fitted.prefill.expect(&run.work));
        if expected.is_ok_and(|expected| self.ratios.is_outlier(run.seconds / expected)) {
            return Err(Unjudged::SharedSteps);
        }
        (self.lesson).learn_prefill(model.name(), &run.work, run.seconds);
        let expected = expected?;
        let stands_out = expected - run.decoding > LEAST_PREFILL_SHARE * expected;
        stands_out.then_some(expected).ok_or(Unjudged::ShortPrompts)
    }

    fn count(&mut self, model: &Model, phase: Phase, expected: f64, actual: f64) {
        self.reading.expected[phase as usize] += expected;
        self.reading.expected_squares[phase as usize] += expected * expected;
        self.reading.actual[phase as usize] += actual;
        model.add(Finding::Judged {
            phase,
            expected,
            actual,
        });
    }

    fn skip(&mut self, model: &Model, phase: Phase, reason: Unjudged, seconds: f64) {
        let reason = match reason {
            Unjudged::NewWorkload if self.young[phase as usize] => Unjudged::Learning,
            other => other,
        };
        self.reading.unjudged[phase as usize][reason as usize] += seconds;
        model.add(Finding::Unjudged {
            phase,
            reason,
            seconds,
        });
    }

    fn refit(&mut self) {
        let size = [self.profile.decode_seconds(), self.profile.prefill_runs()];
        if size
            .iter()
            .zip(self.fitted_size)
            .any(|(now, then)| *now > then * REFIT_GROWTH)
        {
            self.fitted = self.profile.fit(LEAST_CELL_SHARE * self.window_seconds);
            self.fitted_size = size;
            self.young = [Phase::Decode, Phase::Prefill]
                .map(|phase| self.verdicts.is_young(&self.profile, phase));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::finding::ModelSink;
    use crate::engine::steps::{Load, Prompt, PromptCount};

    struct Named(Arc<str>);

    impl ModelSink for Named {
        fn name(&self) -> &Arc<str> {
            &self.0
        }

        fn add(&self, _: Finding) {}
    }

    const BATCH: Load = Load {
        sequences: 8,
        context: 8000,
        guessed: 0,
        unplaced: 0,
        unstreamed: 0,
    };

    /// Clean steps of 20 ms alternate with steps of 120 ms that read a prompt, and that `change` alters.
    fn play_minute(judge: &mut Judge, change: impl Fn(&mut Step)) {
        let model: Model = Arc::new(Named("m".into()));
        let count = Ok(PromptCount {
            uncached: 1000.0,
            cached: 0.0,
        });
        for request in 0..200 {
            let model = model.clone();
            let mut step = Step {
                seconds: 0.12,
                load: BATCH,
                prompts: vec![Prompt {
                    request,
                    model,
                    count,
                }],
                mixed: true,
                ..Step::default()
            };
            change(&mut step);
            judge.take(step);
            judge.take(Step {
                seconds: 0.02,
                decode_seconds: Some(0.02),
                load: BATCH,
                ..Step::default()
            });
        }
        judge.end_reading();
    }

    fn prefill_verdict_after(change: impl Fn(&mut Step)) -> Verdict {
        let mut judge = Judge::new(240.0, Profile::default());
        (0..30).for_each(|_| play_minute(&mut judge, |_| {}));
        (0..4).for_each(|_| play_minute(&mut judge, &change));
        judge.verdict(Phase::Prefill)
    }

    #[test]
    fn a_long_step_that_may_have_read_a_hidden_prompt_is_no_slower_prefill() {
        let slow = prefill_verdict_after(|step| step.seconds = 0.22);
        assert!((slow.index.unwrap() - 0.5).abs() < 0.01, "{slow:?}");
        let doubted =
            prefill_verdict_after(|step| (step.seconds, step.cleared_by_length) = (0.22, true));
        assert_eq!(doubted.index, None);
        assert_eq!(doubted.doubt, Some(Unjudged::SharedSteps));
    }

    #[test]
    fn prefill_is_not_judged_beside_requests_that_may_only_be_waiting() {
        let placed = prefill_verdict_after(|step| step.load.unstreamed = 4);
        assert!((placed.index.unwrap() - 1.0).abs() < 0.01, "{placed:?}");
        let doubted =
            prefill_verdict_after(|step| (step.load.unstreamed, step.load.unplaced) = (4, 4));
        assert_eq!(doubted.index, None);
        assert_eq!(doubted.doubt, Some(Unjudged::SharedSteps));
    }
}
