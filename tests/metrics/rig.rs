//! Plays requests to a recorder, on a clock that only the test moves.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use toktach::export::prometheus::{Format, scrape};
use toktach::metrics::{
    CounterId, Distribution, GaugeId, HistogramId, MODEL, Metrics, OpenRequest, Policy, Series,
    Settings,
};
use toktach::observe::{
    Api, Count, CountSource, EngineTimings, Event, Outcome, Output, Request, RequestFigures,
};

pub const PROMPT_TOKENS: u64 = 100;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn chat(model: &str) -> Request {
    Request {
        api: Api::OpenaiChat,
        model: Some(model.to_owned()),
        streamed: true,
        choices: 1,
        estimated_prompt_tokens: PROMPT_TOKENS,
    }
}

pub fn unstreamed(model: &str) -> Request {
    Request {
        streamed: false,
        ..chat(model)
    }
}

pub fn policy(models: &[&str], aliases: &[(&str, &str)]) -> Policy {
    Policy {
        models: models.iter().map(|&name| name.into()).collect(),
        aliases: (aliases.iter().map(|&(from, to)| (from.into(), to.into()))).collect(),
        ..Policy::default()
    }
}

pub struct Rig {
    pub metrics: Arc<Metrics>,
    clock: Cell<Instant>,
}

impl Default for Rig {
    fn default() -> Self {
        Self::with(|_| {})
    }
}

impl Rig {
    pub fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        adjust(&mut settings);
        let now = Instant::now();
        Self {
            metrics: Metrics::new(settings, now),
            clock: Cell::new(now),
        }
    }

    pub fn now(&self) -> Instant {
        self.clock.get()
    }

    pub fn wait(&self, time: Duration) {
        self.clock.set(self.now() + time);
    }

    pub fn open(&self, request: Request) -> Exchange<'_> {
        let mut recording = self.metrics.recording();
        recording.record(Event::Opened(&request), self.now());
        Exchange {
            rig: self,
            recording,
            request,
            opened: self.now(),
            outputs: Vec::new(),
        }
    }

    /// A chat whose stream the engine has begun.
    pub fn accepted(&self, model: &str) -> Exchange<'_> {
        let mut stream = self.open(chat(model));
        stream.accept();
        stream
    }

    /// A successful stream: its first token after 200 ms, then 20 more at `speed`.
    pub fn serve(&self, model: &str, speed: f64) {
        let mut exchange = self.accepted(model);
        exchange.tokens(1, ms(200));
        exchange.tokens(20, Duration::from_secs_f64(speed.recip()));
        exchange.end(Outcome::Ok);
    }

    pub fn refuse(&self, model: &str) {
        self.open(chat(model)).end(Outcome::Rejected);
    }

    pub fn models(&self) -> Vec<String> {
        let all = self.metrics.counter(CounterId::StreamedTokens);
        all.iter()
            .map(|series| series.label(MODEL).into())
            .collect()
    }

    /// The sum of the series that have all of these label values. There must be one.
    pub fn counter(&self, id: CounterId, values: &[&str]) -> f64 {
        select(self.metrics.counter(id), values).into_iter().sum()
    }

    pub fn gauge(&self, id: GaugeId, values: &[&str]) -> f64 {
        let all = self.metrics.gauge(id, self.now());
        select(all, values).into_iter().sum()
    }

    pub fn histogram(&self, id: HistogramId, values: &[&str]) -> Distribution {
        let [only] = select(self.metrics.histogram(id), values)
            .try_into()
            .unwrap();
        only
    }

    pub fn text(&self, format: Format) -> String {
        String::from_utf8(scrape(&self.metrics, format, self.now()).unwrap()).unwrap()
    }
}

fn select<V>(all: Vec<Series<V>>, values: &[&str]) -> Vec<V> {
    let has = |series: &Series<V>, value| series.labels.iter().any(|(_, own)| own == value);
    let selected: Vec<V> = all
        .into_iter()
        .filter(|series| values.iter().all(|&value| has(series, value)))
        .map(|series| series.value)
        .collect();
    assert!(!selected.is_empty(), "no series has {values:?}");
    selected
}

pub struct Exchange<'a> {
    rig: &'a Rig,
    pub recording: OpenRequest,
    request: Request,
    opened: Instant,
    outputs: Vec<Instant>,
}

impl Exchange<'_> {
    pub fn event(&mut self, event: Event<'_>) {
        self.recording.record(event, self.rig.now());
    }

    pub fn accept(&mut self) {
        let streamed = self.request.streamed;
        self.event(Event::Accepted { streamed });
    }

    /// Each token comes after `gap`, in an event of its own.
    pub fn tokens(&mut self, count: usize, gap: Duration) {
        for _ in 0..count {
            self.rig.wait(gap);
            let now = self.rig.now();
            let gap = self.outputs.last().map(|&last| now - last);
            if gap.is_none() {
                self.event(Event::FirstOutput(now - self.opened));
                self.event(Event::FirstAnswer(now - self.opened));
            }
            self.event(Event::Output(Output {
                tokens: 1,
                gap,
                decoded: gap.is_some(),
                ..Output::default()
            }));
            self.outputs.push(now);
        }
    }

    pub fn end(self, outcome: Outcome) {
        self.end_with(outcome, |_| {});
    }

    pub fn end_with(mut self, outcome: Outcome, amend: impl FnOnce(&mut RequestFigures)) {
        let (ok, tokens) = (outcome == Outcome::Ok, self.outputs.len() as u64);
        if ok {
            self.event(Event::TimingEnded);
        }
        let count = |tokens| Count {
            tokens,
            source: CountSource::Engine,
        };
        let duration = self.rig.now() - self.opened;
        let first_token = self.outputs.first().map(|&first| first - self.opened);
        let decoding = |wait| (self.outputs[self.outputs.len() - 1] - self.opened) - wait;
        let output_speed = first_token
            .filter(|_| ok && tokens >= 16)
            .map(|wait: Duration| (tokens - 1) as f64 / decoding(wait).as_secs_f64());
        let mut figures = RequestFigures {
            status: ok.then_some(200),
            outcome,
            input: ok.then_some(count(PROMPT_TOKENS)),
            output: (tokens > 0).then_some(count(tokens)),
            cached_input_tokens: None,
            reasoning_tokens: None,
            duration,
            time_to_first_token: first_token,
            time_to_first_answer: first_token,
            longest_gap: None,
            abandoned_wait: (outcome == Outcome::ClientAbort && tokens == 0).then_some(duration),
            output_speed,
            end_to_end_speed: output_speed.map(|_| tokens as f64 / duration.as_secs_f64()),
            prompt_speed: None,
            engine: EngineTimings::default(),
            output_events: tokens,
            estimate_ratio: None,
            skips: Vec::new(),
            request: self.request,
        };
        amend(&mut figures);
        let closed = self.recording.close(self.rig.now()).unwrap();
        closed.record(&figures);
    }
}
