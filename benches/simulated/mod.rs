//! A simulated engine behind the real observer and recorder, on virtual time. The evaluations and
//! the tests of `engine/` share it.

// Each of them uses a part.
#![allow(dead_code, unused_imports)]

mod exchange;
mod highest_rate;
mod measured;
mod replica;
mod trace;

use parking_lot::Mutex;

pub use exchange::{Ask, Text};
pub use measured::Measured;
pub use replica::{Gpu, Replica, Setup};
pub use trace::{Arrivals, Mix, Trace};

/// A draw from the standard normal distribution.
pub fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// Does the work for each item on so many threads. The results are in no particular order.
pub fn in_parallel<T, R: Send>(
    jobs: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (waiting, results) = (Mutex::new(items), Mutex::new(Vec::new()));
    let worker = || {
        for result in std::iter::from_fn(|| waiting.lock().next()).map(&work) {
            results.lock().push(result);
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(worker))));
    results.into_inner()
}
