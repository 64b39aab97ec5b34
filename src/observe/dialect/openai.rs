//! OpenAI chat and legacy completions, as every compatible server speaks them.

use super::llamacpp::{Llamacpp, Timings};
use super::openai_usage::{self, Groq};
use super::{Dialect, Fact, Facts, Field, Generated, Message, Understood, Usage};
use crate::observe::json::{self, Loose, Objects, loose_structs};

loose_structs! {
    struct Chunk { model, object, choices: Objects<Choice>, usage, error, prompt_token_ids, timings, metrics, stats, x_groq, content, modality }
    struct Choice { index, delta: Option<Delta>, message, text, finish_reason, token_ids, prompt_token_ids, usage, error, stop_string as "stop_reason" | "matched_stop" }
    struct Delta {
        role, content, reasoning, reasoning_content, other_reasoning as "reasoning_text" | "reasoningContent" | "thinking",
        reasoning_details, refusal, tool_calls, function_call, audio, executed_tools, modality,
    }
    struct ToolCall { index, function, custom }
    struct Function { name, arguments, input }
    /// An item of Mistral's `content` array or OpenRouter's `reasoning_details`, or `audio`.
    struct Part { text, thinking, summary, transcript }
}

#[derive(Default)]
pub(super) struct Openai {
    /// Choices that have finished, less the usage chunks that have come for them.
    finished_without_usage: u64,
    /// The output counted by usage chunks so far.
    output: u64,
    /// Once output has come in deltas, a `message` or `text` only repeats it.
    has_deltas: bool,
    notice: Notice,
}

/// llama-swap tells of a model's loading as reasoning, between two rules.
#[derive(Clone, Copy, Default, PartialEq)]
enum Notice {
    #[default]
    Possible,
    Open,
    /// A blank line may follow.
    Closed,
    Over,
}

impl Dialect for Openai {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let mut chunk = Chunk::default();
        json::read_into(message.json, &mut chunk)?;
        if !chunk.choices.is_array && chunk.content.is_present() && !chunk.object.is_present() {
            // llama.cpp answers `/completions`, without `/v1`, in its own format.
            return Llamacpp.read(message, facts);
        }
        let groq: Groq = chunk.x_groq.fields();
        let failed =
            facts.error_if(chunk.error.or(groq.error).is_error() || chunk.object.is("error"));
        facts.tell(Fact::Model(chunk.model));

        if !chunk.choices.is_array {
            facts.tell(Fact::ExpectsText);
        }
        let mut usage = chunk.usage.or(groq.usage);
        let (mut choices, mut last_choice) = (0, 0);
        for choice in chunk.choices.iter() {
            last_choice = choice.index.count().unwrap_or(choices);
            choices += 1;
            usage = usage.or(choice.usage);
            // DashScope gives an error's message as the last chunk's text.
            if is_text(chunk.modality) && !choice.finish_reason.is("error_finish") {
                self.read_output(last_choice, choice, chunk.model.is_present(), facts);
            }
            self.read_choice(last_choice, choice, message, facts);
        }
        facts.prompt(0, chunk.prompt_token_ids.items(), None);

        if usage
            .or(chunk.timings)
            .or(chunk.metrics)
            .or(chunk.stats)
            .is_present()
        {
            let timings: Timings = chunk.timings.fields();
            if timings.predicted_n.is_present() {
                facts.tell(Fact::HidesNothing(true));
            }
            let mut counts = openai_usage::counts(usage, &timings);
            facts.tell(Fact::Timings(timings.speeds()));
            facts.tell(Fact::Timings(openai_usage::speeds(
                counts,
                groq.usage.or(usage),
                chunk.metrics,
                chunk.stats,
            )));
            if choices == 1 && message.whole.is_none() {
                // Beside a choice, a count is that choice's.
                facts.generated(last_choice, counts.output.take().map(Generated::SoFar));
                facts.prompt(last_choice, counts.input.take(), counts.cached.take());
            } else if choices > 1 && !chunk.usage.or(groq.usage).is_present() && usage.is_present()
            {
                // Each choice has told its own.
                counts.output = None;
            } else if chunk.timings.is_present() {
                counts.output = self.llamacpp_output(counts, &timings, choices);
            }
            facts.tell(Fact::Usage(counts));
        }
        Ok(failed || chunk.choices.is_array || usage.is_present())
    }
}

impl Openai {
    fn read_output(
        &mut self,
        index: u64,
        choice: &Choice<'_>,
        names_model: bool,
        facts: &mut Facts<'_>,
    ) {
        if let Some(delta) = &choice.delta {
            // Groq's own tools, and the results that a gateway's agent passes on.
            if delta.executed_tools.is_array() || delta.role.is("tool") {
                return facts.tell(Fact::ServerTool);
            }
            if !is_text(delta.modality) || self.notice.takes(delta, names_model) {
                return;
            }
            let mut had_text = false;
            read_delta(
                index,
                delta,
                &mut Facts(&mut |fact| {
                    had_text = true;
                    facts.tell(fact);
                }),
            );
            self.has_deltas |= had_text;
            if had_text {
                return;
            }
        }
        if self.has_deltas && choice.message.or(choice.text).is_present() {
            return;
        }
        facts.tell(Fact::ExpectsText);
        let message: Delta = choice.message.fields();
        // Some servers give the same text in both.
        if message.content.word().is_empty() {
            facts.text(index, Field::Answer, &choice.text.text());
        }
        if choice.message.is_present() && is_text(message.modality) {
            read_delta(index, &message, facts);
        }
    }

