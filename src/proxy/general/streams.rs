//! Runs the tasks of a client's HTTP/2 streams, so that one stream can be ended from outside.
//!
//! While a client keeps a stream's window shut, its body is not polled and so cannot fail.

use futures_util::future::{AbortHandle, abortable};

tokio::task_local! {
    static STREAM: AbortHandle;
}

#[derive(Clone)]
pub struct Executor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        let (task, handle) = abortable(task);
        tokio::spawn(STREAM.scope(handle, task));
    }
}

/// Resets the stream whose task this is. `None` over HTTP/1.
pub fn current() -> Option<AbortHandle> {
    STREAM.try_with(Clone::clone).ok()
}
