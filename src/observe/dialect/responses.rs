//! OpenAI Responses.

use super::llamacpp::Timings;
use super::openai_usage;
use super::{Dialect, Fact, Facts, Field, Message, Understood};
use crate::observe::json::{self, Loose, loose_structs};

loose_structs! {
    struct Event { kind as "type", delta, item, output_index, response, error, timings }
    struct Response { model, status, output, usage, error, timings }
    struct Item { kind as "type", name, arguments, input, code, content, summary }
    struct Part { text, refusal }
}

#[derive(Default)]
pub(super) struct Responses {
    /// Whether output has come in deltas. If none did, the terminal event is the only copy.
    streamed_output: bool,
    /// The same for the arguments of calls, which some servers give only with the finished item.
    streamed_arguments: bool,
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
            "output_text.delta"
            | "text.delta"
            | "audio.transcript.delta"
            | "audio_transcript.delta"
            | "output_audio_transcript.delta" => (Field::Answer, event.delta),
            "refusal.delta" => (Field::Refusal, event.delta),
            "reasoning_text.delta"
            | "reasoning_summary_text.delta"
            | "reasoning.delta"
            | "reasoning_summary.delta" => (Field::Reasoning, event.delta),
            "function_call_arguments.delta"
            | "custom_tool_call_input.delta"
            | "mcp_call_arguments.delta"
            | "code_interpreter_call_code.delta"
            | "shell_call_command.delta"
            | "apply_patch_call_operation_diff.delta" => {
                self.streamed_arguments = true;
                (Field::ToolArguments(call), event.delta)
            }
            "output_item.added" | "output_item.done" => {
                let item: Item = event.item.fields();
                if is_run_by_server(item.kind.word()) {
                    facts.tell(Fact::ServerTool);
                }
                match kind {
                    "output_item.added" => (Field::ToolName(call), item.name),
                    _ if self.streamed_arguments || !self.streamed_output => return Ok(true),
                    _ => (Field::ToolArguments(call), item.arguments.or(item.input)),
                }
            }
            "created" => {
                facts.tell(Fact::Model(event.response.fields::<Response>().model));
                return Ok(true);
            }
            "completed" | "incomplete" | "failed" | "done" | "cancelled" => {
                let mut response: Response = event.response.fields();
                response.timings = response.timings.or(event.timings);
                // vLLM's usage has this key.
                if response.usage.raw().contains("\"tool_output_tokens\"") {
                    facts.tell(Fact::HidesNothing(true));
                }
                self.read_final(&response, facts);
                return Ok(true);
            }
            _ => {
                match kind.split_once('.').unwrap_or_default() {
                    // What is left of these is the run of a tool, and its result.
                    (subject, _) if is_run_by_server(subject) => facts.tell(Fact::ServerTool),
                    ("audio" | "output_audio", _) => {}
                    _ if kind.contains("delta") => facts.tell(Fact::ExpectsText),
                    _ => {}
                }
                return Ok(true);
            }
        };
        if text.word().is_empty() && kind.ends_with("delta") {
            facts.tell(Fact::ExpectsText);
        }
        self.streamed_output |= !text.word().is_empty();
        facts.text(0, field, &text.text());
        Ok(true)
    }
}

impl Responses {
    fn read_final(&self, response: &Response<'_>, facts: &mut Facts<'_>) {
        facts.error_if(response.error.is_error());
        facts.tell(Fact::Model(response.model));
        if !self.streamed_output {
            read_output(response.output, facts);
        }
        let timings: Timings = response.timings.fields();
        facts.tell(Fact::Usage(openai_usage::counts(response.usage, &timings)));
        facts.tell(Fact::Timings(timings.speeds()));
        facts.finished(0, response.status.word());
        facts.tell(Fact::Done);
    }
}

/// For the type of an item, or the subject of an event. The client runs only a few kinds of call.
fn is_run_by_server(kind: &str) -> bool {
    const CLIENTS: [&str; 5] = [
        "function_call",
        "custom_tool_call",
        "computer_call",
        "local_shell_call",
        "apply_patch_call",
    ];
    let is_call = kind.contains("_call") && !CLIENTS.iter().any(|call| kind.starts_with(call));
    is_call || kind.ends_with("_output") || matches!(kind, "mcp_list_tools" | "compaction")
}

fn read_output(output: Loose<'_>, facts: &mut Facts<'_>) {
    output.each_at(|call, item: Item| {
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
    });
}
