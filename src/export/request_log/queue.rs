//! The bounded queue between traffic and the thread that writes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Line;
use crate::metrics::Counter;

/// At about 1 KB a line, 8 MB; it rides out a disk that pauses for seconds.
const CAPACITY: usize = 8192;

/// Where the thread puts lines. Both calls may block for good.
pub(super) trait Sink: Send + 'static {
    fn append(&mut self, line: &[u8]) -> io::Result<()>;
    fn reopen(&mut self) -> io::Result<()>;
}

pub(super) struct Queue(Arc<Channel>);

struct Channel {
    state: Mutex<State>,
    work: Condvar,
    idle: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Line>,
    /// A line has left the queue, and is neither written nor counted as dropped.
    writing: bool,
    reopen: bool,
    closed: bool,
}

impl Queue {
    pub fn start(sink: impl Sink, dropped: Counter) -> io::Result<Self> {
        let shared = Arc::new(Channel {
            state: Mutex::default(),
            work: Condvar::new(),
            idle: Condvar::new(),
            dropped,
        });
        let writer = Arc::clone(&shared);
        // Never joined: a blocked pipe must not keep the process from exiting.
        thread::Builder::new()
            .name("request-log".into())
            .spawn(move || writer.drain_into(sink))?;
        Ok(Self(shared))
    }

    pub fn push(&self, line: Line) {
        let mut state = self.0.state.lock();
        if state.closed || state.lines.len() >= CAPACITY {
            self.0.dropped.add(1);
        } else {
            state.lines.push_back(line);
            self.0.work.notify_one();
        }
    }

    pub fn reopen(&self) {
        self.0.state.lock().reopen = true;
        self.0.work.notify_one();
    }

    pub fn close(&self, deadline: Duration) {
        let mut state = self.0.state.lock();
        state.closed = true;
        self.0.work.notify_one();
        let busy = |state: &mut State| state.writing || !state.lines.is_empty();
        self.0.idle.wait_while_for(&mut state, busy, deadline);
        let lost =
            mem::take(&mut state.lines).len() as u64 + u64::from(mem::take(&mut state.writing));
        self.0.dropped.add(lost);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_one();
    }
}

impl Channel {
    fn drain_into(&self, mut sink: impl Sink) {
        let mut failing = false;
        let mut state = self.state.lock();
        loop {
            if mem::take(&mut state.reopen) {
                MutexGuard::unlocked(&mut state, || {
                    if let Err(error) = sink.reopen() {
                        tracing::warn!(%error, "cannot reopen the request log");
                    }
                });
            } else if let Some(line) = state.lines.pop_front() {
                state.writing = true;
                let written =
                    MutexGuard::unlocked(&mut state, || write(&line, &mut sink, &mut failing));
                if mem::take(&mut state.writing) && !written {
                    self.dropped.add(1);
                }
            } else {
                self.idle.notify_all();
                if state.closed {
                    return;
                }
                self.work.wait(&mut state);
            }
        }
    }
}

/// Says whether the line was written. A run of failures is reported once, at each end.
fn write(line: &Line, sink: &mut impl Sink, failing: &mut bool) -> bool {
    let result = serde_json::to_vec(line)
        .map_err(io::Error::from)
        .and_then(|mut bytes| {
            bytes.push(b'\n');
            sink.append(&bytes)
        });
    match (&result, mem::replace(failing, result.is_err())) {
        (Err(error), false) => {
            tracing::warn!(%error, "cannot write the request log; dropping lines")
        }
        (Ok(()), true) => tracing::info!("the request log is being written again"),
        _ => {}
    }
    result.is_ok()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Announces each write, then blocks until it is told the result.
    struct Scripted {
        began: mpsc::Sender<()>,
        results: mpsc::Receiver<io::Result<()>>,
    }

    impl Sink for Scripted {
        fn append(&mut self, _: &[u8]) -> io::Result<()> {
            self.began.send(()).ok();
            self.results.recv().unwrap_or(Ok(()))
        }

        fn reopen(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn line() -> Line {
        serde_json::from_str(
            r#"{"format":"toktach.request","version":1,"time":"2026-01-01T00:00:00Z",
            "api":"openai_chat","streamed":true,"choices":1,"outcome":"ok",
            "estimated_prompt_tokens":1,"duration_seconds":1}"#,
        )
        .unwrap()
    }

    fn start() -> (Queue, mpsc::Receiver<()>, mpsc::Sender<io::Result<()>>) {
        let (began, writes) = mpsc::channel();
        let (answer, results) = mpsc::channel();
        let queue = Queue::start(Scripted { began, results }, Counter::default());
        (queue.unwrap(), writes, answer)
    }

    #[test]
    fn a_blocked_sink_holds_up_neither_traffic_nor_shutdown() {
        let (queue, writes, _answer) = start();
        queue.push(line());
        writes.recv().unwrap();
        (0..CAPACITY + 10).for_each(|_| queue.push(line()));
        assert_eq!(queue.0.dropped.get(), 10);
        queue.close(Duration::from_millis(10));
        assert_eq!(queue.0.dropped.get(), CAPACITY as u64 + 11);
    }

    #[test]
    fn a_failed_write_drops_that_line_alone() {
        let (queue, writes, answer) = start();
        for result in [Ok(()), Err(io::ErrorKind::StorageFull.into()), Ok(())] {
            answer.send(result).unwrap();
            queue.push(line());
        }
        queue.close(Duration::from_secs(60));
        assert_eq!(writes.try_iter().count(), 3);
        assert_eq!(queue.0.dropped.get(), 1);
    }
}
