//! The table of open requests, from which the live gauges are worked out when they are read.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use super::model::Model;
use super::naming::OTHER_MODELS;
use crate::metrics::Settings;
use crate::observe::{Api, Output, Request};

/// As for a finished request, fewer tokens than this have no speed.
const FEWEST_TIMED_TOKENS: u64 = 16;
/// A silence longer than this counts against a stream's speed so far before it has ended.
const ORDINARY_SILENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Waiting,
    Decoding,
}

/// One model's open requests. The arrays are indexed by [`Phase`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub in_flight: [u64; Phase::COUNT],
    pub stalled: [u64; Phase::COUNT],
    pub longest_silence: Duration,
    /// Whether any stream waits for an output, its first included, with the engine to blame.
    pub awaiting_output: bool,
}

/// One open request, as the live page lists it.
#[derive(Clone, Debug)]
pub struct Ongoing {
    /// Counts up in the order of opening.
    pub number: u64,
    pub model: Arc<str>,
    pub caller: Option<Arc<str>>,
    pub api: Api,
    pub streamed: bool,
    pub opened: Instant,
    pub phase: Phase,
    /// `None` if its silence says nothing about the engine.
    pub silence: Option<Duration>,
    pub stalled: bool,
    pub estimated_prompt_tokens: u64,
    /// The live estimate.
    pub output_tokens: u64,
    pub time_to_first_token: Option<Duration>,
    /// So far, of one choice.
    pub output_speed: Option<f64>,
}

/// One open request. Its recording updates it without taking the table's lock.
pub(crate) struct Stream {
    pub caller: OnceLock<Arc<str>>,
    number: u64,
    api: Api,
    streamed: bool,
    choices: u32,
    estimated_prompt_tokens: u64,
    opened: Instant,
    request_seconds_before: f64,
    /// Nanoseconds from `opened` to the last output.
    last_output: AtomicU64,
    /// Likewise, to the first.
    first_output: AtomicU64,
    /// In nanoseconds, by [`Phase`].
    longest_silence: [AtomicU64; Phase::COUNT],
    tokens: AtomicU64,
    /// Those that came after a choice's first burst.
    decoded_tokens: AtomicU64,
    decoding: AtomicBool,
    /// Whether its silence says anything about the engine.
    timed: AtomicBool,
    /// It is timed again from its next output.
    paused: AtomicBool,
    /// Nanoseconds that it has been paused for.
    pauses: AtomicU64,
}

impl Stream {
    pub fn output(&self, output: &Output, now: Instant) {
        self.note_silence(now);
        let age = now.saturating_duration_since(self.opened).as_nanos() as u64;
        if !self.decoding.load(Relaxed) {
            self.first_output.store(age, Relaxed);
        }
        // There is one writer, so these need no atomic addition.
        let add = |to: &AtomicU64, more| to.store(to.load(Relaxed).saturating_add(more), Relaxed);
        add(&self.tokens, output.tokens);
        if output.decoded {
            add(&self.decoded_tokens, output.tokens);
        }
        let previous = self.last_output.load(Relaxed);
        self.last_output.store(age, Relaxed);
        if self.paused.load(Relaxed) {
            if self.decoding.load(Relaxed) && !output.decoded {
                add(&self.pauses, age.saturating_sub(previous));
            }
            self.set_timed(true);
        }
        // Released after the time, so that a reader never holds the long wait against decoding.
        self.decoding.store(true, Release);
    }

    pub fn set_timed(&self, timed: bool) {
        self.timed.store(timed, Relaxed);
        self.paused.store(false, Relaxed);
    }

    pub fn pause(&self, now: Instant) {
        self.end_timing(now);
        self.paused.store(true, Relaxed);
    }

    pub fn end_timing(&self, now: Instant) {
        self.note_silence(now);
        self.set_timed(false);
    }

    fn note_silence(&self, now: Instant) {
        if let (phase, Some(silence)) = self.state(now) {
            let longest = &self.longest_silence[phase as usize];
            let nanoseconds = longest.load(Relaxed).max(silence.as_nanos() as u64);
            longest.store(nanoseconds, Relaxed);
        }
    }

    fn speed(&self, silence: Duration) -> Option<f64> {
        let (tokens, decoded) = (self.tokens.load(Relaxed), self.decoded_tokens.load(Relaxed));
        let (first, last) = (&self.first_output, &self.last_output);
        let untimed = first.load(Relaxed) + self.pauses.load(Relaxed);
        let mut span = Duration::from_nanos(last.load(Relaxed).saturating_sub(untimed));
        if silence > ORDINARY_SILENCE {
            span += silence;
        }
        let timed = tokens >= FEWEST_TIMED_TOKENS && decoded >= tokens / 2 && !span.is_zero();
        timed.then(|| decoded as f64 / f64::from(self.choices.max(1)) / span.as_secs_f64())
    }