    fn read_choice(
        &mut self,
        index: u64,
        choice: &Choice<'_>,
        message: Message<'_>,
        facts: &mut Facts<'_>,
    ) {
        facts.generated(index, choice.token_ids.items().map(Generated::More));
        facts.prompt(index, choice.prompt_token_ids.items(), None);
        if choice.usage.is_present() {
            let own = openai_usage::counts(choice.usage, &Timings::default());
            facts.generated(index, own.output.map(Generated::SoFar));
        }
        if !facts.error_if(choice.error.is_error())
            && facts.finished_if(index, choice.finish_reason.word())
        {
            self.finished_without_usage += 1;
            // vLLM and SGLang have these keys, if only as null. A `stop` string is counted and not shown.
            let keys = ["\"stop_reason\"", "\"matched_stop\""];
            if message.whole.is_none() && keys.iter().any(|key| message.json.contains(key)) {
                facts.tell(Fact::HidesNothing(choice.stop_string.word().is_empty()));
            }
        }
    }

    /// llama.cpp counts each choice alone: a stream has a usage chunk for each, and a whole reply
    /// has only its first choice's.
    fn llamacpp_output(
        &mut self,
        counts: Usage,
        timings: &Timings<'_>,
        choices: u64,
    ) -> Option<u64> {
        let output = counts.output?;
        if choices > 1 && timings.predicted_n.count() == Some(output) {
            return None;
        }
        if self.finished_without_usage > 0 {
            self.finished_without_usage -= 1;
            self.output = self.output.saturating_add(output);
        }
        Some(self.output.max(output))
    }
}

impl Notice {
    /// Whether this delta is part of the notice.
    fn takes(&mut self, delta: &Delta<'_>, names_model: bool) -> bool {
        if *self == Self::Over {
            return false;
        }
        let text = delta.reasoning_content.text();
        let (text, rules) = (text.trim(), text.matches("━━━━━").count());
        *self = match (*self, rules) {
            _ if !delta.content.word().is_empty() || delta.tool_calls.is_array() => Self::Over,
            (Self::Possible, 0) if text.starts_with("llama-swap ") => Self::Open,
            (Self::Possible, 0) if text.is_empty() => return false,
            (Self::Possible, 1) if text.starts_with('━') => Self::Open,
            (Self::Possible, 2..) | (Self::Open, 1..) => Self::Closed,
            // The engine's own chunks name their model.
            (Self::Open, 0) if !names_model => Self::Open,
            (Self::Closed, 0) if text.is_empty() => Self::Closed,
            _ => Self::Over,
        };
        *self != Self::Over
    }
}

/// vLLM-Omni sends sound and images as base64 where the text would be.
fn is_text(modality: Loose<'_>) -> bool {
    matches!(modality.word(), "" | "text")
}

fn read_delta(choice: u64, delta: &Delta<'_>, facts: &mut Facts<'_>) {
    let others = [
        delta.reasoning,
        delta.reasoning_content,
        delta.other_reasoning,
        delta.reasoning_details,
        delta.refusal,
        delta.tool_calls,
        delta.function_call,
        delta.audio,
    ];
    if !delta.content.is_array() && !others.into_iter().any(Loose::is_present) {
        // Nearly every chunk.
        return facts.text(choice, Field::Answer, &delta.content.text());
    }
    // Servers that send several of these repeat the same text in each.
    match [
        delta.reasoning,
        delta.reasoning_content,
        delta.other_reasoning,
    ]
    .into_iter()
    .find(|field| !field.word().is_empty())
    {
        Some(reasoning) if reasoning.raw() == delta.content.raw() => {}
        Some(reasoning) => facts.text(choice, Field::Reasoning, &reasoning.text()),
        None => delta.reasoning_details.each(|part: Part| {
            facts.text(choice, Field::Reasoning, &part.text.or(part.summary).text())
        }),
    }
    facts.text(choice, Field::Answer, &delta.content.text());
    delta.content.each(|part: Part| {
        facts.text(choice, Field::Reasoning, &part.thinking.text());
        part.thinking
            .each(|thought: Part| facts.text(choice, Field::Reasoning, &thought.text.text()));
        facts.text(choice, Field::Answer, &part.text.text());
    });
    facts.text(
        choice,
        Field::Answer,
        &delta.audio.fields::<Part>().transcript.text(),
    );
    facts.text(choice, Field::Refusal, &delta.refusal.text());
    read_tool_calls(choice, delta.tool_calls, facts);
    let function: Function = delta.function_call.fields();
    facts.tool_call(choice, 0, function.name, function.arguments);
}

/// Ollama's own API has the same list.
pub(super) fn read_tool_calls(choice: u64, calls: Loose<'_>, facts: &mut Facts<'_>) {
    calls.each_at(|position, call: ToolCall| {
        let function: Function = call.function.or(call.custom).fields();
        facts.tool_call(
            choice,
            call.index.count().unwrap_or(position),
            function.name,
            function.arguments.or(function.input),
        );
    });
}
