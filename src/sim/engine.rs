//! Continuous batching, with no clock: the caller lets each step's time pass.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

/// How many prompt prefixes the cache holds.
const CACHED_PREFIXES: usize = 64;
/// The most tokens that speculative decoding yields in one step.
const MOST_TOKENS_PER_STEP: u32 = 4;

/// The hardware and the model. A step takes the sum of the four costs, which are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Profile {
    /// Reading the weights.
    pub per_step: f64,
    pub per_sequence: f64,
    /// Reading the attention cache of each decoding sequence.
    pub per_context_token: f64,
    pub per_prompt_token: f64,
    /// The most prompt tokens in one step.
    pub prefill_chunk: u32,
    pub max_batch: usize,
    pub max_queue: usize,
    /// Each step is longer or shorter by up to this fraction.
    pub jitter: f64,
}

impl Default for Profile {
    /// About 80 tokens per second for one short stream, and 30 each in a full batch.
    fn default() -> Self {
        Self {
            per_step: 12e-3,
            per_sequence: 4e-4,
            per_context_token: 2.5e-7,
            per_prompt_token: 1e-4,
            prefill_chunk: 2048,
            max_batch: 32,
            max_queue: 128,
            jitter: 0.1,
        }
    }
}

/// The start of a prompt that other requests may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    pub hash: u64,
    pub tokens: u32,
}

/// One sequence to generate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    /// Includes the prefix.
    pub prompt_tokens: u32,
    pub prefix: Option<Prefix>,
    pub output_tokens: u32,
    /// The chance that each drafted token is accepted; 0 without speculative decoding.
    pub draft_acceptance: f64,
}

/// What a step produced for one sequence, and its totals so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub new_tokens: u32,
    pub finished: bool,
    pub cached_tokens: u32,
    pub prefill_time: Duration,
    pub decode_time: Duration,
}

#[derive(Debug)]
struct Sequence<T> {
    job: Job,
    unread: u32,
    generated: u32,
    progress: Progress,
    client: T,
}

/// The scheduler. `T` is whatever the caller needs to deliver a sequence's tokens.
///
/// Call [`begin_step`](Self::begin_step), let that long pass, then [`end_step`](Self::end_step).
/// Jobs may be submitted at any time.
#[derive(Debug)]
pub struct Engine<T> {
    profile: Profile,
    slowdown: f64,
    rng: Rng,
    queue: VecDeque<(Job, T)>,
    batch: Vec<Sequence<T>>,
    /// The most recently used comes last.
    cache: VecDeque<Prefix>,
}

