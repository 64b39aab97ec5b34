//! Moves a request's body from the client into its pipe.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::failure::Failure;
use super::guard::Guard;
use super::pipe;

/// hyper hands over a large read in small pieces. Up to this much is put together again, so that
/// it goes out in one write.
const GATHER_BYTES: usize = 64 << 10;

type Next = Option<hyper::Result<Frame<Bytes>>>;

/// `patience` is how long the client may be silent. If the upstream stops taking the body, the
/// watch still sees the rest.
pub async fn upload(
    mut incoming: Incoming,
    pipe: pipe::Sender,
    guard: &Guard,
    patience: Option<Duration>,
) -> Result<(), Failure> {
    let mut gathered = Vec::new();
    let pass_on = |bytes: Vec<u8>| {
        if !bytes.is_empty() {
            guard.show(|watch| watch.request_bytes(&bytes));
            pipe.push(bytes);
        }
    };
    let (trailers, arrived) = loop {
        let at_hand = match gathered.len() {
            ..GATHER_BYTES => next_at_hand(&mut incoming).await,
            _ => None,
        };
        let next = match at_hand {
            Some(next) => next,
            None => {
                pass_on(std::mem::take(&mut gathered));
                poll_fn(|cx| pipe.poll_room(cx)).await;
                let next = timeout(patience.unwrap_or(Duration::MAX), incoming.frame());
                next.await.map_err(|_| stalled())?
            }
        };
        let Some(frame) = next.transpose().map_err(|_| malformed())? else {
            break (None, Instant::now());
        };
        match frame.into_data() {
            Ok(bytes) if gathered.is_empty() => {
                let expected = incoming.size_hint().lower().min(GATHER_BYTES as u64);
                gathered.reserve_exact(bytes.len() + expected as usize);
                gathered.extend_from_slice(&bytes);
            }
            Ok(bytes) => gathered.extend_from_slice(&bytes),
            Err(frame) => break (frame.into_trailers().ok().map(Box::new), Instant::now()),
        }
        if incoming.is_end_stream() {
            break (None, Instant::now());
        }
    };
    pass_on(gathered);
    pipe.finish(trailers);
    guard.show(|watch| watch.request_end(arrived));
    Ok(())
}

/// The next frame, if it has arrived or the client's connection brings it in its next turn.
async fn next_at_hand(incoming: &mut Incoming) -> Option<Next> {
    let mut yielded = false;
    poll_fn(|cx| match Pin::new(&mut *incoming).poll_frame(cx) {
        Poll::Ready(next) => Poll::Ready(Some(next)),
        Poll::Pending if std::mem::replace(&mut yielded, true) => Poll::Ready(None),
        Poll::Pending => {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

fn malformed() -> Failure {
    Failure::bad_request("the request's body is malformed or cut short")
}

fn stalled() -> Failure {
    let message = "the rest of the request's body did not arrive in time";
    Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
}
