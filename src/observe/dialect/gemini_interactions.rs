//! Gemini's Interactions, with steps and in the earlier form with `content.*` events.

use super::{Dialect, Fact, Facts, Field, Message, Understood, Usage};
use crate::observe::json::{self, Loose, loose_structs};

/// A step's opening text is remembered up to this size.
const MAX_OPENING_BYTES: usize = 1024;

loose_structs! {
    struct Event { event_type, index, step as "step" | "content", delta: Option<Step>, interaction, status, usage, error }
    struct Interaction { model, agent, status, steps as "steps" | "outputs", usage, error }
    /// A step, a delta to one, or an item of its content.
    struct Step { kind as "type", text, content, summary, name, arguments }
    struct Counts { total_input_tokens, total_cached_tokens, total_output_tokens, total_thought_tokens }
}

#[derive(Default)]
pub(super) struct Interactions {
    /// If no output came in events of its own, the last event has the only copy.
    streamed_output: bool,
    /// The content with which the latest step began. Its first delta may continue or repeat it.
    opening: Option<String>,
}

impl Dialect for Interactions {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        if message.whole.is_some() {
            let reply: Interaction = json::read(message.json)?;
            self.read_interaction(&reply, facts);
            return Ok(reply.status.or(reply.steps).or(reply.error).is_present());
        }
        let event: Event = json::read(message.json)?;
        let failed = facts.error_if(event.error.is_error() || event.event_type.is("error"));
        let index = event.index.count().unwrap_or(0);
        if let Some(delta) = &event.delta {
            self.streamed_output = true;
            if self
                .opening
                .take()
                .is_none_or(|opening| opening != delta.text.word())
            {
                facts.tell(Fact::ExpectsText);
                read_step(delta, index, facts);
            }
        } else if event.event_type.word().ends_with(".delta") {
            facts.tell(Fact::ExpectsText);
        } else if event.step.is_present() {
            let step: Step = event.step.fields();
            self.streamed_output |= read_step(&step, index, facts);
            step.content.each(|part: Step| {
                let text = part.text.word();
                self.opening = (1..=MAX_OPENING_BYTES)
                    .contains(&text.len())
                    .then(|| text.to_owned());
            });
        } else if event.interaction.is_present() {
            self.read_interaction(&event.interaction.fields(), facts);
            if event.event_type.word().starts_with("interaction.complete") {
                facts.tell(Fact::Done);
            }
        } else {
            read_usage(event.usage, facts);
            read_status(event.status, facts);
        }
        Ok(failed || event.event_type.is_present())
    }

    fn omit(&self) -> json::skimmer::Omit {
        |key, _| matches!(key, b"data" | b"signature" | b"result")
    }
}

impl Interactions {
    fn read_interaction(&self, interaction: &Interaction<'_>, facts: &mut Facts<'_>) {
        facts.error_if(interaction.error.is_error());
        facts.tell(Fact::Model(interaction.model.or(interaction.agent)));
        if !self.streamed_output {
            interaction
                .steps
                .each_at(|index, step: Step| _ = read_step(&step, index, facts));
        }
        read_usage(interaction.usage, facts);
        read_status(interaction.status, facts);
    }
}

/// Returns whether the step had output.
fn read_step(step: &Step<'_>, index: u64, facts: &mut Facts<'_>) -> bool {
    let field = match step.kind.word() {
        "model_output" | "text" | "" => Field::Answer,
        "thought" | "thought_summary" => Field::Reasoning,
        "function_call" | "arguments_delta" => {
            facts.tool_call(0, index, step.name, step.arguments);
            return true;
        }
        // Every other call is to a tool that the server runs.
        kind if kind.ends_with("_call") => {
            facts.tool_call(0, index, step.name, step.arguments);
            facts.tell(Fact::ServerTool);
            return true;
        }
        kind if kind.ends_with("_result") => {
            facts.tell(Fact::ServerTool);
            return false;
        }
        "user_input" => {
            step.content
                .each(|part: Step| facts.tell(Fact::OtherText(&part.text.text())));
            return false;
        }
        // Media, signatures and annotations.
        _ => return false,
    };
    facts.tell(Fact::ExpectsText);
    let mut had_output = false;
    let mut read = |text: Loose| {
        had_output |= !text.word().is_empty();
        facts.text(0, field, &text.text());
    };
    read(step.text);
    let parts = step.content.or(step.summary);
    read(parts.fields::<Step>().text);
    parts.each(|part: Step| read(part.text));
    had_output
}

fn read_usage(usage: Loose<'_>, facts: &mut Facts<'_>) {
    let counts: Counts = usage.fields();
    let (answer, thoughts) = (
        counts.total_output_tokens.count(),
        counts.total_thought_tokens.count(),
    );
    facts.tell(Fact::Usage(Usage {
        input: counts.total_input_tokens.count(),
        cached: counts.total_cached_tokens.count(),
        // Thoughts are outside the output's count.
        output: answer
            .or(thoughts)
            .map(|_| answer.unwrap_or(0) + thoughts.unwrap_or(0)),
        reasoning: thoughts,
    }));
}

fn read_status(status: Loose<'_>, facts: &mut Facts<'_>) {
    match status.word() {
        "completed" | "requires_action" => facts.finished(0, "stop"),
        "incomplete" | "budget_exceeded" | "requires_continuation" => facts.finished(0, "length"),
        "failed" | "cancelled" => facts.tell(Fact::Error),
        _ => {}
    }
}
