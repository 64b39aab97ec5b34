//! Turns the sightings of all requests, in order of time, into steps.

use ahash::AHashMap;

use super::label;
use super::log::{Load, Prompt, Step, StepLog};
use super::request::{MOST_SWALLOWED, Request};
use super::scale::PromptScales;
use super::sighting::{Counts, Sighting};
use super::timing::Timing;
use crate::engine::finding::{Finding, Unjudged};
use crate::observe::{CountSource, Output};

/// Bounds the memory of the log, to about 5 MiB.
const MOST_HELD: u64 = 24_000;
/// A gap that was nearly all silence, on every stream, ends with the first output of a step.
const SILENT_SHARE: f64 = 0.8;
/// A request's sequences can pause for a tool and go on. Later stays keep their estimates.
const MOST_STAYS: usize = 256;

#[derive(Default)]
pub(in crate::engine) struct Rebuilder {
    requests: AHashMap<u64, Request>,
    batch: Batch,
    scales: PromptScales,
    /// The first step that has not been timed.
    timed: u64,
}

/// What the engine is working on now, and has lately done.
#[derive(Default)]
struct Batch {
    log: StepLog,
    timing: Timing,
    load: Load,
    /// The open requests that have shown no output.
    silent: u64,
    last_end: f64,
    last_output: f64,
    /// A prefill has just ended, and its time may fall in the running step.
    running_is_mixed: bool,
    running_is_shared: bool,
}

impl Rebuilder {
    /// Returns the parts of the time to first token, if this is a request's first output.
    pub fn take(&mut self, id: u64, sighting: Sighting, at: f64) -> Option<Finding> {
        let batch = &mut self.batch;
        let sighting = match sighting {
            Sighting::Arrived(arrival) => {
                let scale = self.scales.of(arrival.model.name());
                let request = Request::new(*arrival, scale, at, batch.log.running());
                batch.load += request.unstreamed_load();
                batch.silent += 1;
                self.requests.insert(id, request);
                return None;
            }
            Sighting::Counted(counts) => {
                self.forget(id, counts.map(|counts| *counts));
                return None;
            }
            other => other,
        };
        let request = self
            .requests
            .get_mut(&id)
            .filter(|request| request.closed.is_none())?;
        match sighting {
            Sighting::Output(output) => return batch.output(id, request, &output, at),
            Sighting::Renamed(model) => request.model = model,
            Sighting::Accepted { streamed } => batch.set_streamed(request, streamed),
            Sighting::AnswerBegins => request.after_marker = true,
            Sighting::ChoiceFinished(choice) => batch.leave(request, choice.into()),
            Sighting::Paused => batch.leave_all(request),
            Sighting::TimingEnded => request.timed = false,
            Sighting::Closed => {
                batch.leave_all(request);
                batch.load += request.unstreamed_load() * -1;
                batch.silent -= u64::from(request.began.is_none());
                request.closed = Some(batch.log.running());
            }
            Sighting::Arrived(_) | Sighting::Counted(_) => {}
        }
        None
    }

    pub fn is_full(&self) -> bool {
        let held = self.batch.log.held();
        held.end - held.start > MOST_HELD
    }

    /// Credits the steps whose labels are final to their cells. Then hands on those that no open
    /// request can still correct, and those that ended before `too_old`.
    pub fn release(&mut self, too_old: f64, mut complete: impl FnMut(Step)) {
        let Batch { log, timing, .. } = &mut self.batch;
        let running = log.running();
        let overdue = log
            .first_after(too_old)
            .max(running.saturating_sub(MOST_HELD * 3 / 4));
        let (mut labelled, mut counted) = (running, running);
        for request in self.requests.values() {
            // The last step may still gain a first token.
            let relabels = request.may_relabel(running).unwrap_or(running);
            labelled = labelled.min(relabels).min(running.saturating_sub(1));
            if let Some(began) = request.began {
                counted = counted.min(
                    began
                        .saturating_sub(request.reach() + MOST_SWALLOWED)
                        .max(request.arrived),
                );
            }
        }
        let labelled = labelled.max(overdue).max(self.timed);
        log.range_mut(self.timed..labelled)
            .for_each(|step| timing.time(step));
        self.timed = labelled;
        for _ in log.held().start..counted.max(overdue).min(labelled) {
            log.pop().map(&mut complete);
        }
    }

