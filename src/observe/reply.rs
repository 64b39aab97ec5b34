//! Reads the body of a 2xx reply into its progress, and judges whether it was whole.
//! Times are since t0.

use std::time::Duration;

use http::HeaderMap;

use super::count::progress::ReplyProgress;
use super::dialect::{self, Dialect, Fact, Facts, Message};
use super::framing::{self, Frame, Framer};
use super::json::{Malformed, lossy};
use super::request::route::Streams;
use super::unknown_fields::UnknownFields;
use super::{Ending, Event, Outcome, Rules, Sink, Skip, failure};
use crate::prefetch::prefetch;

/// One garbled event in this many changes no figure by more than 2%.
const EVENTS_PER_TOLERATED_LOSS: u64 = 50;

pub(super) struct Reply {
    pub progress: ReplyProgress,
    dialect: Box<dyn Dialect>,
    /// The request asked for a stream, and the headers did not promise one.
    may_stream: bool,
    understood: u64,
    /// Not JSON objects, though they began as such.
    garbled: u64,
    /// Lines and messages of no known shape.
    foreign: u64,
    /// Nothing was understood since something was lost, so the terminator may be among the losses.
    lost_last: bool,
    /// The body ended inside a message.
    cut: bool,
    unknown_fields: UnknownFields,
}

impl Reply {
    pub fn new(progress: ReplyProgress) -> Self {
        Self {
            dialect: dialect::for_request(&progress.request),
            progress,
            may_stream: false,
            understood: 0,
            garbled: 0,
            foreign: 0,
            lost_last: false,
            cut: false,
            unknown_fields: UnknownFields::default(),
        }
    }

    /// Takes the headers, and returns what cuts the body into frames.
    pub fn begin(
        &mut self,
        headers: &HeaderMap,
        streams: Streams,
        now: Duration,
        rules: &Rules,
        sink: &mut Sink<'_>,
    ) -> Framer {
        let request = &mut self.progress.request;
        let streamed =
            request.api.generates() && (streams == Streams::Always || framing::is_stream(headers));
        self.may_stream = request.streamed && !streamed;
        request.streamed = streamed;
        sink(Event::Accepted { streamed });
        let facts = &mut Facts(&mut |fact| self.progress.note(fact, now, rules, sink));
        self.dialect.read_headers(headers, facts);
        Framer::new(headers, self.dialect.omit(), rules).unwrap_or_else(|reason| {
            self.take(Frame::Lost(reason), now, rules, sink);
            Framer::ABANDONED
        })
    }

    /// Judges the reply, once its last frame has been taken.
    pub fn finish(&mut self, ending: Ending, sink: &mut Sink<'_>) -> Outcome {
        let progress = &mut self.progress;
        let streamed = progress.request.streamed;
        let alien = self.understood == 0
            && (self.foreign + self.garbled > 0 || (!streamed && !self.cut && !self.lost_last));
        progress.unreadable =
            self.garbled > 0 || (alien && (ending == Ending::Complete || self.foreign > 0));
        if progress.unreadable
            && (alien || self.garbled * EVENTS_PER_TOLERATED_LOSS > self.understood)
        {
            progress.text.give_up(Skip::Unreadable);
            progress.distrust(Skip::Unreadable, sink);
        }

        if ending == Ending::Complete && !alien && progress.failure.is_none() {
            let name = self.unknown_fields.at_end(progress.has_output());
            report_unknown_field(name, progress, sink);
        }

        let whole_document = !streamed && self.understood > 0 && !self.cut;
        match ending {
            _ if let Some(outcome) = progress.failure => outcome,
            _ if progress.done.is_some() && streamed => Outcome::Ok,
            // SDKs stop reading once they have what they need.
            Ending::ClientLeft if whole_document || (streamed && progress.is_over()) => Outcome::Ok,
            Ending::ClientLeft => Outcome::ClientAbort,
            // What cannot be read is judged by its transport alone.
            Ending::Complete if alien || self.lost_last || whole_document => Outcome::Ok,
            Ending::Complete
                if !self.cut
                    && (progress.choices.all_finished() || self.dialect.ends_with_body()) =>
            {
                Outcome::Ok
            }
            Ending::Complete | Ending::UpstreamBroke | Ending::Unreachable | Ending::Cut => {
                Outcome::Truncated
            }
        }
    }

