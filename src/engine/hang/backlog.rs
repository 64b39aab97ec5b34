//! The open debts, the present silence, and how long a healthy engine could stay silent on them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::Hang;
use crate::observe::Request;

/// Prompt tokens a second: about what a CPU reads.
const SLOW_PREFILL: f64 = 100.0;
/// A model that has been seen to read faster may still take this many times as long for each token
/// of a far longer prompt.
const LONG_PROMPT_COST: f64 = 10.0;
/// An engine that stops its streams for a whole prompt is at least this fast.
const BLOCKING_PREFILL: f64 = 1000.0;
/// A model may take this many times `hung_after` to load.
const LOADING: u32 = 5;
/// Ollama unloads a model that has been idle for this long.
const KEPT_LOADED: Duration = Duration::from_secs(300);
/// No one request explains a longer silence.
const LONGEST_REQUEST: Duration = Duration::from_secs(1800);
/// So many overdue requests are not all long by chance.
const WITNESSES: usize = 3;
/// With nothing owed for this long, a silence is no longer news of the engine.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
/// How long a silence that ended well is taken for normal.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// The usual time of a whole reply is a mean over about this many.
const USUAL_OVER: u32 = 8;
/// Models share this many places, by hash, so that clients' names take no memory.
const MODELS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Answered,
    /// The wait ended with no answer. It stays in the silence.
    GaveUp,
    /// A 4xx, which the server in front of a hung scheduler still gives.
    TurnedAway,
    /// The engine is down, loading or failing, and says so.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaits {
    FirstOutput,
    NextOutput,
    WholeReply,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    opened: Instant,
    awaits: Awaits,
    model: usize,
    prompt_tokens: f64,
    /// The most that a healthy engine could take to read them.
    reading_seconds: f64,
    /// Its model has not answered lately, and the engine has not yet taken the request.
    cold: bool,
    /// The engine was already silent when it arrived, so it cannot be the cause.
    latecomer: bool,
    probe: bool,
}

/// What is left of the requests that gave up since the last output.
#[derive(Clone, Copy, Debug, Default)]
struct Silence {
    /// Its length up to [`Backlog::counted_to`].
    banked: Duration,
    gave_up: u64,
    overdue: usize,
    causes: Causes,
    /// The engine has taken a request, which it does not while it loads a model.
    accepted: bool,
    hung_since: Option<Instant>,
}

/// What a set of requests says about a silence.
#[derive(Clone, Copy, Debug, Default)]
struct Causes {
    /// Every step of a healthy engine would have shown.
    steps_stopped: bool,
    whole_reply: bool,
    cold: bool,
    prompt_tokens: f64,
    reading_seconds: f64,
}

#[derive(Debug)]
pub struct Backlog {
    pub hung_after: Duration,
    last_id: u64,
    /// The oldest first.
    open: BTreeMap<u64, Entry>,
    last_output: Option<Instant>,
    counted_to: Instant,
    silence: Silence,
    /// When each model last answered.
    answered: [Option<Instant>; MODELS],
    /// The most uncached prompt tokens a second that each model has read since it was loaded.
    prefill_speed: [f64; MODELS],
    /// The mean time of recent whole replies, and how many it rests on.
    usual_reply: (Duration, u32),
    /// The longest recent silence that ended well, and when it did.
    healthy_silence: (Duration, Instant),
    /// Requests from before this were held up by a hang, and teach nothing.
    recovered: Instant,
    /// Whether a request has been seen to get output beside an earlier one.
    batches: bool,
}

impl Backlog {
    pub fn new(hung_after: Duration, now: Instant) -> Self {
        Self {
            hung_after,
            last_id: 0,
            open: BTreeMap::new(),
            last_output: None,
            counted_to: now,
            silence: Silence::default(),
            answered: [None; MODELS],
            prefill_speed: [0.0; MODELS],
            usual_reply: (Duration::ZERO, 0),
            healthy_silence: (Duration::ZERO, now),
            recovered: now,
            batches: false,
        }
    }

    /// Takes in the output that came without the lock. Call it before anything else.
    pub fn catch_up(&mut self, last_output: Option<Instant>, now: Instant) {
        if let Some(at) = last_output.filter(|_| last_output > self.last_output) {
            self.last_output = last_output;
            self.end_silence(at);
        }
        let idle = now.saturating_duration_since(self.counted_to);
        if self.open.is_empty() && idle >= FORGOTTEN_AFTER.max(self.hung_after) {
            self.end_silence(now);
        }
    }

