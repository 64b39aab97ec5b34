//! Bedrock's Converse and ConverseStream. An event's kind shows in its keys.

use super::{Dialect, Fact, Facts, Field, Message, Understood, Usage};
use crate::observe::json::skimmer::Omit;
use crate::observe::json::{self, Loose, loose_structs};

loose_structs! {
    /// A streamed event, or a whole reply.
    struct Event {
        role, index as "contentBlockIndex", block as "start" | "delta": Option<Block>,
        output, stop_reason as "stopReason", usage,
    }
    struct Output { message }
    struct Said { content }
    /// A content block, its start, or a delta to it.
    struct Block {
        text, reasoning as "reasoningContent", tool_use as "toolUse", tool_result as "toolResult",
        cited as "citationsContent",
    }
    struct Reasoning { text, whole as "reasoningText" }
    struct ToolUse { kind as "type", name, input }
    /// Under the names of Converse, of Nova and of Invoke's metrics.
    struct Counts {
        input as "inputTokens" | "inputTokenCount",
        output as "outputTokens" | "outputTokenCount",
        cache_read as "cacheReadInputTokens" | "cacheReadInputTokenCount",
        cache_write as "cacheWriteInputTokens" | "cacheWriteInputTokenCount",
    }
}

#[derive(Default)]
pub(super) struct Converse {
    /// The open block calls a tool that the server runs once the block has stopped.
    calls_server_tool: bool,
    stopped: bool,
}

impl Dialect for Converse {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let event: Event = json::read(message.json)?;
        if let Some(block) = &event.block {
            facts.tell(Fact::ExpectsText);
            self.read_block(event.index.count().unwrap_or(0), block, facts);
            return Ok(true);
        }
        if std::mem::take(&mut self.calls_server_tool) {
            facts.tell(Fact::ServerTool);
        }
        let said: Said = event.output.fields::<Output>().message.fields();
        said.content
            .each_at(|index, block: Block| self.read_block(index, &block, facts));
        if event.stop_reason.is_present() {
            self.stopped = true;
            facts.finished(0, event.stop_reason.word());
        }
        if event.usage.is_present() {
            facts.tell(Fact::Usage(counts(event.usage)));
            if self.stopped {
                facts.tell(Fact::Done);
            }
        }
        let known = event.role.or(event.index).or(event.stop_reason);
        Ok(known.or(event.usage).or(said.content).is_present())
    }

    fn omit(&self) -> Omit {
        |key, depth| {
            matches!(
                (key, depth),
                (b"bytes" | b"redactedContent", _) | (b"trace", 1)
            )
        }
    }
}

impl Converse {
    fn read_block(&mut self, index: u64, block: &Block<'_>, facts: &mut Facts<'_>) {
        let reasoning: Reasoning = block.reasoning.fields();
        let thought = reasoning
            .text
            .or(reasoning.whole.fields::<Reasoning>().text);
        facts.text(0, Field::Reasoning, &thought.text());
        facts.text(0, Field::Answer, &block.text.text());
        let cited = block.cited.fields::<Said>().content;
        cited.each(|part: Block| facts.text(0, Field::Answer, &part.text.text()));
        let call: ToolUse = block.tool_use.fields();
        facts.tool_call(0, index, call.name, call.input);
        self.calls_server_tool |= call.kind.is("server_tool_use");
        if block.tool_result.is_present() {
            facts.tell(Fact::ServerTool);
        }
    }
}

pub(super) fn counts(usage: Loose<'_>) -> Usage {
    let counts: Counts = usage.fields();
    let input = [counts.input, counts.cache_read, counts.cache_write];
    Usage::with_cache_apart(input.map(Loose::count), counts.output.count())
}