    pub fn prefetch(&self) {
        prefetch(&*self.dialect);
        self.progress.text.prefetch();
    }

    pub fn take(&mut self, frame: Frame<'_>, now: Duration, rules: &Rules, sink: &mut Sink<'_>) {
        let progress = &mut self.progress;
        let (bytes, whole) = match frame {
            Frame::Event(bytes) => {
                begin_stream(progress, sink);
                (bytes, None)
            }
            Frame::Document(bytes) => {
                // NDJSON under the wrong content type shows itself by a first line that is not the last.
                if self.may_stream
                    && !progress.request.streamed
                    && self.dialect.promises_more(&lossy(bytes))
                {
                    begin_stream(progress, sink);
                }
                let whole = (!progress.request.streamed).then_some(self.understood);
                (bytes, whole)
            }
            Frame::Unfinished(bytes) => (bytes, None),
            Frame::Foreign => return self.foreign += 1,
            Frame::Error(report) => {
                self.understood += 1;
                let outcome = failure::outcome(&lossy(report), progress.has_output());
                progress.failure.get_or_insert(outcome);
                return;
            }
            Frame::Lost(reason) => {
                self.lost_last = true;
                return progress.lose_message(reason, sink);
            }
        };
        let unfinished = matches!(frame, Frame::Unfinished(_));
        let json = lossy(bytes.trim_ascii());
        let had_failed = progress.failure.is_some();
        let facts = &mut Facts(&mut |fact| {
            if whole.is_some() {
                self.unknown_fields.note(fact);
            }
            progress.note(fact, now, rules, sink)
        });
        let understood = match &*json {
            "[DONE]" => {
                facts.tell(Fact::Done);
                Ok(self.understood > 0 || self.foreign + self.garbled == 0)
            }
            json if json.starts_with('{') || whole.is_some() => {
                self.dialect.read(Message { json, whole }, facts)
            }
            _ if unfinished => Err(Malformed),
            "" => return,
            _ => Ok(false),
        };
        match understood {
            Ok(true) => (self.understood, self.lost_last) = (self.understood + 1, false),
            Ok(false) => self.foreign += 1,
            Err(Malformed) if unfinished => self.cut = true,
            Err(Malformed) => self.garbled += 1,
        }
        let foreign = understood == Ok(false);
        if progress.failure.is_some() && !had_failed {
            progress.failure = Some(failure::outcome(&json, progress.has_output()));
        }
        let searchable = progress.failure.is_none() && !progress.message.server_tool;
        if searchable && progress.request.streamed {
            let name = unknown_field_in_event(&mut self.unknown_fields, &json, foreign, progress);
            report_unknown_field(name, progress, sink);
        }
        progress.end_message(now, rules, sink);
        // A whole reply's text matters only if the tokenizer has to count it.
        if searchable
            && whole.is_some()
            && self.understood > 0
            && progress.request.api.generates()
            && progress.engine_counts().output.is_none()
        {
            report_unknown_field(self.unknown_fields.in_whole(&json), progress, sink);
        }
    }
}

fn unknown_field_in_event(
    fields: &mut UnknownFields,
    json: &str,
    foreign: bool,
    progress: &ReplyProgress,
) -> Option<String> {
    let message = progress.message;
    if message.text {
        return fields.with_text(json);
    }
    // Closing events often repeat the output, under all sorts of names.
    let is_closing = progress.has_output() && (message.finish || progress.is_over());
    let is_due = (message.expects_text || foreign) && !is_closing;
    is_due.then(|| fields.without_text(json))?
}

/// A body that is made of events is a stream, whatever its headers said.
fn begin_stream(progress: &mut ReplyProgress, sink: &mut Sink<'_>) {
    if !progress.request.streamed && progress.request.api.generates() {
        progress.request.streamed = true;
        sink(Event::Accepted { streamed: true });
    }
}

fn report_unknown_field(name: Option<String>, progress: &mut ReplyProgress, sink: &mut Sink<'_>) {
    if let Some(name) = name {
        sink(Event::UnknownField(&name));
        progress.text.give_up(Skip::UnknownField);
        progress.distrust(Skip::UnknownField, sink);
    }
}
