//! What a connection needs to know of the requests on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Context;

use futures_util::task::AtomicWaker;
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;

use crate::proxy::upstream::link::Link;

#[derive(Default)]
pub struct Requests {
    pub are_http1: bool,
    pub count: AtomicUsize,
    pub speak_http10: AtomicBool,
    /// A reply began before its request had been read, so the client may still be sending.
    pub one_is_unread: AtomicBool,
    /// The connection is being dropped, so a request's body that ends now may not be whole.
    pub are_cut: AtomicBool,
    /// Both ends of a connection that has switched protocols.
    pub tunnel: Mutex<Option<(OnUpgrade, Link)>>,
    open: AtomicUsize,
    on_idle: AtomicWaker,
}

impl Requests {
    pub fn new(are_http1: bool) -> Arc<Self> {
        Arc::new(Self {
            are_http1,
            ..Self::default()
        })
    }

    /// Counts an exchange as open until the result is dropped.
    pub fn open(self: &Arc<Self>) -> impl Send + use<> {
        self.open.fetch_add(1, SeqCst);
        scopeguard::guard(self.clone(), |requests| {
            if requests.open.fetch_sub(1, SeqCst) == 1 {
                requests.on_idle.wake();
            }
        })
    }

    pub fn is_busy(&self) -> bool {
        self.open.load(SeqCst) > 0
    }

    pub fn wake_when_idle(&self, cx: &Context<'_>) {
        self.on_idle.register(cx.waker());
    }

    pub fn speak_http10(&self) -> bool {
        self.speak_http10.load(Relaxed)
    }
}
