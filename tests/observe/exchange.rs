//! Plays an exchange through the observer.

use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http::HeaderMap;
use serde_json::{Value, json};
use toktach::observe::{
    Count, CountSource, Ending, Event, Observer, Outcome, Output, PendingFigures, RequestFigures,
    Rules, Skip,
};
use toktach::tokenize::{Source, Tokenizers, Vocabulary};

pub const ENCODINGS: [&str; 5] = ["gzip", "deflate", "raw deflate", "br", "zstd"];

pub static O200K: LazyLock<Arc<Vocabulary>> =
    LazyLock::new(|| Vocabulary::load(&Source::O200kBase, None).unwrap());

pub fn rules(count: CountSource) -> Arc<Rules> {
    Arc::new(Rules::new(Tokenizers::single(Some(O200K.clone())), count))
}

#[derive(Clone)]
pub struct Exchange {
    pub rules: Arc<Rules>,
    pub path: String,
    pub request: Vec<u8>,
    pub request_headers: HeaderMap,
    pub status: u16,
    pub headers: HeaderMap,
    /// Milliseconds after t0, and the bytes read then.
    pub reads: Vec<(f64, Vec<u8>)>,
    /// The read before which the client holds the reply up.
    pub held_up_at: Option<usize>,
    pub ending: Ending,
}

#[derive(Debug, PartialEq)]
pub struct Observed {
    pub figures: RequestFigures,
    /// With the milliseconds at which each came.
    pub outputs: Vec<(f64, Output)>,
    pub first_output_at: Option<f64>,
    pub timing_ended_at: Option<f64>,
    /// Each time from which silence was said to be no stall.
    pub untimed_at: Vec<f64>,
    pub unknown_field: Option<String>,
    /// After t0.
    pub ended: Duration,
}

impl Observed {
    pub fn live_tokens(&self) -> u64 {
        self.outputs.iter().map(|(_, output)| output.tokens).sum()
    }

    pub fn gaps(&self) -> Vec<Duration> {
        self.outputs
            .iter()
            .filter_map(|(_, output)| output.gap)
            .collect()
    }
}

impl Exchange {
    pub fn new(path: &str, request: Value, content_type: &str) -> Self {
        let exchange = Self {
            rules: rules(CountSource::Engine),
            path: path.into(),
            request: request.to_string().into(),
            request_headers: HeaderMap::new(),
            status: 200,
            headers: HeaderMap::new(),
            reads: Vec::new(),
            held_up_at: None,
            ending: Ending::Complete,
        };
        exchange.header("content-type", content_type)
    }

    pub fn stream(path: &str) -> Self {
        let request = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": "Name a drink."}]});
        Self::new(path, request, "text/event-stream")
    }

    pub fn chat() -> Self {
        Self::stream("/v1/chat/completions")
    }

    pub fn whole(path: &str, request: Value, reply: Value) -> Self {
        Self::new(path, request, "application/json").read(500.0, reply.to_string())
    }

