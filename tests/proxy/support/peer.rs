//! One end of an HTTP/1 connection, read and written by hand so that tests see the real bytes.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{soon, until};

pub fn chunk(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

#[derive(Debug)]
pub struct Head {
    pub start: String,
    pub lines: Vec<String>,
}

impl Head {
    pub fn status(&self) -> u16 {
        self.start.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        let fields = self.lines.iter().filter_map(|line| line.split_once(':'));
        let named = fields.filter(|(field, _)| field.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.trim()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let values = self.all(name);
        assert!(values.len() <= 1, "{name} is repeated in {self:?}");
        values.first().copied()
    }
}

pub struct Peer<S = TcpStream>(pub BufReader<S>);

impl Peer {
    pub fn reset(self) {
        let socket = socket2::SockRef::from(self.0.get_ref());
        socket.set_linger(Some(Default::default())).unwrap();
    }

    /// Keeps the kernel from taking a large reply on behalf of a client that is not reading.
    pub fn hold_little(&self) {
        let socket = socket2::SockRef::from(self.0.get_ref());
        socket.set_recv_buffer_size(128 << 10).unwrap();
    }

    /// Waits for a TCP reset, without reading.
    pub async fn assert_reset(&self) {
        let socket = self.0.get_ref();
        until("a reset", || socket.take_error().unwrap().is_some()).await;
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let written = soon("a write", self.0.write_all(bytes.as_ref())).await;
        written.unwrap();
        self.0.flush().await.unwrap();
    }

    /// `None` if the connection ends first.
    async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        soon("a line", self.0.read_line(&mut line)).await.ok()?;
        line.strip_suffix("\r\n").map(str::to_owned)
    }

    /// Up to a blank line: headers or trailers.
    pub async fn fields(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match self.line().await.expect("the connection ended in a head") {
                line if line.is_empty() => return lines,
                line => lines.push(line),
            }
        }
    }

    pub async fn next_head(&mut self) -> Option<Head> {
        Some(Head {
            start: self.line().await?,
            lines: self.fields().await,
        })
    }

    pub async fn head(&mut self) -> Head {
        self.next_head().await.expect("the connection ended")
    }

    pub async fn exactly(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        soon("bytes", self.0.read_exact(&mut bytes)).await.unwrap();
        bytes
    }

    /// Empty for the last chunk, and `None` if the connection ends without one.
    pub async fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.line().await?, 16).unwrap();
        let bytes = self.exactly(size).await;
        if size > 0 {
            assert_eq!(self.exactly(2).await, b"\r\n");
        }
        Some(bytes)
    }

    /// The rest of a chunked body, and its trailers if it ended cleanly.
    pub async fn chunks(&mut self) -> (Vec<u8>, Option<Vec<String>>) {
        let mut body = Vec::new();
        loop {
            match self.chunk().await {
                None => return (body, None),
                Some(last) if last.is_empty() => return (body, Some(self.fields().await)),
                Some(bytes) => body.extend(bytes),
            }
        }
    }

    pub async fn body(&mut self, head: &Head) -> Vec<u8> {
        if head.get("transfer-encoding").is_none() {
            let length = head.get("content-length").unwrap_or("0");
            return self.exactly(length.parse().unwrap()).await;
        }
        assert_eq!(head.get("content-length"), None);
        let (body, trailers) = self.chunks().await;
        assert!(trailers.is_some(), "the body broke off");
        body
    }

    pub async fn message(&mut self) -> (Head, Vec<u8>) {
        let head = self.head().await;
        let body = self.body(&head).await;
        (head, body)
    }

    /// The status and the `error` object of a reply that the proxy made up.
    pub async fn failure(&mut self) -> (u16, serde_json::Value) {
        let (head, body) = self.message().await;
        assert_eq!(head.get("content-type"), Some("application/json"));
        let mut json: serde_json::Value = serde_json::from_slice(&body).unwrap();
        (head.status(), json["error"].take())
    }

    /// Expects a 502 with this code, and gives its message.
    pub async fn bad_gateway(&mut self, code: &str) -> String {
        let (status, error) = self.failure().await;
        assert_eq!((status, &error["code"]), (502, &code.into()));
        error["message"].as_str().unwrap().into()
    }

    /// Everything until the connection ends, and how it ended.
    pub async fn rest(&mut self) -> (Vec<u8>, io::Result<usize>) {
        let mut bytes = Vec::new();
        let end = soon("the connection to end", self.0.read_to_end(&mut bytes)).await;
        (bytes, end)
    }

    pub async fn assert_closed(&mut self) {
        assert_eq!(String::from_utf8_lossy(&self.rest().await.0), "");
    }
}