    /// Whether no request is open, or waiting for its counts.
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// How long each open stream has been waiting for its first token.
    pub fn waits(&self, now: f64) -> impl Iterator<Item = f64> {
        let open = self
            .requests
            .values()
            .filter(|request| request.closed.is_none());
        let waiting =
            open.filter(|request| request.streamed && request.timed && request.began.is_none());
        waiting.map(move |request| now - request.arrived_at)
    }

    fn forget(&mut self, id: u64, counts: Option<Counts>) {
        let (Some(request), Some(mut counts)) = (self.requests.remove(&id), counts) else {
            return;
        };
        if self.scales.of(request.model.name()).is_some() {
            // Another vocabulary's count, mixed with the engine's, would misjudge some steps and not others.
            counts
                .input
                .take_if(|count| count.source != CountSource::Engine);
        }
        request.apply(id, &counts, &mut self.batch.log, self.batch.timing.usual());
        if let Some(input) = counts
            .input
            .filter(|count| count.source == CountSource::Engine)
        {
            self.scales
                .learn(request.model.name(), input.tokens, request.estimated_prompt);
        }
    }
}

impl Batch {
    fn output(
        &mut self,
        id: u64,
        request: &mut Request,
        output: &Output,
        at: f64,
    ) -> Option<Finding> {
        let choice = usize::from(output.choice);
        if choice >= request.sequences.len() {
            request.sequences.resize_with(choice + 1, Default::default);
        }
        self.set_streamed(request, true);
        let after_marker = std::mem::take(&mut request.after_marker);
        let mut first_token = None;
        if request.sequences[choice].joined.is_none() {
            first_token = self.join(id, request, output, at);
        } else if let Some(gap) = output.gap {
            request.timed = true;
            request.end_burst(choice, &mut self.log);
            self.close_gap(request, output, gap.as_secs_f64(), after_marker, at);
        } else if !output.decoded {
            request.end_burst(choice, &mut self.log);
        }
        let tokens = request.sequences[choice].add(output);
        self.load.context += tokens;
        if output.decoded {
            request.note_decoded(output.gap.unwrap_or_default().as_secs_f64(), tokens);
        }
        self.last_output = self.last_output.max(at);
        first_token
    }

    fn close_gap(
        &mut self,
        request: &mut Request,
        output: &Output,
        seconds: f64,
        after_marker: bool,
        at: f64,
    ) {
        let choice = usize::from(output.choice);
        let last_step = request.sequences[choice].last_step;
        let repeats = last_step + 1 >= self.log.running();
        if repeats || output.tokens == 1 && at - self.last_output > SILENT_SHARE * seconds {
            self.end_step(self.last_end, at);
        }
        let step = self.log.running() - 1;
        let sequence = &request.sequences[choice];
        let may_hold_back = output.tool_call || sequence.calls_tools() || after_marker;
        if sequence.was_away(step - last_step, output) {
            let (away, load) = (last_step + 1..step, request.load_of(sequence.generated));
            let start = step
                .saturating_sub(label::reach(load.context))
                .max(away.start);
            if may_hold_back {
                // Its parser was probably holding it back.
                label::mark_long(&mut self.log, start..step + 1, self.timing.usual());
            } else {
                self.log
                    .correct(away.clone(), Load { guessed: 0, ..load } * -1);
                self.log.range_mut(away).for_each(|step| step.shared = true);
                self.prefill_ended(start, true);
            }
        }
        let sequence = &mut request.sequences[choice];
        if may_hold_back {
            // It made a token in each step, and those that never show are in its context too.
            let hidden = (step - last_step).saturating_sub(output.tokens);
            let hidden = hidden.min(MOST_SWALLOWED) as i64;
            sequence.generated += hidden;
            self.load.context += hidden;
        }
        sequence.begin_burst(step, seconds, after_marker);
    }