    /// A chat that is not streamed.
    pub fn whole_chat(request: Value, reply: Value) -> Self {
        Self::whole("/v1/chat/completions", request, reply)
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap());
        self
    }

    pub fn read(mut self, at: f64, bytes: impl Into<Vec<u8>>) -> Self {
        self.reads.push((at, bytes.into()));
        self
    }

    pub fn event(self, at: f64, data: Value) -> Self {
        self.read(at, format!("data: {data}\n\n"))
    }

    /// An event at the time of the last one.
    pub fn then(self, data: Value) -> Self {
        let at = self.last_read_at();
        self.event(at, data)
    }

    pub fn then_all(self, events: impl IntoIterator<Item = Value>) -> Self {
        events.into_iter().fold(self, Self::then)
    }

    /// Chat chunks of this text, the first at `start` and the rest `gap` apart.
    pub fn chunks(self, count: usize, text: &str, start: f64, gap: f64) -> Self {
        self.events(count, delta(0, json!({"content": text})), start, gap)
    }

    /// The same for any event.
    pub fn events(self, count: usize, data: Value, start: f64, gap: f64) -> Self {
        let times = (0..count).map(|n| start + n as f64 * gap);
        times.fold(self, |exchange, at| exchange.event(at, data.clone()))
    }

    pub fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }

    pub fn under(self, rules: impl Into<Arc<Rules>>) -> Self {
        let rules = rules.into();
        Self { rules, ..self }
    }

    /// The finish chunk, the usage chunk unless `usage` is null, and the terminator.
    pub fn finish(mut self, reason: &str, usage: Value) -> Self {
        self = self.then(finish(0, reason));
        if !usage.is_null() {
            self = self.then(json!({"choices": [], "usage": usage}));
        }
        let at = self.last_read_at();
        self.read(at, "data: [DONE]\n\n")
    }

    /// The same bytes at the same times, in reads of the sizes that `size` gives.
    pub fn resplit(mut self, mut size: impl FnMut() -> usize) -> Self {
        for (at, bytes) in std::mem::take(&mut self.reads) {
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let (read, after) = rest.split_at(size().min(rest.len()));
                self.reads.push((at, read.into()));
                rest = after;
            }
        }
        self
    }

    /// Compressed as a server that flushes after each write would.
    pub fn compressed(mut self, encoding: &str) -> Self {
        let wire = Wire::default();
        let level = flate2::Compression::fast();
        let mut encoder: Box<dyn Write> = match encoding {
            "gzip" => Box::new(flate2::write::GzEncoder::new(wire.clone(), level)),
            "deflate" => Box::new(flate2::write::ZlibEncoder::new(wire.clone(), level)),
            "raw deflate" => Box::new(flate2::write::DeflateEncoder::new(wire.clone(), level)),
            "br" => Box::new(brotli::CompressorWriter::new(wire.clone(), 4096, 1, 18)),
            "zstd" => Box::new(zstd::Encoder::new(wire.clone(), 1).unwrap().auto_finish()),
            _ => panic!("{encoding}"),
        };
        for (_, bytes) in &mut self.reads {
            encoder.write_all(bytes).unwrap();
            encoder.flush().unwrap();
            *bytes = wire.0.take();
        }
        drop(encoder);
        let at = self.last_read_at();
        self.read(at, wire.0.take())
            .header("content-encoding", encoding.trim_start_matches("raw "))
    }

    pub fn figures(&self) -> RequestFigures {
        self.observe().figures
    }

    /// The tokens of the prompt and of the reply, which must have succeeded.
    #[track_caller]
    pub fn counts(&self) -> (u64, u64) {
        let figures = self.figures();
        assert_eq!(figures.outcome, Outcome::Ok);
        (
            figures.input.unwrap().tokens,
            figures.output.unwrap().tokens,
        )
    }

    #[track_caller]
    pub fn assert_speed(&self, expected: f64) {
        assert_near(self.figures().output_speed, expected);
    }

    /// It has no speed, and this is the only reason.
    #[track_caller]
    pub fn assert_skipped(&self, reason: Skip) {
        let figures = self.figures();
        assert_eq!((figures.output_speed, figures.skips), (None, vec![reason]));
    }

    pub fn observe(&self) -> Observed {
        self.observe_with(PendingFigures::into_figures)
            .expect("not inference")
    }

    pub fn observe_with(&self, settle: fn(PendingFigures) -> RequestFigures) -> Option<Observed> {
        let t0 = Instant::now();
        let instant = |at: f64| t0 + Duration::from_secs_f64(at / 1e3);
        let (mut outputs, mut first_output_at, mut timing_ended_at) = (Vec::new(), None, None);
        let (mut untimed_at, mut unknown_field) = (Vec::new(), None);
        let mut note = |at: f64, event: Event| match event {
            Event::Output(output) => outputs.push((at, output)),
            Event::FirstOutput(_) => assert_eq!(first_output_at.replace(at), None),
            Event::TimingEnded => {
                assert_eq!(timing_ended_at.replace(at), None);
                untimed_at.push(at);
            }
            Event::ChoiceResumed(_) => timing_ended_at = None,
            Event::Paused => untimed_at.push(at),
            Event::UnknownField(name) => assert_eq!(unknown_field.replace(name.to_owned()), None),
            _ => {}
        };
        let mut observer = Observer::new(self.rules.route(&self.path)?, self.rules.clone());
        observer.request_head(&self.request_headers);
        let request_read_size = self
            .reads
            .first()
            .map_or(1, |(_, bytes)| bytes.len().max(1));
        self.request
            .chunks(request_read_size)
            .for_each(|bytes| observer.request_bytes(bytes));
        observer.request_end(t0, &mut |event| note(0.0, event));
        observer.reply_head(self.status, &self.headers, t0, &mut |event| {
            note(0.0, event)
        });
        for (index, (at, bytes)) in self.reads.iter().enumerate() {
            if self.held_up_at == Some(index) {
                observer.held_up(instant(*at), &mut |event| note(*at, event));
            }
            observer.reply_bytes(bytes, instant(*at), &mut |event| note(*at, event));
        }
        let end = self.last_read_at();
        let pending = observer.finish(self.ending, instant(end), &mut |event| note(end, event))?;
        Some(Observed {
            ended: pending.ended() - t0,
            figures: settle(pending),
            untimed_at,
            unknown_field,
            outputs,
            first_output_at,
            timing_ended_at,
        })
    }

    pub fn last_read_at(&self) -> f64 {
        self.reads.last().map_or(0.0, |(at, _)| *at)
    }
}

#[derive(Clone, Default)]
struct Wire(std::rc::Rc<std::cell::RefCell<Vec<u8>>>);

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn delta(choice: usize, delta: Value) -> Value {
    json!({"choices": [{"index": choice, "delta": delta, "finish_reason": null}]})
}

pub fn finish(choice: usize, reason: &str) -> Value {
    json!({"choices": [{"index": choice, "delta": {}, "finish_reason": reason}]})
}

pub fn usage(output: u64) -> Value {
    json!({"prompt_tokens": 9, "completion_tokens": output})
}

/// A chat's stream so far: chunks of this text, the first at 100 ms and the rest `gap` apart.
pub fn stream_of(count: usize, text: &str, gap: f64) -> Exchange {
    Exchange::chat().chunks(count, text, 100.0, gap)
}

pub fn counted(tokens: u64, source: CountSource) -> Option<Count> {
    Some(Count { tokens, source })
}

pub fn ms(count: u64) -> Option<Duration> {
    Some(Duration::from_millis(count))
}

#[track_caller]
pub fn assert_near(figure: Option<f64>, expected: f64) {
    assert!(
        figure.is_some_and(|figure| (figure / expected - 1.0).abs() < 0.002),
        "{figure:?}, expected {expected}"
    );
}
