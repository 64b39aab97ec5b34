//! The step indexes, and what the profile learns.

use toktach::engine::Phase::{self, Decode, Prefill};
use toktach::engine::Unjudged;
use toktach::metrics::CounterId::{StepActual, StepExpected, StepUnjudged};
use toktach::sim::Profile;

use crate::simulated::{Mix, Replica, Trace};
use crate::{LIMITS, assert_within, setup};

pub struct Pool {
    pub replica: Replica,
    pub mix: Mix,
    pub rate: f64,
    trace: Trace,
}

impl Pool {
    /// A small engine at about a third of its capacity.
    pub fn new(mix: Mix) -> Self {
        let limits = Profile {
            per_step: 0.04,
            per_sequence: 1e-3,
            per_context_token: 2e-6,
            per_prompt_token: 2e-4,
            jitter: 0.03,
            ..LIMITS
        };
        Self {
            replica: Replica::new(&setup(limits), 7),
            mix,
            rate: 0.7,
            trace: Trace::made_up(1500.0, 40.0),
        }
    }

    pub fn learned() -> Self {
        let mut pool = Self::new(Mix::default());
        pool.serve(25);
        pool
    }

    pub fn serve(&mut self, minutes: u32) {
        let mut arrivals = self.trace.arrivals(self.replica.now as u64);
        self.replica.serve(
            60.0 * f64::from(minutes),
            self.rate,
            &mut arrivals,
            &self.mix,
        );
    }

    /// Serves so many minutes, and returns their index by the counters.
    fn counted_index(&mut self, phase: Phase, minutes: u32) -> f64 {
        let read = |pool: &Self| {
            [StepExpected, StepActual].map(|id| pool.replica.total(id, &[phase.into()]))
        };
        let before = read(self);
        self.serve(minutes);
        let after = read(self);
        (after[0] - before[0]) / (after[1] - before[1])
    }

    fn slow_phases(&self) -> [bool; 2] {
        [Decode, Prefill].map(|phase| self.replica.verdict(phase).is_slow())
    }
}

#[test]
fn it_judges_within_five_minutes_of_steady_traffic_even_of_tool_calls() {
    for tool_calls in [0.0, 1.0] {
        let mut pool = Pool::new(Mix {
            tool_calls,
            output: 3.0,
            ..Mix::default()
        });
        pool.rate = 0.4;
        pool.serve(5);
        assert!(pool.replica.total(StepUnjudged, &["decode", "learning"]) > 0.0);
        assert_within(0.01, pool.replica.verdict(Decode).index.unwrap(), 1.0);
    }
}

#[test]
fn the_hidden_tokens_of_tool_calls_are_in_their_context() {
    let mut pool = Pool::new(Mix {
        input: 0.1,
        output: 10.0,
        ..Mix::default()
    });
    pool.rate = 0.4;
    pool.serve(40);
    pool.mix.tool_calls = 0.6;
    pool.serve(2);
    assert_within(0.005, pool.counted_index(Decode, 6), 1.0);
}

#[test]
fn tool_calls_that_saturate_the_engine_with_prompts_are_no_slowdown() {
    let mut pool = Pool::new(Mix::default());
    let limits = Profile {
        per_step: 0.04,
        per_prompt_token: 2e-4,
        prefill_chunk: 256,
        ..LIMITS
    };
    pool.replica = Replica::new(&setup(limits), 7);
    (pool.rate, pool.mix.output) = (0.8, 3.0);
    pool.serve(30);
    (pool.rate, pool.mix.output, pool.mix.tool_calls) = (2.5, 1.0, 1.0);
    for _ in 0..8 {
        pool.serve(1);
        let index = pool.replica.verdict(Decode).index;
        assert!(index.is_none_or(|index| index > 0.97), "{index:?}");
    }
}

#[test]
fn a_slowdown_is_named_by_its_phase_and_its_size() {
    for (phase, factor, slow) in [
        (Decode, 1.07, [true, false]),
        (Prefill, 1.15, [false, true]),
        (Decode, 1.5, [true, false]),
    ] {
        let mut pool = Pool::learned();
        pool.replica.slowdown[phase as usize] = factor;
        pool.serve(1);
        let index = pool.counted_index(phase, 9);
        assert_eq!(pool.slow_phases(), slow, "{phase:?} by {factor}");
        assert_within(0.015, index, 1.0 / factor);
    }
}