    /// A sequence's first output, or its first after a pause, ends a prefill.
    fn join(
        &mut self,
        id: u64,
        request: &mut Request,
        output: &Output,
        at: f64,
    ) -> Option<Finding> {
        let first = request.began.is_none();
        if self.load.sequences == self.load.unstreamed {
            // No stream shows the steps, so all the time since the last one is this step.
            let from_idle = request.arrived_at >= self.last_end;
            self.running_is_mixed = true;
            self.running_is_shared |= self.load.unstreamed > 0 || output.tool_call;
            self.end_step(request.arrived_at.max(self.last_end), at);
            if let Some(step) = self.log.get_mut(self.log.running() - 1) {
                step.from_idle = from_idle;
            }
        }
        let step = self.log.running() - 1;
        let reach = request.reach() + if output.tool_call { MOST_SWALLOWED } else { 0 };
        let start = step.saturating_sub(reach).max(request.arrived);
        if output.tool_call {
            // The parser has held its first tokens back, so the prefill ended some time ago.
            label::mark_long(&mut self.log, start..step + 1, self.timing.usual());
        }
        let prefill_began = (!output.tool_call).then(|| self.prefill_ended(start, !first));
        let sequence = &mut request.sequences[usize::from(output.choice)];
        (sequence.joined, sequence.last_step) = (Some(step + 1), step);
        let generated = sequence.generated;
        self.load += request.load_of(generated);
        if !first {
            return None;
        }
        request.began = Some(step);
        self.silent -= 1;
        let prefill_began = prefill_began?;
        if let Some(step) = self.log.get_mut(step) {
            let (model, count) = (request.model.clone(), Err(Unjudged::NoTokenCounts));
            step.prompts.push(Prompt {
                request: id,
                model,
                count,
            });
        }
        let total = (at - request.arrived_at).max(0.0);
        let prefill = (at - prefill_began).clamp(0.0, total);
        let parts = Finding::FirstToken {
            waiting: total - prefill,
            prefill,
        };
        request.model.add(parts);
        Some(parts)
    }

    /// Returns when the prefill began. An engine that mixes prefill with decoding had it in the
    /// last step, and one that does not has it in the running one, so both are marked.
    fn prefill_ended(&mut self, earliest: u64, shared: bool) -> f64 {
        let last = self.log.running() - 1;
        let run_began = label::mark_run(&mut self.log, earliest..last, self.timing.usual());
        self.running_is_mixed = true;
        self.running_is_shared |= shared;
        let Some(step) = self.log.get_mut(last) else {
            return self.last_end;
        };
        step.mixed = true;
        step.shared |= shared;
        run_began.unwrap_or(step.end - step.seconds)
    }

    fn end_step(&mut self, began: f64, at: f64) {
        self.last_end = self.last_end.max(at);
        self.log.push(Step {
            end: self.last_end,
            seconds: (at - began).max(0.0),
            load: self.load,
            waited_on: self.silent > 0,
            mixed: std::mem::take(&mut self.running_is_mixed),
            shared: std::mem::take(&mut self.running_is_shared),
            ..Step::default()
        });
    }

    fn set_streamed(&mut self, request: &mut Request, streamed: bool) {
        if request.streamed != streamed && request.began.is_none() {
            let mut change = request.unstreamed_load() * -1;
            request.streamed = streamed;
            change += request.unstreamed_load();
            self.load += change;
            self.log
                .correct(request.arrived..self.log.running(), change);
        }
    }

    fn leave(&mut self, request: &mut Request, choice: usize) {
        let Some(sequence) = request.sequences.get_mut(choice) else {
            return;
        };
        let Some(joined) = sequence.joined.take() else {
            return;
        };
        let generated = sequence.generated;
        if sequence.packs() {
            // The last event also flushes what was held back.
            sequence.end_burst();
        }
        request.end_burst(choice, &mut self.log);
        self.load += request.load_of(generated) * -1;
        if request.stays.len() < MOST_STAYS {
            request.stays.push(joined..self.log.running());
        }
    }

    fn leave_all(&mut self, request: &mut Request) {
        (0..request.sequences.len()).for_each(|choice| self.leave(request, choice));
    }
}
