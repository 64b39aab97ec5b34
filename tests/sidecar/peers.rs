//! A client and an engine that the test drives by hand, one step at a time.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::Sidecar;

pub const STREAM_HEADERS: &str = "Content-Type: text/event-stream\r\n";
pub const DONE: &str =
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\ndata: [DONE]\n\n";

pub struct Engine(TcpListener);

/// Both ends of one request, which the engine has read.
pub struct Call {
    pub client: TcpStream,
    pub engine: TcpStream,
}

impl Engine {
    pub fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    pub fn sidecar(&self, flags: &[&str]) -> Sidecar {
        Sidecar::in_front_of(&self.url(), flags)
    }

    /// The head of the next request, and its connection.
    pub fn next_head(&self) -> (String, TcpStream) {
        let connection = self.0.accept().unwrap().0;
        let lines = BufReader::new(&connection).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        (head.join("\n"), connection)
    }

    pub fn chat(&self, sidecar: &Sidecar, model: &str, prompt: &str) -> Call {
        let body = request(model, prompt);
        self.call(sidecar, "POST /v1/chat/completions", "", &body)
    }

    /// `start` is the method and the target. The version is HTTP/1.0, so that the reply reaches the
    /// client without chunk framing.
    pub fn call(&self, sidecar: &Sidecar, start: &str, headers: &str, body: &Value) -> Call {
        self.call_with(sidecar, start, headers, body.to_string().as_bytes())
    }

    pub fn call_with(&self, sidecar: &Sidecar, start: &str, headers: &str, body: &[u8]) -> Call {
        let client = TcpStream::connect(sidecar.proxy).unwrap();
        let length = body.len();
        let head = format!("{start} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n");
        let request = [head.as_bytes(), body].concat();
        std::thread::scope(|scope| {
            scope.spawn(|| (&client).write_all(&request).unwrap());
            let mut engine = BufReader::new(self.0.accept().unwrap().0);
            skip_head(&mut engine);
            let mut received = vec![0; body.len()];
            engine.read_exact(&mut received).unwrap();
            assert!(received == body, "the request's body changed on its way");
            Call {
                client: client.try_clone().unwrap(),
                engine: engine.into_inner(),
            }
        })
    }
}

impl Call {
    pub fn head(&mut self, headers: &str) {
        self.send(format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n"
        ));
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.engine.write_all(bytes.as_ref()).unwrap();
    }

    /// Sends the rest of the reply and closes; returns the whole body as the client got it.
    pub fn finish(self, rest: &[u8]) -> Vec<u8> {
        let Self { client, mut engine } = self;
        std::thread::scope(|scope| {
            scope.spawn(move || engine.write_all(rest).unwrap());
            let (mut client, mut body) = (BufReader::new(client), Vec::new());
            skip_head(&mut client);
            client.read_to_end(&mut body).unwrap();
            body
        })
    }

    /// Streams this text as one event, and checks that the client gets every byte.
    pub fn answer(mut self, text: &str) {
        let body = chunk(text) + DONE;
        self.head(STREAM_HEADERS);
        assert!(
            self.finish(body.as_bytes()) == body.as_bytes(),
            "the reply changed on its way"
        );
    }
}

pub fn request(model: &str, prompt: &str) -> Value {
    json!({"model": model, "stream": true, "messages": [{"role": "user", "content": prompt}]})
}

pub fn chunk(text: &str) -> String {
    format!(
        "data: {}\n\n",
        json!({"choices": [{"delta": {"content": text}}]})
    )
}

fn skip_head(reader: &mut impl BufRead) {
    reader
        .lines()
        .map(Result::unwrap)
        .find(String::is_empty)
        .unwrap();
}
