//! One request's bytes, through the real observer to the recorder.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use http::{HeaderMap, HeaderValue, header};
use toktach::metrics::{Metrics, OpenRequest};
use toktach::observe::{CountSource, Ending, Event, Observer, Rules};
use toktach::tokenize::{Tokenizers, Vocabulary};

static RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| {
    let vocabulary = Vocabulary::load(&"o200k_base".parse().unwrap(), None).unwrap();
    Arc::new(Rules::new(
        Tokenizers::single(Some(vocabulary)),
        CountSource::Engine,
    ))
});

pub struct Measured {
    observer: Observer,
    recording: OpenRequest,
}

fn sink(recording: &mut OpenRequest, now: Instant) -> impl FnMut(Event<'_>) {
    move |event| recording.record(event, now)
}

impl Measured {
    /// A chat request has arrived, with a body of these pieces.
    pub fn open(body: &[&str], metrics: &Arc<Metrics>, now: Instant) -> Self {
        let route = RULES.route("/v1/chat/completions").unwrap();
        let (mut observer, mut recording) =
            (Observer::new(route, RULES.clone()), metrics.recording());
        for piece in body {
            observer.request_bytes(piece.as_bytes());
        }
        observer.request_end(now, &mut sink(&mut recording, now));
        Self {
            observer,
            recording,
        }
    }

    pub fn head(&mut self, status: u16, content_type: &'static str, now: Instant) {
        let headers =
            HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        (self.observer).reply_head(status, &headers, now, &mut sink(&mut self.recording, now));
    }

    pub fn body(&mut self, bytes: &str, now: Instant) {
        (self.observer).reply_bytes(bytes.as_bytes(), now, &mut sink(&mut self.recording, now));
    }

    pub fn refuse(mut self, status: u16, now: Instant) {
        self.head(status, "application/json", now);
        self.body(r#"{"error":{"message":"refused"}}"#, now);
        self.end(Ending::Complete, now);
    }

    pub fn end(mut self, ending: Ending, now: Instant) {
        let pending = (self.observer).finish(ending, now, &mut sink(&mut self.recording, now));
        let closed = self.recording.close(now).expect("an opened request");
        closed.record(&pending.expect("an inference request").into_figures());
    }
}