#[test]
fn the_counters_and_the_verdict_give_the_same_index() {
    let mut pool = Pool::learned();
    pool.replica.slowdown = [1.1, 1.0];
    pool.serve(1);
    let index = pool.counted_index(Decode, 4);
    assert_within(0.001, index, pool.replica.verdict(Decode).index.unwrap());
}

#[test]
fn a_slowdown_is_never_learned_until_it_is_accepted() {
    let mut pool = Pool::learned();
    pool.replica.slowdown = [1.07, 1.0];
    pool.serve(10);
    let profile = pool.replica.metrics.monitor().profile();
    for rate in [0.0, 1.5, 0.7] {
        pool.rate = rate;
        pool.serve(20);
    }
    assert_eq!(pool.slow_phases(), [true, false]);
    assert_eq!(pool.replica.metrics.monitor().profile(), profile);

    pool.replica.metrics.monitor().accept();
    assert_eq!(pool.slow_phases(), [false, false]);
    pool.serve(6);
    assert_within(0.01, pool.replica.verdict(Decode).index.unwrap(), 1.0);
}

#[test]
fn a_short_dip_is_no_slowdown() {
    let mut pool = Pool::learned();
    pool.replica.slowdown = [1.3, 1.3];
    pool.serve(1);
    pool.rate = 0.0;
    for _ in 0..10 {
        pool.serve(1);
        assert_eq!(pool.slow_phases(), [false, false]);
    }
}

#[test]
fn lulls_of_two_minutes_do_not_hide_a_slowdown() {
    let mut pool = Pool::learned();
    pool.replica.slowdown = [1.2, 1.0];
    for rate in [0.7, 0.0, 0.0, 0.0, 0.7, 0.0, 0.0, 0.0] {
        pool.rate = rate;
        pool.serve(1);
    }
    assert_eq!(pool.slow_phases(), [true, false]);
}

#[test]
fn it_says_why_it_cannot_judge() {
    let usual = Mix::default();
    for (mix, rate, phase, reason) in [
        (usual, 0.0, Decode, Unjudged::TooLittleTraffic),
        (
            Mix {
                cached_count: false,
                ..usual
            },
            0.7,
            Prefill,
            Unjudged::NoCachedCount,
        ),
        (
            Mix {
                usage: 0.0,
                ..usual
            },
            0.7,
            Prefill,
            Unjudged::NoTokenCounts,
        ),
        (
            Mix {
                input: 30.0,
                ..usual
            },
            0.03,
            Prefill,
            Unjudged::NewWorkload,
        ),
        (
            Mix {
                bypassing: 0.2,
                ..usual
            },
            0.7,
            Decode,
            Unjudged::UnseenLoad,
        ),
    ] {
        let mut pool = Pool::learned();
        (pool.mix, pool.rate) = (mix, rate);
        pool.serve(8);
        assert_eq!(pool.replica.verdict(phase).doubt, Some(reason));
        assert_eq!(pool.slow_phases(), [false, false], "{reason:?}");
    }
}

#[test]
fn the_prefill_of_tool_calls_is_not_charged_to_other_prompts_in_overload() {
    let mut pool = Pool::new(Mix::default());
    pool.rate = 4.0;
    pool.serve(12);
    assert!(pool.replica.verdict(Prefill).index.is_some());
    pool.mix.tool_calls = 0.6;
    for _ in 0..6 {
        pool.serve(1);
        let index = pool.replica.verdict(Prefill).index;
        assert!(index.is_none_or(|index| index > 0.9), "{index:?}");
    }
}

#[test]
fn a_sidecar_that_starts_in_overload_learns_it_without_an_alarm() {
    for rate in [2.0, 4.0] {
        let mut pool = Pool::new(Mix::default());
        pool.rate = rate;
        for minute in 0..20 {
            pool.serve(1);
            assert_eq!(pool.slow_phases(), [false, false], "{rate}/s, at {minute}");
        }
        assert_within(0.04, pool.replica.verdict(Prefill).index.unwrap(), 1.0);
    }
}
