//! What the fuzz targets share. An input is two bytes of choices, then the traffic.

mod invariants;
pub mod relay;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http::HeaderMap;
use toktach::observe::{CountSource, Ending, Limits, Observer, RequestFigures, Rules};
use toktach::tokenize::{Source, Tokenizers, Vocabulary};

pub const PATHS: [&str; 20] = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/models/m:streamGenerateContent",
    "/api/chat",
    "/api/generate",
    "/api/v1/chat",
    "/completion",
    "/generate_stream",
    "/generate",
    "/v2/models/m/generate_stream",
    "/v1/embeddings",
    "/v1/rerank",
    "/inference/v1/generate",
    "/vertex_generate",
    "/v2/chat",
    "/v1beta/interactions",
    "/model/m/converse-stream",
    "/model/m/invoke-with-response-stream",
];

/// Small enough for the fuzzer's inputs to cross.
const MAX_OBSERVED_BYTES: usize = 2_000;

static RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| {
    let vocabulary = Vocabulary::load(&Source::O200kBase, None).expect("it is embedded");
    let limits = Limits {
        max_observed_bytes: MAX_OBSERVED_BYTES,
        ..Limits::default()
    };
    Arc::new(Rules::custom(
        Tokenizers::single(Some(vocabulary)),
        CountSource::Engine,
        [].into(),
        limits,
    ))
});

pub fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}

/// Observes an exchange whose reply's reads are `gap` apart, and checks its figures.
pub fn observe<'a>(
    path: &str,
    request: impl IntoIterator<Item = &'a [u8]>,
    headers: &[(&'static str, &'static str)],
    reply: impl IntoIterator<Item = &'a [u8]>,
    gap: Duration,
) -> RequestFigures {
    let headers: HeaderMap = headers
        .iter()
        .map(|(name, value)| {
            (
                name.parse().expect("a name"),
                value.parse().expect("a value"),
            )
        })
        .collect();
    let mut now = Instant::now();
    let mut observer = Observer::new(RULES.route(path).expect("a route"), Arc::clone(&RULES));
    request
        .into_iter()
        .for_each(|bytes| observer.request_bytes(bytes));
    observer.reply_head(200, &headers, now, &mut |_| {});
    for bytes in reply {
        now += gap;
        observer.reply_bytes(bytes, now, &mut |_| {});
    }
    let figures = observer
        .finish(Ending::Complete, now, &mut |_| {})
        .expect("inference")
        .into_figures();
    invariants::check(&figures);
    figures
}
