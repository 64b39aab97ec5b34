//! SGLang's `/generate`, and `/vertex_generate`, which wraps its whole replies.

use std::collections::BTreeMap;

use super::{Dialect, Fact, Facts, Field, Generated, Message, Understood, Usage};
use crate::observe::json::{self, Loose, MAX_CHOICES, loose_structs};

/// How much of a text is compared to see whether the next event repeats it.
const OPENING_BYTES: usize = 32;

loose_structs! {
    struct Event { index, text, output_ids, meta_info, error, predictions }
    struct Meta { prompt_tokens, completion_tokens, cached_tokens, reasoning_tokens, finish_reason }
    struct Reason { kind as "type" }
}

#[derive(Default)]
pub(super) struct Sglang {
    choices: BTreeMap<u64, Seen>,
}

/// Each event repeats all the text so far, unless the server streams increments.
#[derive(Default)]
struct Seen {
    bytes: usize,
    ids: u64,
    opening: String,
    incremental: bool,
    /// A second event has repeated the first one's ids, which settles it.
    cumulative: bool,
    reasoning: Option<u64>,
}

impl Dialect for Sglang {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let event: Event = json::read(message.json)?;
        if message.whole.is_some() && event.predictions.is_array() {
            let mut understood = false;
            event.predictions.each_at(|position, prediction: Loose| {
                understood |= self.read_event(&prediction.fields(), Some(position), facts);
            });
            return Ok(understood);
        }
        Ok(self.read_event(&event, message.whole, facts))
    }
}

impl Sglang {
    fn read_event(
        &mut self,
        event: &Event<'_>,
        position: Option<u64>,
        facts: &mut Facts<'_>,
    ) -> bool {
        let meta: Meta = event.meta_info.fields();
        let reason = meta
            .finish_reason
            .fields::<Reason>()
            .kind
            .or(meta.finish_reason);
        let failed = facts.error_if(event.error.is_error() || reason.is("abort"));
        let choice = event.index.count().or(position).unwrap_or(0);
        let generated = meta.completion_tokens.count();

        let text = event.text.text();
        let fresh = if choice < MAX_CHOICES {
            let seen = self.choices.entry(choice).or_default();
            seen.reasoning = meta.reasoning_tokens.count().or(seen.reasoning);
            let ids_of_all = event.output_ids.items().zip(generated);
            seen.incremental |= !seen.cumulative && ids_of_all.is_some_and(|(ids, all)| ids < all);
            seen.cumulative |= seen.bytes > 0 && !seen.incremental;
            // A server that runs without its tokenizer sends no text.
            if let Some(ids) = generated.filter(|&ids| ids > seen.ids && !event.text.is_present()) {
                let tokens = ids - std::mem::replace(&mut seen.ids, ids);
                facts.tell(Fact::Ids { choice, tokens });
            }
            seen.fresh(&text)
        } else {
            &text
        };
        facts.text(choice, Field::Answer, fresh);
        if text.is_empty() {
            facts.tell(Fact::ExpectsText);
        }
        facts.generated(choice, generated.map(Generated::SoFar));
        facts.prompt(
            choice,
            meta.prompt_tokens.count(),
            meta.cached_tokens.count(),
        );
        let reasoning = self
            .choices
            .values()
            .filter_map(|seen| seen.reasoning)
            .reduce(|sum, more| sum + more);
        facts.tell(Fact::Usage(Usage {
            reasoning,
            ..Usage::default()
        }));
        if reason.is_present() {
            facts.finished(choice, reason.word());
        }
        failed || event.text.or(event.meta_info).is_present()
    }
}

impl Seen {
    /// The part of an event's text that is new.
    fn fresh<'a>(&mut self, text: &'a str) -> &'a str {
        // The last event can be shorter than the one before, when a stop string is trimmed.
        let shared = self.opening.len().min(text.len());
        self.incremental |= text.as_bytes()[..shared] != self.opening.as_bytes()[..shared];
        if self.incremental {
            return text;
        }
        if self.opening.len() < text.len().min(OPENING_BYTES) {
            text[..text.floor_char_boundary(OPENING_BYTES)].clone_into(&mut self.opening);
        }
        let repeated = text.floor_char_boundary(self.bytes);
        self.bytes = self.bytes.max(text.len());
        &text[repeated..]
    }
}
