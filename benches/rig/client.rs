//! A client that checks every byte of a reply against the request's plan.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::engine::Order;
use super::plan::{self, Fate};
use super::{header, read_head};

#[derive(Debug, PartialEq)]
pub enum End {
    Complete,
    /// The transfer broke off.
    Broken,
    /// The client left on purpose.
    Left(Instant),
    /// Any status but 200, and its body.
    Status(u16, String),
}

#[derive(Debug)]
pub struct Reply {
    pub end: End,
    /// When the whole request had been written.
    pub sent: Instant,
    /// For each token, the time from the engine's write to this client's read.
    pub delays: Vec<Duration>,
}

/// Keeps its connection between requests.
pub struct Client {
    address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            connection: None,
        }
    }

    /// Fails if a byte differs from the plan, or if the proxy gives no reply at all.
    pub async fn send(&mut self, order: &Order) -> Result<Reply> {
        let mut stream = match self.connection.take() {
            Some(stream) => stream,
            None => {
                let stream = TcpStream::connect(self.address).await;
                let stream = stream.context("cannot connect to the proxy")?;
                stream.set_nodelay(true)?;
                BufReader::new(stream)
            }
        };
        let head = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nUser-Agent: bench\r\n\
             Accept: */*\r\nAuthorization: Bearer none\r\nContent-Type: application/json\r\n\
             X-Order: {}\r\nContent-Length: {}\r\n\r\n",
            order.id,
            order.body.len()
        );
        let mut request = bytes::Buf::chain(head.as_bytes(), &order.body[..]);
        stream.write_all_buf(&mut request).await?;
        let (sent, mut delays) = (Instant::now(), Vec::with_capacity(order.plan.tokens));

        if order.plan.fate == Fate::Abandoned {
            order.progress.notified().await;
            if order.plan.tokens == 0 {
                let end = End::Left(Instant::now());
                return Ok(Reply { end, sent, delays });
            }
        }
        let head = read_head(&mut stream).await.context("no reply")?;
        let end = match head.get(9..12).unwrap_or_default().parse()? {
            200 => read_stream(&mut stream, order, &mut delays).await?,
            status => {
                let length = header(&head, "content-length").context("no length")?;
                let mut body = vec![0; length.parse()?];
                stream.read_exact(&mut body).await?;
                End::Status(status, String::from_utf8(body)?)
            }
        };
        if matches!(end, End::Complete | End::Status(..))
            && header(&head, "connection") != Some("close")
        {
            self.connection = Some(stream);
        }
        Ok(Reply { end, sent, delays })
    }
}

async fn read_stream(
    stream: &mut BufReader<TcpStream>,
    order: &Order,
    delays: &mut Vec<Duration>,
) -> Result<End> {
    let plan = &order.plan;
    let (mut unchecked, mut expected, mut line) = (Vec::new(), Vec::new(), String::new());
    loop {
        let Some(size) = read_chunk(stream, &mut line, &mut unchecked).await else {
            ensure!(unchecked.is_empty(), "a reply broke off inside an event");
            return Ok(End::Broken);
        };
        if size == 0 {
            let ending = plan::ending(plan);
            let whole = delays.len() == plan.tokens && unchecked == ending.as_bytes();
            ensure!(whole, "a reply ended cleanly, but not as it was sent");
            return Ok(End::Complete);
        }
        let (now, mut checked) = (plan::stamp_now(), 0);
        while delays.len() < plan.tokens
            && let Some(length) = memchr::memmem::find(&unchecked[checked..], b"\n\n")
        {
            let event = &unchecked[checked..checked + length + 2];
            let stamp = plan::stamp_of(event).context("an event was altered")?;
            expected.clear();
            plan::write_event(&mut expected, order.id, delays.len(), stamp);
            ensure!(event == expected, "an event was altered, lost or misrouted");
            delays.push(Duration::from_nanos(now - stamp));
            checked += event.len();
        }
        unchecked.drain(..checked);
        if plan.fate == Fate::Abandoned && delays.len() == plan.tokens {
            return Ok(End::Left(Instant::now()));
        }
    }
}

/// Appends a chunk to `out` and returns its size, or `None` if the connection ends first.
async fn read_chunk(
    stream: &mut BufReader<TcpStream>,
    line: &mut String,
    out: &mut Vec<u8>,
) -> Option<usize> {
    line.clear();
    stream.read_line(line).await.ok()?;
    let size = usize::from_str_radix(line.trim_end(), 16).ok()?;
    let start = out.len();
    out.resize(start + size + 2, 0);
    stream.read_exact(&mut out[start..]).await.ok()?;
    out.truncate(start + size);
    Some(size)
}