    pub fn open(&mut self, request: &Request, probe: bool, now: Instant) -> u64 {
        let model = place_of_model(request);
        let first_in_line = self.open.is_empty() && self.silence.overdue + 1 < WITNESSES;
        let cold =
            self.answered[model].is_none_or(|at| now.saturating_duration_since(at) >= KEPT_LOADED);
        if cold {
            self.prefill_speed[model] = 0.0;
        }
        let prompt_tokens = request.estimated_prompt_tokens as f64;
        let slowest = SLOW_PREFILL.max(self.prefill_speed[model] / LONG_PROMPT_COST);
        let entry = Entry {
            opened: now,
            awaits: Awaits::start(request.streamed),
            model,
            prompt_tokens,
            reading_seconds: prompt_tokens / slowest,
            cold,
            latecomer: !first_in_line && self.silence(now) > self.moment(),
            probe,
        };
        self.last_id += 1;
        self.open.insert(self.last_id, entry);
        self.last_id
    }

    pub fn accept(&mut self, id: u64, streamed: bool) {
        if let Some(entry) = self.open.get_mut(&id) {
            (entry.awaits, entry.cold) = (Awaits::start(streamed), false);
            self.silence.accepted = true;
        }
    }

    pub fn first_output(&mut self, id: u64, now: Instant) {
        if let Some(entry) = self.open.get_mut(&id) {
            (entry.awaits, entry.cold) = (Awaits::NextOutput, false);
            let entry = *entry;
            self.learn(id, &entry, now);
        }
    }

    /// From here on, a stream's silence may be its client's doing.
    pub fn untime(&mut self, id: u64, now: Instant) {
        let entry = self.open.get(&id);
        if entry.is_some_and(|entry| entry.awaits != Awaits::WholeReply) {
            self.close(id, End::GaveUp, now);
        }
    }

    pub fn close(&mut self, id: u64, end: End, now: Instant) {
        if let Some(entry) = self.open.get(&id).copied() {
            if entry.awaits == Awaits::NextOutput {
                self.answered[entry.model] = self.last_output;
            }
            match end {
                End::Answered => self.learn(id, &entry, now),
                End::GaveUp => self.bank(&entry, now),
                End::TurnedAway | End::Failed => {}
            }
            self.forget(id);
        }
        // A hung engine with a full queue also fails requests, but leaves others waiting.
        let waiting = |entry: &Entry| now.saturating_duration_since(entry.opened) > self.moment();
        if end == End::Failed && !self.open.values().next().is_some_and(waiting) {
            self.end_silence(now);
        }
    }

    /// The engine read this request's prompt at least so fast.
    pub fn read_prompt(&mut self, request: &Request, tokens_per_second: f64) {
        let fastest = &mut self.prefill_speed[place_of_model(request)];
        *fastest = fastest.max(tokens_per_second);
    }

    pub fn forget(&mut self, id: u64) {
        self.open.remove(&id);
    }

    pub fn stuck(&mut self) {
        self.silence.causes.steps_stopped = true;
    }

    /// Whatever answers next has its models to load.
    pub fn restart(&mut self, now: Instant) {
        self.answered = [None; MODELS];
        self.end_silence(now);
    }

    pub fn is_owed(&self) -> bool {
        !self.open.is_empty()
    }

    /// If many streams get nothing from an engine that steps, its output is lost on the way out.
    pub fn could_hide_work(&self, now: Instant) -> bool {
        let mut open = self.open.values();
        open.any(|entry| entry.awaits == Awaits::WholeReply) || self.witnesses(now) < WITNESSES
    }

    pub fn has_room(&self) -> bool {
        self.batches || self.open.is_empty()
    }

    pub fn silence(&self, now: Instant) -> Duration {
        let owed = |since| now.saturating_duration_since(since);
        self.silence.banked + self.owed_since().map_or(Duration::ZERO, owed)
    }

    /// Once hung, it stays so until the silence ends.
    pub fn hang(&mut self, now: Instant) -> Option<Hang> {
        let silent = self.silence(now);
        if !self.is_hung() && silent >= self.hung_after && silent >= self.explained(now) {
            self.silence.hung_since = now.checked_sub(silent);
        }
        Some(Hang {
            since: self.silence.hung_since?,
            silent,
            unanswered: self.silence.gave_up + self.open.len() as u64,
        })
    }

    /// The longest silence that a healthy engine could keep with these requests.
    fn explained(&self, now: Instant) -> Duration {
        let mut open = Causes::default();
        for entry in self.open.values() {
            self.add_cause(&mut open, entry, now);
        }
        let left = self.silence.causes;
        let reading = |seconds: f64| Duration::from_secs_f64(seconds).min(LONGEST_REQUEST);
        if open.steps_stopped || left.steps_stopped {
            return reading(open.prompt_tokens / BLOCKING_PREFILL);
        }
        let whole_reply = open.whole_reply || left.whole_reply;
        let witnesses = self.witnesses(now);
        let few_witnesses = witnesses < WITNESSES;
        let loading = (open.cold || left.cold) && !self.silence.accepted;
        let (healthy, learned_at) = self.healthy_silence;
        let remembered = now.saturating_duration_since(learned_at) < REMEMBERED_FOR;
        [
            (true, reading(open.reading_seconds)),
            (few_witnesses, reading(left.reading_seconds)),
            (loading, self.hung_after.saturating_mul(LOADING)),
            (whole_reply && few_witnesses, LONGEST_REQUEST),
            (whole_reply && witnesses == 0, Duration::MAX),
            (whole_reply, self.usual_reply.0 * 5),
            (remembered, (healthy * 2).min(LONGEST_REQUEST)),
        ]
        .into_iter()
        .filter_map(|(applies, time)| applies.then_some(time))
        .max()
        .unwrap_or_default()
    }

