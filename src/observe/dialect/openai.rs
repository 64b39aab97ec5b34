//! OpenAI chat and legacy completions, as every compatible server speaks them.

use super::llamacpp::{Llamacpp, Timings};
use super::openai_usage::{self, Groq};
use super::{Dialect, Fact, Facts, Field, Generated, Message, Understood, Usage};
use crate::observe::json::{self, Loose, Objects, loose_structs};

loose_structs! {
    struct Chunk { model, object, choices: Objects<Choice>, usage, error, prompt_token_ids, timings, metrics, stats, x_groq, content }
    struct Choice { index, delta: Option<Delta>, message, text, finish_reason, token_ids, prompt_token_ids, usage, error }
    struct Delta { content, reasoning, reasoning_content, reasoning_details, refusal, tool_calls, function_call, audio }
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
}

impl Dialect for Openai {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let chunk: Chunk = json::read(message.json)?;
        if !chunk.choices.is_array && chunk.content.is_present() && !chunk.object.is_present() {
            // llama.cpp answers `/completions`, without `/v1`, in its own format.
            return Llamacpp.read(message, facts);
        }
        let groq: Groq = chunk.x_groq.fields();
        let failed =
            facts.error_if(chunk.error.or(groq.error).is_error() || chunk.object.is("error"));
        facts.tell(Fact::Model(chunk.model));

        let mut usage = chunk.usage.or(groq.usage);
        let (mut choices, mut last_choice) = (0, 0);
        for choice in chunk.choices.iter() {
            last_choice = choice.index.count().unwrap_or(choices);
            choices += 1;
            usage = usage.or(choice.usage);
            self.read_choice(last_choice, choice, facts);
        }
        facts.prompt(0, chunk.prompt_token_ids.items(), None);

        if usage
            .or(chunk.timings)
            .or(chunk.metrics)
            .or(chunk.stats)
            .is_present()
        {
            let timings: Timings = chunk.timings.fields();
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
    fn read_choice(&mut self, index: u64, choice: &Choice<'_>, facts: &mut Facts<'_>) {
        let delta = match &choice.delta {
            Some(delta) => delta,
            None => &choice.message.fields(),
        };
        // Some servers give the same text in both.
        if delta.content.word().is_empty() {
            facts.text(index, Field::Answer, &choice.text.text());
        }
        read_delta(index, delta, facts);
        facts.generated(index, choice.token_ids.items().map(Generated::More));
        facts.prompt(index, choice.prompt_token_ids.items(), None);
        if choice.usage.is_present() {
            let own = openai_usage::counts(choice.usage, &Timings::default());
            facts.generated(index, own.output.map(Generated::SoFar));
        }
        let reason = choice.finish_reason.word();
        let failed = matches!(
            reason,
            "error" | "abort" | "server_interrupted" | "insufficient_system_resource"
        );
        // TGI puts an empty reason on unfinished chunks.
        if !facts.error_if(failed || choice.error.is_error()) && !reason.is_empty() {
            self.finished_without_usage += 1;
            facts.finished(index, reason);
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

fn read_delta(choice: u64, delta: &Delta<'_>, facts: &mut Facts<'_>) {
    // Servers that send several of these repeat the same text in each.
    match [delta.reasoning, delta.reasoning_content]
        .into_iter()
        .find(|field| !field.word().is_empty())
    {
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
    let mut position = 0;
    calls.each(|call: ToolCall| {
        let function: Function = call.function.or(call.custom).fields();
        facts.tool_call(
            choice,
            call.index.count().unwrap_or(position),
            function.name,
            function.arguments.or(function.input),
        );
        position += 1;
    });
}
