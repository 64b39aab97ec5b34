//! Sends the rest of a chunked reply to an HTTP/1.1 client, once hyper has written its head.
//!
//! Between two chunks hyper has no state worth keeping, and its two buffers are more memory than
//! all the rest of a stream. So the connection drops hyper, and starts it anew for the next request.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::Buf;
use http_body::{Body as _, Frame};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::outlet::Outlet;
use super::pipe::{Body, Broken, Parcel};

pub struct Stream {
    pub body: Body,
    /// Whether the connection may take another request afterwards.
    pub keep_alive: bool,
}

/// Fails if the client leaves. Also if the body breaks, once every byte before the break is out.
pub async fn send(body: Body, outlet: &Outlet) -> io::Result<()> {
    body.allow_direct_writes(outlet.clone());
    let mut writing = pin!(write(body, outlet));
    poll_fn(|cx| match writing.as_mut().poll(cx) {
        Poll::Pending => outlet.check_client_is_there(cx).map(|()| Poll::Pending)?,
        done => done,
    })
    .await
}

async fn write(mut body: Body, mut outlet: &Outlet) -> io::Result<()> {
    let end: &[u8] = loop {
        let parcel = match next_frame(&mut body, outlet).await? {
            Some(Ok(frame)) => frame.into_data().ok(),
            Some(Err(broken)) => return outlet.flush().await.and(Err(io::Error::other(broken))),
            None => None,
        };
        // Trailers end the body too. A reply that announced any has stayed with hyper.
        let Some(parcel) = parcel else {
            break b"0\r\n\r\n";
        };
        let size = format!("{:X}\r\n", parcel.remaining());
        let is_last = body.is_end_stream();
        let after: &[u8] = if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" };
        // The parcel outlives the write, which keeps the exchange from writing inside this chunk.
        let mut chunk = size.as_bytes().chain(parcel).chain(after);
        outlet.write_all_buf(&mut chunk).await?;
        if is_last {
            break b"";
        }
    };
    outlet.write_all(end).await?;
    outlet.flush().await
}

/// While it waits, it finishes any chunk that the exchange could only partly write.
async fn next_frame(
    body: &mut Body,
    mut outlet: &Outlet,
) -> io::Result<Option<Result<Frame<Parcel>, Broken>>> {
    poll_fn(|cx| {
        // The body first, so that it has this task's waker by the time the outlet is looked at.
        let frame = Pin::new(&mut *body).poll_frame(cx);
        if frame.is_pending() {
            let _ = Pin::new(&mut outlet).poll_flush(cx)?;
        }
        frame.map(Ok)
    })
    .await
}