    fn add_cause(&self, causes: &mut Causes, entry: &Entry, now: Instant) {
        if entry.awaits == Awaits::NextOutput {
            causes.steps_stopped |= self.waited(entry, now) > self.moment();
        } else if !entry.latecomer || Some(entry.opened) <= self.last_output {
            causes.whole_reply |= entry.awaits == Awaits::WholeReply;
            causes.cold |= entry.cold;
            causes.prompt_tokens = causes.prompt_tokens.max(entry.prompt_tokens);
            causes.reading_seconds = causes.reading_seconds.max(entry.reading_seconds);
        }
    }

    /// The overdue requests. Until the usual time is known, a batch sent at once counts as one.
    fn witnesses(&self, now: Instant) -> usize {
        // A probe is known to be short, so it needs no others.
        let mut probes = self.open.values().filter(|entry| entry.probe);
        if probes.any(|probe| self.waited(probe, now) >= self.hung_after / 2) {
            return WITNESSES;
        }
        let overdue = self.open.values().filter(|e| self.is_overdue(e, now));
        let mut arrivals: Vec<_> = overdue.map(|entry| entry.opened).collect();
        if self.usual_reply.1 < USUAL_OVER {
            arrivals.dedup_by(|later, earlier| *later < *earlier + self.moment());
        }
        self.silence.overdue + arrivals.len()
    }

    /// Under overload whole replies come ever later, until clients leave just before they would.
    /// Those clients are no witnesses.
    fn is_overdue(&self, entry: &Entry, now: Instant) -> bool {
        let usual = match entry.awaits {
            Awaits::WholeReply => self.usual_reply.0 * 3 / 2,
            Awaits::FirstOutput | Awaits::NextOutput => Duration::ZERO,
        };
        self.waited(entry, now) > usual.max(self.moment() / 2)
    }

    fn bank(&mut self, entry: &Entry, now: Instant) {
        // A stream that ends while it flows was owed nothing.
        if entry.awaits == Awaits::NextOutput && !self.is_overdue(entry, now) {
            return;
        }
        let mut causes = self.silence.causes;
        self.add_cause(&mut causes, entry, now);
        self.silence = Silence {
            banked: self.silence(now),
            gave_up: self.silence.gave_up + 1,
            overdue: self.silence.overdue + usize::from(self.is_overdue(entry, now)),
            causes,
            ..self.silence
        };
        self.counted_to = self.counted_to.max(now);
    }

    /// The engine has answered this request, at its first output or whole.
    fn learn(&mut self, id: u64, entry: &Entry, now: Instant) {
        self.answered[entry.model] = Some(now);
        self.batches |= self.open.keys().next().is_some_and(|&oldest| oldest < id);
        if self.is_hung() || entry.opened < self.recovered {
            return;
        }
        let (silent, (longest, learned_at)) = (self.silence(now), self.healthy_silence);
        // A first load is not how the engine goes on.
        let first = self.last_output.is_none();
        let stale = now.saturating_duration_since(learned_at) >= REMEMBERED_FOR;
        if !first && (silent >= longest || stale) {
            self.healthy_silence = (silent, now);
        }
        if entry.awaits == Awaits::WholeReply {
            let (mean, count) = self.usual_reply;
            let count = (count + 1).min(USUAL_OVER);
            let time = now.saturating_duration_since(entry.opened);
            self.usual_reply = ((mean * (count - 1) + time) / count, count);
        }
    }

    fn end_silence(&mut self, at: Instant) {
        if self.is_hung() {
            self.recovered = at;
        }
        self.silence = Silence::default();
        self.counted_to = self.counted_to.max(at);
    }

    fn is_hung(&self) -> bool {
        self.silence.hung_since.is_some()
    }

    fn owed_since(&self) -> Option<Instant> {
        let oldest = self.open.values().next()?;
        Some(oldest.opened.max(self.counted_to))
    }

    /// How long this request has waited since the last output.
    fn waited(&self, entry: &Entry, now: Instant) -> Duration {
        now.saturating_duration_since(self.last_output.unwrap_or(entry.opened).max(entry.opened))
    }

    /// A time that is short beside a hang.
    pub fn moment(&self) -> Duration {
        self.hung_after / 10
    }
}

fn place_of_model(request: &Request) -> usize {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&request.model);
    (hash % MODELS as u64) as usize
}

impl Awaits {
    fn start(streamed: bool) -> Self {
        match streamed {
            true => Self::FirstOutput,
            false => Self::WholeReply,
        }
    }
}
