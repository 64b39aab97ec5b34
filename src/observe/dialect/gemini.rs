//! Gemini's `generateContent` and `streamGenerateContent`.

use super::{Dialect, Fact, Facts, Field, Generated, Message, Understood, Usage};
use crate::observe::json::{self, loose_structs};

loose_structs! {
    struct Chunk {
        candidates, error, usage_metadata as "usageMetadata" | "usage_metadata", model_version as "modelVersion",
        prompt_feedback as "promptFeedback",
    }
    struct Candidate { index, content, finish_reason as "finishReason" | "finish_reason" }
    struct Content { parts }
    struct Part {
        text, thought, function_call as "functionCall" | "function_call",
        server_tool as "executableCode" | "codeExecutionResult" | "toolCall" | "toolResponse",
    }
    struct Call { name, args, code, partial_args as "partialArgs" }
    /// More of one argument, as Vertex streams them.
    struct PartialArg { text as "stringValue", other as "numberValue" | "boolValue" }
    struct Counts {
        prompt_token_count as "promptTokenCount" | "prompt_token_count",
        cached_content_token_count as "cachedContentTokenCount" | "cached_content_token_count",
        candidates_token_count as "candidatesTokenCount" | "candidates_token_count" | "responseTokenCount",
        thoughts_token_count as "thoughtsTokenCount" | "thoughts_token_count",
    }
    struct Feedback { block_reason as "blockReason" }
}

pub(super) struct Gemini {
    /// The running count covers all candidates, so it times a choice only if there is just one.
    pub one_candidate: bool,
}

impl Dialect for Gemini {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let chunk: Chunk = json::read(message.json)?;
        let failed = facts.error_if(chunk.error.is_error());
        facts.tell(Fact::Model(chunk.model_version));
        facts.tell(Fact::ExpectsText);
        chunk
            .candidates
            .each(|candidate: Candidate| read_candidate(&candidate, facts));

        let counts: Counts = chunk.usage_metadata.fields();
        let answer = counts.candidates_token_count.count();
        let thoughts = counts.thoughts_token_count.count();
        if self.one_candidate {
            facts.generated(0, answer.map(Generated::SoFar));
        }
        // Counts of zero are left out, and thoughts are outside the candidates' count.
        let counted = answer.or(thoughts).is_some();
        facts.tell(Fact::Usage(Usage {
            input: counts.prompt_token_count.count(),
            cached: counts.cached_content_token_count.count(),
            output: counted.then(|| answer.unwrap_or(0) + thoughts.unwrap_or(0)),
            reasoning: thoughts,
        }));
        let feedback: Feedback = chunk.prompt_feedback.fields();
        if feedback.block_reason.is_present() {
            facts.tell(Fact::Done);
        }
        Ok(failed
            || chunk
                .candidates
                .or(chunk.usage_metadata)
                .or(chunk.prompt_feedback)
                .is_present())
    }
}

fn read_candidate(candidate: &Candidate<'_>, facts: &mut Facts<'_>) {
    let choice = candidate.index.count().unwrap_or(0);
    let content: Content = candidate.content.fields();
    content.parts.each_at(|position, part: Part| {
        let field = if part.thought.flag() == Some(true) {
            Field::Reasoning
        } else {
            Field::Answer
        };
        facts.text(choice, field, &part.text.text());
        let call: Call = part.function_call.or(part.server_tool).fields();
        facts.tool_call(choice, position, call.name, call.args.or(call.code));
        call.partial_args.each(|more: PartialArg| {
            facts.text(choice, Field::ToolArguments(position), &more.text.text());
            facts.text(choice, Field::ToolArguments(position), more.other.raw());
        });
        if part.server_tool.is_present() {
            facts.tell(Fact::ServerTool);
        }
    });
    facts.finished_if(choice, candidate.finish_reason.word());
}
