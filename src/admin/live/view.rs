//! Reads the metrics and their history into a [`View`].

use std::cmp::Reverse;
use std::time::{Instant, SystemTime};

use strum::{EnumMessage, VariantArray};

use super::diagnosis::{room, shown};
use super::format::{
    self, Counts, EndedRequest, Model, OpenRequest, Second, Spread, Targets, Traffic, View,
};
use super::hint::hint;
use super::history::{History, Track};
use crate::metrics::{CounterId, MODEL, Metrics, Numbered, Ongoing, Phase, Series};
use crate::observe::{Outcome, Skip};

/// What the live page says of the sidecar itself.
#[derive(Clone, Debug)]
pub struct About {
    /// Such as `http://127.0.0.1:8650`.
    pub proxy_url: String,
    /// It has no user name or query: the configuration refuses both.
    pub upstream: String,
    /// Whether the engine is the demo's.
    pub simulated: bool,
}

/// How many ended requests a reader without a cursor gets.
const FEW_REQUESTS: usize = 30;
const MOST_OPEN_REQUESTS: usize = 200;
const AGGREGATE_SECONDS: usize = 5;

const DRAINING: &str = "toktach is draining: it finishes the open requests and then stops.";
const NOT_MEASURING: &str = "Measurement is switched off. Traffic passes, but is not counted.";

/// The query of `/live.json`.
#[derive(Default, serde::Deserialize)]
pub struct Selection {
    /// The only model that comes with its history.
    pub model: Option<String>,
    /// An earlier view's cursor. Any other text asks for all that is kept.
    pub after: Option<String>,
}

/// One moment of the sidecar.
pub struct Reading<'a> {
    pub metrics: &'a Metrics,
    pub history: &'a History,
    pub about: &'a About,
    pub draining: bool,
    pub now: Instant,
    pub wall_time: SystemTime,
}

impl Reading<'_> {
    pub fn view(&self, selection: &Selection) -> View {
        let Self {
            metrics,
            history,
            about,
            ..
        } = *self;
        let cursor = selection
            .after
            .as_deref()
            .and_then(|text| self.parse_cursor(text));
        let (seen_samples, seen_request) = cursor.unwrap_or_default();
        let new_points = history.samples.saturating_sub(seen_samples) as usize;

        let mut open = metrics.open_requests(self.now);
        open.sort_by_key(|request| (Reverse(request.stalled), request.number));
        let requests = metrics.counter(CounterId::Requests);
        let skipped = metrics.counter(CounterId::SkippedMeasurements);
        // Of the whole engine, if there is no label.
        let traffic = |label: Option<&str>, track: &Track, with_history: bool| {
            let is_own = |model: &str| label.is_none_or(|label| label == model);
            let open: Vec<_> = open.iter().filter(|open| is_own(&open.model)).collect();
            Traffic {
                requests: totals(&requests, is_own, "outcome"),
                skipped: totals(&skipped, is_own, "reason"),
                history: with_history.then(|| self.seconds(track, new_points)),
                ..present_traffic(&open, track)
            }
        };
        let unsampled = Track::default();
        let models = metrics.activity(self.now).into_iter().map(|(label, _)| {
            let wanted = selection
                .model
                .as_deref()
                .is_none_or(|only| only == &*label);
            let track = history.model(&label).unwrap_or(&unsampled);
            Model {
                model: label.to_string(),
                traffic: traffic(Some(&label), track, wanted),
            }
        });

        let mut ended = metrics.recent_requests(seen_request);
        if selection.after.is_none() {
            ended.truncate(FEW_REQUESTS);
        }
        let last_request = ended.first().map_or(seen_request, |(number, _)| *number);
        let slo = metrics.slo();
        View {
            version: format::VERSION,
            toktach: env!("CARGO_PKG_VERSION").into(),
            time: self.unix(self.now),
            cursor: format!("{}-{}-{last_request}", history.run, history.samples),
            continues: cursor.is_some(),
            proxy_url: about.proxy_url.clone(),
            upstream: about.upstream.clone(),
            simulated: about.simulated,
            measuring: metrics.is_measuring(),
            draining: self.draining,
            deployment: metrics.deployment.clone(),
            targets: Targets {
                output_tokens_per_second: slo.output_speed,
                time_to_first_token_seconds: slo.time_to_first_token.as_secs_f64(),
            },
            diagnosis: Some(shown(
                metrics.diagnosis(self.now),
                room(&metrics.outlook(self.now), metrics.cost_per_hour()),
                self.unix(self.now),
            )),
            notices: self.notices(last_request),
            engine: traffic(None, &history.engine, true),
            models: models.collect(),
            callers: history.callers.last_minute(&open),
            open_requests: (open.iter().take(MOST_OPEN_REQUESTS))
                .map(|request| self.open_request(request))
                .collect(),
            recent_requests: ended
                .iter()
                .map(|request| self.ended_request(request))
                .collect(),
            glossary: meanings::<Outcome>().chain(meanings::<Skip>()).collect(),
        }
    }

    /// The samples and the requests that its holder has seen, if it is of this process.
    fn parse_cursor(&self, text: &str) -> Option<(u64, u64)> {
        let own = text.strip_prefix(&format!("{}-", self.history.run))?;
        let (samples, requests) = own.split_once('-')?;
        Some((samples.parse().ok()?, requests.parse().ok()?))
    }

    /// To the millisecond.
    fn unix(&self, at: Instant) -> f64 {
        let now = self.wall_time.duration_since(SystemTime::UNIX_EPOCH);
        let age = self.now.saturating_duration_since(at);
        now.unwrap_or_default().saturating_sub(age).as_millis() as f64 / 1000.0
    }

    fn seconds(&self, track: &Track, latest: usize) -> Vec<Second> {
        let points = track
            .points
            .iter()
            .skip(track.points.len().saturating_sub(latest));
        let timed = |(at, second): &(Instant, Second)| Second {
            time: self.unix(*at),
            ..second.clone()
        };
        points.map(timed).collect()
    }

    fn notices(&self, last_request: u64) -> Vec<String> {
        let last = self.metrics.recent_requests(last_request.saturating_sub(1));
        let failure = last.first().filter(|_| self.history.engine.failing);
        let notices = [
            self.draining.then(|| DRAINING.into()),
            (!self.metrics.is_measuring()).then(|| NOT_MEASURING.into()),
            failure.and_then(|(_, request)| hint(&request.figures, &self.about.upstream)),
        ];
        notices.into_iter().flatten().collect()
    }

    fn open_request(&self, request: &Ongoing) -> OpenRequest {
        let (slo, age) = (
            self.metrics.slo(),
            self.now.saturating_duration_since(request.opened),
        );
        let wait = request.time_to_first_token.or(request.silence);
        OpenRequest {
            number: request.number,
            model: request.model.to_string(),
            caller: request.caller.as_deref().map(Into::into),
            api: name(request.api),
            streamed: request.streamed,
            phase: name(request.phase),
            stalled: request.stalled,
            missed_target: wait.is_some_and(|wait| wait > slo.time_to_first_token)
                || request
                    .output_speed
                    .is_some_and(|speed| speed < slo.output_speed),
            duration_seconds: age.as_secs_f64(),
            silence_seconds: request.silence.map(|time| time.as_secs_f64()),
            input_tokens: request.estimated_prompt_tokens,
            output_tokens: request.output_tokens,
            time_to_first_token_seconds: request.time_to_first_token.map(|time| time.as_secs_f64()),
            output_tokens_per_second: request.output_speed,
        }
    }

    fn ended_request(&self, (number, request): &Numbered) -> EndedRequest {
        let figures = &request.figures;
        EndedRequest {
            number: *number,
            time: self.unix(request.at),
            model: request.model.to_string(),
            caller: request.caller.as_deref().map(Into::into),
            api: name(figures.request.api),
            streamed: figures.request.streamed,
            status: figures.status,
            outcome: name(figures.outcome),
            stalled: request.stalled,
            missed_target: request.missed_target,
            input_tokens: figures.input.map(|count| count.tokens),
            output_tokens: figures.output.map(|count| count.tokens),
            output_count_source: figures.output.map(|count| name(count.source)),
            duration_seconds: figures.duration.as_secs_f64(),
            time_to_first_token_seconds: figures.time_to_first_token.map(|time| time.as_secs_f64()),
            longest_gap_seconds: figures.longest_gap.map(|time| time.as_secs_f64()),
            output_tokens_per_second: figures.output_speed,
            end_to_end_tokens_per_second: figures.end_to_end_speed,
            concurrency: request.concurrency,
            skipped: figures.skips.iter().copied().map(name).collect(),
        }
    }
}

