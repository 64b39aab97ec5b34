//! Anthropic Messages.

use super::llamacpp::Timings;
use super::openai_usage;
use super::{Dialect, Fact, Facts, Field, Message, Understood, Usage};
use crate::observe::json::{self, Loose, loose_structs};

loose_structs! {
    /// A streamed event, or a whole message.
    struct Event { kind as "type", index, message, content_block, delta, usage, error, model, content, stop_reason }
    /// A content block, or a delta to one.
    struct Block { kind as "type", text, thinking, name, input, partial_json, stop_reason }
    struct Counts { input_tokens, cache_read_input_tokens, cache_creation_input_tokens, output_tokens, output_tokens_details }
    struct Details { thinking_tokens }
}

/// The prompt's three parts, each of which a later event may repeat, correct or leave out.
#[derive(Default)]
pub(super) struct Anthropic {
    uncached: Option<u64>,
    cache_read: Option<u64>,
    cache_created: Option<u64>,
    has_thinking: bool,
    /// The open block calls a tool that the server runs, or holds the result.
    in_server_tool: bool,
}

impl Dialect for Anthropic {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let event: Event = json::read(message.json)?;
        if facts.error_if(event.error.is_error() || event.kind.is("error")) {
            return Ok(true);
        }
        match event.kind.word() {
            "message_start" => {
                let start: Event = event.message.fields();
                facts.tell(Fact::Model(start.model));
                // Its output count is a placeholder.
                facts.tell(Fact::Usage(Usage {
                    output: None,
                    reasoning: None,
                    ..self.counts(start.usage)
                }));
            }
            kind @ ("content_block_start" | "content_block_delta") => {
                let block: Block = event.content_block.or(event.delta).fields();
                if kind == "content_block_start" {
                    self.in_server_tool = is_run_by_server(block.kind.word());
                }
                facts.tell(if self.in_server_tool {
                    Fact::ServerTool
                } else {
                    Fact::ExpectsText
                });
                self.read_block(event.index.count().unwrap_or(0), &block, facts);
            }
            "message_delta" => {
                let counts = self.counts(event.usage);
                facts.tell(Fact::Usage(counts));
                let reason = event.delta.fields::<Block>().stop_reason;
                if facts.finished_if(0, reason.word()) {
                    // Even hidden thinking has a block. A `stop` string is counted and not shown.
                    let accounted = counts.reasoning.is_some() && !reason.is("stop_sequence");
                    facts.tell(Fact::HidesNothing(accounted));
                }
            }
            "message_stop" => facts.tell(Fact::Done),
            "content_block_stop" | "ping" => {}
            _ if event.content.is_array() => {
                facts.tell(Fact::Model(event.model));
                event
                    .content
                    .each_at(|index, block: Block| self.read_block(index, &block, facts));
                facts.tell(Fact::Usage(self.counts(event.usage)));
                facts.finished(0, event.stop_reason.word());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Anthropic {
    fn read_block(&mut self, index: u64, block: &Block<'_>, facts: &mut Facts<'_>) {
        self.has_thinking |= block.kind.word().contains("thinking");
        facts.text(0, Field::Reasoning, &block.thinking.text());
        facts.text(0, Field::Answer, &block.text.text());
        facts.tool_call(0, index, block.name, block.partial_json.or(block.input));
    }

    fn counts(&mut self, usage: Loose<'_>) -> Usage {
        let counts: Counts = usage.fields();
        if !counts.input_tokens.or(counts.output_tokens).is_present()
            && usage.raw().contains("prompt_tokens")
        {
            return openai_usage::counts(usage, &Timings::default());
        }
        for (known, sent) in [
            (&mut self.uncached, counts.input_tokens),
            (&mut self.cache_read, counts.cache_read_input_tokens),
            (&mut self.cache_created, counts.cache_creation_input_tokens),
        ] {
            // Some servers fill in zeros where they have nothing to add.
            *known = sent
                .count()
                .filter(|&tokens| tokens > 0 || known.is_none())
                .or(*known);
        }
        let details: Details = counts.output_tokens_details.fields();
        let thinking = details.thinking_tokens.count();
        let input = [self.uncached, self.cache_read, self.cache_created];
        Usage {
            // A reply without a block of thinking had none.
            reasoning: thinking.or((!self.has_thinking).then_some(0)),
            ..Usage::with_cache_apart(input, counts.output_tokens.count())
        }
    }
}

/// A summary of the context, for `compaction`, is also made before the reply goes on.
fn is_run_by_server(block: &str) -> bool {
    block.ends_with("_tool_use") || block.ends_with("_tool_result") || block == "compaction"
}
