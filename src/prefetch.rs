//! Asks the processor for memory before it is needed.
//!
//! A stream's state leaves the caches between two of its chunks. Fetched a line at a time, as the
//! code comes upon it, that state costs more than all the work that is done on it.

use std::pin::Pin;
use std::task::{Context, Poll};

const LINE_BYTES: usize = 64;

/// Starts to fetch the value itself, but nothing that it points to.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    let before = start.addr() % LINE_BYTES;
    for offset in (0..before + size_of_val(value)).step_by(LINE_BYTES) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_sub(before).wrapping_add(offset));
    }
}

pin_project_lite::pin_project! {
    /// A future that fetches all of its state whenever it is woken.
    pub struct Prefetched<F> {
        #[pin]
        pub future: F,
    }
}

impl<F: Future> Future for Prefetched<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        prefetch(&*self);
        self.project().future.poll(cx)
    }
}
