//! The two ways to send a row's requests: clients that wait, and arrivals that do not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::tools::bench::endpoint::request::Requests;
use crate::tools::bench::send::exchange::{Attempt, Client, Prepared};
use crate::tools::bench::send::transport::Transport;
use crate::tools::bench::workload::prompts::{Prompt, Prompts};

/// An arrival is worded this long before its time, so that the work does not make it late.
const LEAD: Duration = Duration::from_millis(250);

pub struct Finished {
    pub attempt: Attempt,
    /// The requests that were open when it was sent, itself included.
    pub concurrency: u32,
    /// How long after its time an arrival was sent.
    pub delay: Option<Duration>,
}

/// What the tasks of one row share. The channel closes when the last of them has ended.
pub struct Sender<T> {
    pub client: Arc<Client<T>>,
    pub requests: Requests,
    pub finished: mpsc::Sender<Finished>,
}

/// Lets arrivals through until too many are open, or until it is closed.
#[derive(Default)]
pub struct Valve {
    open: AtomicU32,
    pub overflowed: AtomicBool,
    pub closed: CancellationToken,
}

impl<T: Transport> Sender<T> {
    /// Only an arrival has a time at which it is `due`.
    async fn send(&self, prepared: Prepared, concurrency: u32, due: Option<Instant>) {
        let now = Instant::now();
        let finished = Finished {
            attempt: self.client.send(prepared, due.unwrap_or(now)).await,
            concurrency,
            delay: due.map(|due| now - due),
        };
        self.finished.send(finished).await.ok();
    }
    pub async fn clients(
        self,
        prompts: Prompts,
        count: u32,
        runs: Option<u32>,
        time: Option<Duration>,
    ) {
        let (sender, start, mut tasks) = (Arc::new(self), Instant::now(), JoinSet::new());
        for number in 0..count as usize {
            let (sender, prompts) = (Arc::clone(&sender), prompts.clone());
            tasks.spawn(async move {
                for run in 0..runs.unwrap_or(u32::MAX) as usize {
                    let prompt = prompts.get(run * count as usize + number);
                    let prepared = sender.client.prepare(&sender.requests, &prompt);
                    sender.send(prepared, count, None).await;
                    if time.is_some_and(|time| start.elapsed() >= time) {
                        break;
                    }
                }
            });
        }
        tasks.join_all().await;
    }

    pub async fn arrivals(
        self,
        schedule: impl Iterator<Item = (Duration, Prompt)>,
        max_open: u32,
        valve: Arc<Valve>,
    ) {
        let (sender, mut start, mut tasks) = (Arc::new(self), None, JoinSet::new());
        for (offset, prompt) in schedule {
            let worded = *start.get_or_insert_with(Instant::now) + offset;
            if valve
                .closed
                .run_until_cancelled(sleep_until(worded))
                .await
                .is_none()
            {
                break;
            }
            let prepared = sender.client.prepare(&sender.requests, &prompt);
            let (sender, valve, due) = (Arc::clone(&sender), Arc::clone(&valve), worded + LEAD);
            tasks.spawn(async move {
                sleep_until(due).await;
                let Some(concurrency) = valve.admit(max_open) else {
                    return;
                };
                sender.send(prepared, concurrency, Some(due)).await;
                valve.open.fetch_sub(1, Relaxed);
            });
            while tasks.try_join_next().is_some() {}
            // Behind its schedule this loop never sleeps, and would starve the requests.
            tokio::task::yield_now().await;
        }
        tasks.join_all().await;
    }
}

impl Valve {
    /// How many are open with this one, if it may be sent.
    fn admit(&self, max_open: u32) -> Option<u32> {
        let open = self.open.fetch_add(1, Relaxed) + 1;
        if open > max_open && !self.closed.is_cancelled() {
            self.overflowed.store(true, Relaxed);
            self.closed.cancel();
        }
        (!self.closed.is_cancelled()).then_some(open)
    }
}