    fn state(&self, now: Instant) -> (Phase, Option<Duration>) {
        let phase = match self.decoding.load(Acquire) {
            true => Phase::Decoding,
            false => Phase::Waiting,
        };
        let last = self.opened + Duration::from_nanos(self.last_output.load(Relaxed));
        let silence = now.saturating_duration_since(last);
        (phase, self.timed.load(Relaxed).then_some(silence))
    }
}

type Entry = (Arc<Stream>, Arc<Model>);

struct Open {
    /// By the stream's number.
    entries: HashMap<u64, Entry>,
    /// The number of open requests, integrated over time up to `changed`.
    request_seconds: f64,
    changed: Instant,
    opened: u64,
}

impl Open {
    fn advance(&mut self, now: Instant) -> f64 {
        let elapsed = now.saturating_duration_since(self.changed);
        self.request_seconds += elapsed.as_secs_f64() * self.entries.len() as f64;
        self.changed = self.changed.max(now);
        self.request_seconds
    }
}

pub(crate) struct Streams {
    open: Mutex<Open>,
    stall_after: [Duration; Phase::COUNT],
}

impl Streams {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            open: Mutex::new(Open {
                entries: HashMap::new(),
                request_seconds: 0.0,
                changed: now,
                opened: 0,
            }),
            stall_after: [settings.stall_waiting_after, settings.stall_after],
        }
    }

    pub fn open(&self, model: &Arc<Model>, request: &Request, now: Instant) -> Arc<Stream> {
        let mut open = self.open.lock();
        open.opened += 1;
        let stream = Arc::new(Stream {
            caller: OnceLock::new(),
            number: open.opened,
            api: request.api,
            streamed: request.streamed,
            choices: request.choices,
            estimated_prompt_tokens: request.estimated_prompt_tokens,
            opened: now,
            request_seconds_before: open.advance(now),
            last_output: AtomicU64::new(0),
            first_output: AtomicU64::new(0),
            longest_silence: Default::default(),
            tokens: AtomicU64::new(0),
            decoded_tokens: AtomicU64::new(0),
            decoding: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            pauses: AtomicU64::new(0),
            timed: AtomicBool::new(request.streamed),
        });
        let entry = (stream.clone(), model.clone());
        open.entries.insert(stream.number, entry);
        stream
    }

    pub fn reassign(&self, stream: &Arc<Stream>, model: &Arc<Model>) {
        let entry = (stream.clone(), model.clone());
        self.open.lock().entries.insert(stream.number, entry);
    }

    /// Returns the mean number of requests that were open during its life, itself included.
    pub fn close(&self, stream: &Stream, now: Instant) -> f64 {
        let mut open = self.open.lock();
        let request_seconds = open.advance(now) - stream.request_seconds_before;
        let life = open.changed.saturating_duration_since(stream.opened);
        let concurrency = match life.is_zero() {
            true => open.entries.len() as f64,
            false => request_seconds / life.as_secs_f64(),
        };
        open.entries.remove(&stream.number);
        concurrency.max(1.0)
    }

    /// Removes a stream that was never closed.
    pub fn abandon(&self, stream: &Stream) {
        self.open.lock().entries.remove(&stream.number);
    }

    pub fn ever_stalled(&self, stream: &Stream) -> bool {
        let mut phases = stream.longest_silence.iter().zip(self.stall_after);
        phases.any(|(longest, limit)| Duration::from_nanos(longest.load(Relaxed)) >= limit)
    }

    pub fn list(&self, now: Instant) -> Vec<Ongoing> {
        // Copied out, so that requests do not wait for the arithmetic to open or close.
        let open: Vec<Entry> = self.open.lock().entries.values().cloned().collect();
        let describe = |(stream, model): Entry| {
            let (phase, silence) = stream.state(now);
            let first_output = Duration::from_nanos(stream.first_output.load(Relaxed));
            Ongoing {
                number: stream.number,
                model: match model.evicted.load(Relaxed) {
                    true => OTHER_MODELS.into(),
                    false => model.label.clone(),
                },
                caller: stream.caller.get().cloned(),
                api: stream.api,
                streamed: stream.streamed,
                opened: stream.opened,
                phase,
                silence,
                stalled: silence.is_some_and(|silence| silence >= self.stall_after[phase as usize]),
                estimated_prompt_tokens: stream.estimated_prompt_tokens,
                output_tokens: stream.tokens.load(Relaxed),
                time_to_first_token: matches!(phase, Phase::Decoding).then_some(first_output),
                output_speed: silence.and_then(|silence| stream.speed(silence)),
            }
        };
        open.into_iter().map(describe).collect()
    }

    /// By label, for the models that have open requests.
    pub fn activity(&self, now: Instant) -> HashMap<Arc<str>, Activity> {
        let mut by_label = HashMap::<_, Activity>::new();
        for open in self.list(now) {
            let activity = by_label.entry(open.model).or_default();
            activity.in_flight[open.phase as usize] += 1;
            activity.stalled[open.phase as usize] += u64::from(open.stalled);
            if let Some(silence) = open.silence {
                activity.longest_silence = activity.longest_silence.max(silence);
                activity.awaiting_output = true;
            }
        }
        by_label
    }
}
