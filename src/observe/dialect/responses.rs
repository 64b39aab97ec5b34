//! OpenAI Responses.

use super::llamacpp::Timings;
use super::openai_usage::Details;
use super::{Dialect, Fact, Facts, Field, Message, Understood, Usage};
use crate::observe::json::{self, Loose, loose_structs};

loose_structs! {
    struct Event { kind as "type", delta, item, output_index, response, error, timings }
    struct Response { model, status, output, usage, error, timings }
    struct Item { kind as "type", name, arguments, input, code, content, summary }
    struct Part { text, refusal }
    struct Counts { input_tokens, output_tokens, input_tokens_details, output_tokens_details }
}

#[derive(Default)]
pub(super) struct Responses {
    /// Whether output has come in deltas. If none did, the terminal event is the only copy.
    streamed_output: bool,
}

impl Dialect for Responses {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        if message.whole.is_some() {
            let response: Response = json::read(message.json)?;
            self.read_final(&response, facts);
            return Ok(response
                .output
                .or(response.usage)
                .or(response.error)
                .is_present());
        }
        let event: Event = json::read(message.json)?;
        let failed = facts.error_if(
            event.error.is_error() || event.kind.is("error") || event.kind.is("response.failed"),
        );
        let Some(kind) = event.kind.word().strip_prefix("response.") else {
            return Ok(failed);
        };
        let call = event.output_index.count().unwrap_or(0);
        let (field, text) = match kind {
            "output_text.delta" | "audio.transcript.delta" => (Field::Answer, event.delta),
            "refusal.delta" => (Field::Refusal, event.delta),
            "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
                (Field::Reasoning, event.delta)
            }
            "function_call_arguments.delta"
            | "custom_tool_call_input.delta"
            | "mcp_call_arguments.delta"
            | "code_interpreter_call_code.delta" => (Field::ToolArguments(call), event.delta),
            "output_item.added" => (Field::ToolName(call), event.item.fields::<Item>().name),
            "created" => {
                facts.tell(Fact::Model(event.response.fields::<Response>().model));
                return Ok(true);
            }
            "completed" | "incomplete" | "failed" => {
                let mut response: Response = event.response.fields();
                response.timings = response.timings.or(event.timings);
                self.read_final(&response, facts);
                return Ok(true);
            }
            _ => return Ok(true),
        };
        self.streamed_output |= !text.word().is_empty();
        facts.text(0, field, &text.text());
        Ok(true)
    }
}

impl Responses {
    fn read_final(&self, response: &Response<'_>, facts: &mut Facts<'_>) {
        facts.error_if(response.error.is_error() || response.status.is("failed"));
        facts.tell(Fact::Model(response.model));
        if !self.streamed_output {
            read_output(response.output, facts);
        }
        let counts: Counts = response.usage.fields();
        facts.tell(Fact::Usage(Usage {
            input: counts.input_tokens.count(),
            cached: counts
                .input_tokens_details
                .fields::<Details>()
                .cached_tokens
                .count(),
            output: counts.output_tokens.count(),
            reasoning: counts
                .output_tokens_details
                .fields::<Details>()
                .reasoning_tokens
                .count(),
        }));
        facts.tell(Fact::Timings(response.timings.fields::<Timings>().speeds()));
        facts.finished(0, response.status.word());
        facts.tell(Fact::Done);
    }
}

fn read_output(output: Loose<'_>, facts: &mut Facts<'_>) {
    let mut call = 0;
    output.each(|item: Item| {
        let field = if item.kind.is("reasoning") {
            Field::Reasoning
        } else {
            Field::Answer
        };
        for parts in [item.summary, item.content] {
            parts.each(|part: Part| {
                facts.text(0, field, &part.text.text());
                facts.text(0, Field::Refusal, &part.refusal.text());
            });
        }
        facts.tool_call(
            0,
            call,
            item.name,
            item.arguments.or(item.input).or(item.code),
        );
        call += 1;
    });
}
