//! The true capacity of a simulated engine, as a load test would find it.

use std::time::Duration;

use toktach::metrics::SloTargets;
use toktach::sim::Engine;

use super::exchange::Ask;
use super::replica::{Setup, job};

/// Fewer requests are repeated, or an engine could absorb them all as one burst.
const LEAST_IN_LAP: usize = 500;

impl Setup {
    /// The highest rate at which 95% of these requests meet both targets, to within 1%. Each comes
    /// with the wait before it, in any unit.
    pub fn highest_rate(&self, requests: &[(f64, Ask)], targets: SloTargets) -> Option<f64> {
        let (mut met, mut missed) = (1.0_f64, 1.0);
        while self.good_share(requests, targets, missed) >= 0.95 {
            (met, missed) = (missed, 2.0 * missed);
        }
        while met == missed || self.good_share(requests, targets, met) < 0.95 {
            (met, missed) = (met / 2.0, met);
            if met < 0.01 {
                return None;
            }
        }
        while missed > 1.01 * met {
            let rate = (met * missed).sqrt();
            match self.good_share(requests, targets, rate) >= 0.95 {
                true => met = rate,
                false => missed = rate,
            }
        }
        Some(met)
    }

    /// They are played twice over, and judged from the middle of one lap to that of the next.
    pub fn good_share(&self, requests: &[(f64, Ask)], targets: SloTargets, rate: f64) -> f64 {
        let count = LEAST_IN_LAP.next_multiple_of(requests.len());
        let waits: f64 = requests.iter().map(|request| request.0).sum();
        let unit = requests.len() as f64 / rate / waits;
        let mut engine = Engine::with_timing(self.limits, self.timing.clone(), 0);
        let mut arrivals = requests
            .iter()
            .cycle()
            .take(2 * count)
            .enumerate()
            .peekable();
        let (mut now, mut due, mut good) = (0.0, 0.0, 0);
        loop {
            while let Some((number, (_, ask))) = arrivals.next_if(|_| due <= now) {
                engine.submit_cached(job(ask), ask.cached, (number, due, None, ask.output));
                due += arrivals.peek().map_or(0.0, |(_, next)| next.0 * unit);
            }
            match engine.begin_step() {
                Some(length) => now += length.as_secs_f64(),
                None if arrivals.peek().is_some() => now = due,
                None => return f64::from(good) / count as f64,
            }
            engine.end_step(|(number, arrived, first_token, tokens), progress| {
                let first_token = *first_token.get_or_insert(now);
                if progress.finished && (count / 2..count / 2 + count).contains(number) {
                    let punctual = Duration::from_secs_f64(first_token - *arrived)
                        <= targets.time_to_first_token;
                    let fast = f64::from(*tokens - 1) >= targets.output_speed * (now - first_token);
                    good += u32::from(punctual && (fast || *tokens < 16));
                }
                true
            });
        }
    }
}