/// All but the totals and the history.
fn present_traffic(open: &[&Ongoing], track: &Track) -> Traffic {
    let by_phase = |counted: fn(&Ongoing) -> bool| {
        let count = |&phase: &Phase| {
            let own = open
                .iter()
                .filter(|request| request.phase as u8 == phase as u8);
            (
                name(phase),
                own.filter(|request| counted(request)).count() as u64,
            )
        };
        Phase::VARIANTS.iter().map(count).collect()
    };
    let silence = open.iter().filter_map(|request| request.silence).max();
    let latest = track.points.iter().rev().take(AGGREGATE_SECONDS);
    let aggregate = Spread::of(latest.map(|(_, second)| second.aggregate_tokens_per_second.into()));
    Traffic {
        in_flight: by_phase(|_| true),
        stalled: by_phase(|request| request.stalled),
        longest_silence_seconds: silence.unwrap_or_default().as_secs_f64(),
        open_tokens_per_second: Spread::of(open.iter().filter_map(|request| request.output_speed)),
        aggregate_tokens_per_second: aggregate.map(|spread| spread.mean),
        failing: track.failing,
        last_minute: track.last_minute,
        ..Traffic::default()
    }
}

/// Leaves out zeros.
fn totals(all: &[Series<f64>], is_own: impl Fn(&str) -> bool, by: &str) -> Counts {
    let mut totals = Counts::new();
    for series in all {
        if series.value > 0.0 && is_own(series.label(MODEL)) {
            *totals.entry(series.label(by).to_owned()).or_default() += series.value as u64;
        }
    }
    totals
}

fn name(term: impl Into<&'static str>) -> String {
    term.into().to_owned()
}

fn meanings<T>() -> impl Iterator<Item = (String, String)>
where
    T: VariantArray + EnumMessage + Copy + Into<&'static str>,
{
    let meaning = |&term: &T| Some((name(term), term.get_documentation()?.to_owned()));
    T::VARIANTS.iter().filter_map(meaning)
}