impl<T> Engine<T> {
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self {
            profile,
            slowdown: 1.0,
            rng: Rng::with_seed(seed),
            queue: VecDeque::new(),
            batch: Vec::new(),
            cache: VecDeque::new(),
        }
    }

    /// Makes steps take this many times as long: at 1.25 the engine loses 20% of its speed.
    pub fn set_slowdown(&mut self, factor: f64) {
        self.slowdown = factor;
    }

    /// Whether the queue is at its limit, so that a server would refuse the next job.
    pub fn is_full(&self) -> bool {
        self.queue.len() >= self.profile.max_queue
    }

    pub fn submit(&mut self, job: Job, client: T) {
        self.queue.push_back((job, client));
    }

    /// Admits what fits, and says how long the step takes; `None` if there is nothing to do.
    pub fn begin_step(&mut self) -> Option<Duration> {
        while self.batch.len() < self.profile.max_batch
            && let Some((job, client)) = self.queue.pop_front()
        {
            let cached_tokens = job.prefix.map_or(0, |prefix| self.look_up(prefix));
            self.batch.push(Sequence {
                job,
                unread: job.prompt_tokens.saturating_sub(cached_tokens).max(1),
                generated: 0,
                progress: Progress {
                    cached_tokens,
                    ..Progress::default()
                },
                client,
            });
        }
        if self.batch.is_empty() {
            return None;
        }
        let profile = self.profile;
        let mut seconds = profile.per_step;
        let mut budget = profile.prefill_chunk;
        for sequence in &mut self.batch {
            if sequence.unread > 0 {
                let chunk = sequence.unread.min(budget);
                budget -= chunk;
                sequence.unread -= chunk;
                seconds += profile.per_prompt_token * f64::from(chunk);
            } else {
                let context = f64::from(sequence.job.prompt_tokens) + f64::from(sequence.generated);
                seconds += profile.per_sequence + profile.per_context_token * context;
            }
        }
        let jitter = 1.0 + profile.jitter * (2.0 * self.rng.f64() - 1.0);
        let length = Duration::from_secs_f64(seconds * jitter * self.slowdown);
        for sequence in &mut self.batch {
            match sequence.generated {
                0 => sequence.progress.prefill_time += length,
                _ => sequence.progress.decode_time += length,
            }
        }
        Some(length)
    }

    /// Hands out the step's tokens. `deliver` returns false to cancel its sequence.
    pub fn end_step(&mut self, mut deliver: impl FnMut(&mut T, Progress) -> bool) {
        let rng = &mut self.rng;
        self.batch.retain_mut(|sequence| {
            if sequence.unread > 0 {
                return true;
            }
            let mut tokens = 1;
            while sequence.generated > 0
                && tokens < MOST_TOKENS_PER_STEP
                && rng.f64() < sequence.job.draft_acceptance
            {
                tokens += 1;
            }
            let remaining = sequence.job.output_tokens - sequence.generated;
            sequence.progress.new_tokens = tokens.min(remaining);
            sequence.progress.finished = tokens >= remaining;
            sequence.generated += sequence.progress.new_tokens;
            deliver(&mut sequence.client, sequence.progress) && !sequence.progress.finished
        });
    }

    /// How many of the prefix's tokens are cached. It is cached from now on.
    fn look_up(&mut self, prefix: Prefix) -> u32 {
        let found = self.cache.iter().position(|&cached| cached == prefix);
        match found {
            Some(index) => drop(self.cache.remove(index)),
            None if self.cache.len() == CACHED_PREFIXES => drop(self.cache.pop_front()),
            None => {}
        }
        self.cache.push_back(prefix);
        found.map_or(0, |_| prefix.tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: Profile = Profile {
        per_step: 0.010,
        per_sequence: 0.002,
        per_context_token: 0.0,
        per_prompt_token: 0.001,
        prefill_chunk: 100,
        max_batch: 2,
        max_queue: 3,
        jitter: 0.0,
    };

    fn job(prompt_tokens: u32, output_tokens: u32) -> Job {
        Job {
            prompt_tokens,
            prefix: None,
            output_tokens,
            draft_acceptance: 0.0,
        }
    }

    /// Each step's length in milliseconds, and who got a token.
    fn run(engine: &mut Engine<char>) -> Vec<(u64, String)> {
        let step = || {
            let length = engine.begin_step()?;
            let mut served = String::new();
            engine.end_step(|client, _| {
                served.push(*client);
                true
            });
            Some(((length.as_secs_f64() * 1e3).round() as u64, served))
        };
        std::iter::from_fn(step).collect()
    }

    #[test]
    fn prefill_is_chunked_and_delays_the_batch_while_the_rest_queue() {
        let mut engine = Engine::new(PROFILE, 0);
        engine.submit(job(50, 4), 'a');
        engine.submit(job(100, 2), 'b');
        engine.submit(job(10, 1), 'c');
        assert!(engine.is_full());
        let steps = [(110, "a"), (62, "ab"), (14, "ab"), (22, "ac")];
        assert_eq!(run(&mut engine), steps.map(|(ms, who)| (ms, who.into())));
    }

    #[test]
    fn a_cached_prefix_is_not_read_again() {
        let mut engine = Engine::new(PROFILE, 0);
        let prefix = Some(Prefix {
            hash: 7,
            tokens: 80,
        });
        for expected in [100, 20] {
            let shared = Job {
                prefix,
                ..job(90, 1)
            };
            engine.submit(shared, 'a');
            assert_eq!(run(&mut engine)[0].0, expected);
        }
    }

    #[test]
    fn context_and_slowdown_lengthen_a_step() {
        let profile = Profile {
            per_context_token: 0.001,
            ..PROFILE
        };
        let mut engine = Engine::new(profile, 0);
        engine.set_slowdown(2.0);
        engine.submit(job(10, 3), 'a');
        let lengths: Vec<u64> = run(&mut engine).into_iter().map(|step| step.0).collect();
        assert_eq!(lengths, [40, 46, 48]);
    }

    #[test]
    fn the_seed_decides_the_run() {
        let with_seed = |seed| {
            let mut engine = Engine::new(Profile::default(), seed);
            engine.submit(job(100, 50), 'a');
            run(&mut engine)
        };
        assert_eq!(with_seed(1), with_seed(1));
        assert_ne!(with_seed(1), with_seed(2));
    }
}
