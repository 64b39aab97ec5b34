//! Threads that tokenize large texts away from the forwarding path.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, iter, thread};

use parking_lot::{Condvar, Mutex};

type Job = Box<dyn FnOnce() + Send>;

/// A queue of jobs, bounded by the bytes of text that they hold.
pub struct Pool {
    /// Dropping it ends the threads, once they have run what is queued.
    jobs: Sender<(usize, Job)>,
    backlog: Arc<Backlog>,
    backlog_limit: usize,
}

#[derive(Default)]
struct Backlog {
    /// Of queued and running jobs.
    bytes: Mutex<usize>,
    emptied: Condvar,
}

impl Pool {
    pub fn start(threads: usize, backlog_limit: usize) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (queue, backlog) = (Arc::new(Mutex::new(queue)), Arc::<Backlog>::default());
        for _ in 0..threads {
            let (queue, backlog) = (queue.clone(), backlog.clone());
            thread::Builder::new()
                .name("tokenize".into())
                .spawn(move || work(&queue, &backlog))?;
        }
        Ok(Self {
            jobs,
            backlog,
            backlog_limit,
        })
    }

    /// Queues `job(input)`, which holds this many bytes, or hands `input` back if there is no room.
    pub fn submit<T: Send + 'static>(&self, bytes: usize, input: T, job: fn(T)) -> Result<(), T> {
        let bytes = bytes.max(1);
        let mut backlog = self.backlog.bytes.lock();
        if *backlog + bytes > self.backlog_limit {
            return Err(input);
        }
        *backlog += bytes;
        drop(backlog);
        // The threads outlive the sender, so this cannot fail.
        let _ = self.jobs.send((bytes, Box::new(move || job(input))));
        Ok(())
    }

    /// Blocks until every job has run, or for this long. Says whether they all have.
    pub fn wait_until_empty(&self, limit: Duration) -> bool {
        let (mut bytes, emptied) = (self.backlog.bytes.lock(), &self.backlog.emptied);
        emptied.wait_while_for(&mut bytes, |bytes| *bytes > 0, limit);
        *bytes == 0
    }
}

fn work(queue: &Mutex<Receiver<(usize, Job)>>, backlog: &Backlog) {
    yield_to_traffic();
    // In a closure, so that the queue is not locked while a job runs.
    for (bytes, job) in iter::from_fn(|| queue.lock().recv().ok()) {
        // The panic hook has reported it, and the other jobs still need this thread.
        let _ = catch_unwind(AssertUnwindSafe(job));
        let mut left = backlog.bytes.lock();
        *left -= bytes;
        if *left == 0 {
            backlog.emptied.notify_all();
        }
    }
}

/// Lowers this thread's priority. Elsewhere than Linux the call would lower the whole process's.
fn yield_to_traffic() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_is_bounded_and_a_panic_frees_its_share() {
        let pool = Pool::start(1, 100).unwrap();
        let (release, held) = mpsc::channel::<()>();
        pool.submit(80, held, |held| held.recv().unwrap()).unwrap();
        assert_eq!(pool.submit(21, "refused", drop), Err("refused"));
        assert!(!pool.wait_until_empty(Duration::ZERO));

        drop(release);
        assert!(pool.wait_until_empty(Duration::from_secs(60)));
        let (done, ran) = mpsc::channel();
        pool.submit(100, done, |done| done.send(()).unwrap())
            .unwrap();
        ran.recv().unwrap();
    }
}
