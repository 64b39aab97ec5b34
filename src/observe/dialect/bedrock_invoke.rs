//! Bedrock's InvokeModel, streamed or not. The body is in the format of the model's maker, and
//! Bedrock adds its counts: to the last event of a stream, else to the headers.

use http::HeaderMap;

use super::anthropic::Anthropic;
use super::bedrock_converse::{self, Converse};
use super::openai::Openai;
use super::{Dialect, Fact, Facts, Field, Generated, Message, Understood, Usage};
use crate::observe::json::skimmer::Omit;
use crate::observe::json::{self, Loose, loose_structs, plausible_count};

loose_structs! {
    /// What tells the makers' formats apart.
    struct Envelope {
        metrics as "amazon-bedrock-invocationMetrics",
        anthropic as "type",
        completion,
        choices,
        nova_event as "messageStart" | "contentBlockStart" | "contentBlockDelta" | "contentBlockStop" | "messageStop" | "metadata",
        nova_reply as "output",
        texts as "outputs" | "results" | "generations",
    }
    /// Plain text, as Llama, Mistral, Titan, Command, DeepSeek and the first Claude models send it.
    struct Plain {
        text as "generation" | "text" | "outputText" | "completion",
        reason as "stop_reason" | "completionReason" | "finish_reason",
        index, message, delta, event_type, generation_token_count, prompt_token_count,
    }
    struct Said { content }
}

#[derive(Default)]
pub(super) struct Invoke {
    anthropic: Anthropic,
    nova: Converse,
    openai: Openai,
    /// The model has counted the prompt. Bedrock's own count does not always have the cached part.
    has_input: bool,
}

impl Dialect for Invoke {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let envelope: Envelope = json::read(message.json)?;
        let mut has_input = self.has_input;
        let mut pass_on = |fact: Fact<'_>| {
            has_input |= matches!(
                fact,
                Fact::Usage(Usage {
                    input: Some(1..),
                    ..
                })
            );
            facts.tell(fact);
        };
        let understood = self.read_body(&envelope, message, &mut Facts(&mut pass_on))?;
        self.has_input = has_input;
        if envelope.metrics.is_present() {
            let mut counts = bedrock_converse::counts(envelope.metrics);
            if has_input {
                (counts.input, counts.cached) = (None, None);
            }
            facts.tell(Fact::Usage(counts));
            facts.tell(Fact::Done);
        }
        Ok(understood)
    }

    fn read_headers(&mut self, headers: &HeaderMap, facts: &mut Facts<'_>) {
        facts.tell(Fact::Usage(counts_in_headers(headers)));
    }

    fn omit(&self) -> Omit {
        |key, _| matches!(key, b"images" | b"artifacts" | b"bytes" | b"logprobs")
    }
}

impl Invoke {
    fn read_body(
        &mut self,
        envelope: &Envelope<'_>,
        message: Message<'_>,
        facts: &mut Facts<'_>,
    ) -> Understood {
        if envelope.anthropic.is_present() && !envelope.completion.is_present() {
            return self.anthropic.read(message, facts);
        }
        if envelope.nova_event.raw().starts_with('{') {
            let json = envelope.nova_event.raw();
            return self.nova.read(Message { json, ..message }, facts);
        }
        if envelope.nova_reply.is_present() {
            return self.nova.read(message, facts);
        }
        // Mistral and DeepSeek stream `choices` that are not OpenAI's: they have no `delta`.
        let mut plain_choices = false;
        envelope
            .choices
            .each(|choice: Plain| plain_choices |= !choice.delta.is_present());
        if envelope.choices.is_array() && (message.whole.is_some() || !plain_choices) {
            return self.openai.read(message, facts);
        }
        let texts = envelope.texts.or(envelope.choices);
        if !texts.is_array() {
            return Ok(read_plain(&json::read(message.json)?, 0, facts));
        }
        let mut understood = false;
        texts.each_at(|position, plain: Plain| {
            understood |= read_plain(&plain, position, facts);
        });
        Ok(understood)
    }
}

fn read_plain(plain: &Plain<'_>, position: u64, facts: &mut Facts<'_>) -> bool {
    let choice = plain.index.count().unwrap_or(position);
    let text = plain.text.or(plain.message.fields::<Said>().content);
    // Command R's event with the whole of a tool call repeats the plan that it has streamed.
    if !plain.event_type.is("tool-calls-generation") {
        facts.text(choice, Field::Answer, &text.text());
    }
    let so_far = plain.generation_token_count.count();
    facts.generated(choice, so_far.map(Generated::SoFar));
    facts.prompt(choice, plain.prompt_token_count.count(), None);
    match plain.reason.word() {
        "" => {}
        "ERROR" => facts.tell(Fact::Error),
        "FINISH" | "FINISHED" | "COMPLETE" => facts.finished(choice, "stop"),
        reason => facts.finished(choice, reason),
    }
    [text, plain.reason, plain.event_type]
        .into_iter()
        .any(Loose::is_present)
}

/// Also on replies with embeddings.
pub(super) fn counts_in_headers(headers: &HeaderMap) -> Usage {
    let input = [
        "x-amzn-bedrock-input-token-count",
        "x-amzn-bedrock-cache-read-input-token-count",
        "x-amzn-bedrock-cache-write-input-token-count",
    ];
    let count = |name| plausible_count(headers.get(name)?.to_str().ok()?.parse().ok()?);
    Usage::with_cache_apart(input.map(count), count("x-amzn-bedrock-output-token-count"))
}
