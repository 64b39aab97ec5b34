//! llama.cpp's `/completion` and `/infill`, and the `timings` that it adds to every API.

use super::fact::{output_rate, rate};
use super::{Dialect, Fact, Facts, Field, Generated, Message, Understood, Usage};
use crate::observe::EngineTimings;
use crate::observe::json::{self, loose_structs};

loose_structs! {
    struct Chunk { index, model, content, stop, stop_type, tokens_predicted, tokens_evaluated, timings, error }
    pub(super) struct Timings { cache_n, prompt_n, prompt_ms, predicted_n, predicted_ms, predicted_per_second }
}

impl Timings<'_> {
    pub fn counts(&self) -> Usage {
        let input = [self.prompt_n.count(), self.cache_n.count(), None];
        Usage::with_cache_apart(input, self.predicted_n.count())
    }

    pub fn speeds(&self) -> EngineTimings {
        let tokens = self.predicted_n.count();
        EngineTimings {
            output_speed: self
                .predicted_per_second
                .number()
                .filter(|_| tokens != Some(1))
                .or_else(|| output_rate(tokens, self.predicted_ms.number(), 1e3)),
            prompt_speed: rate(self.prompt_n.count(), self.prompt_ms.number(), 1e3),
            load: None,
        }
    }
}

pub(super) struct Llamacpp;

impl Dialect for Llamacpp {
    fn read(&mut self, message: Message<'_>, facts: &mut Facts<'_>) -> Understood {
        let chunk: Chunk = json::read(message.json)?;
        let failed = facts.error_if(chunk.error.is_error());
        let choice = chunk.index.count().or(message.whole).unwrap_or(0);
        let timings: Timings = chunk.timings.fields();
        let counts = timings.counts();
        facts.tell(Fact::Model(chunk.model));
        facts.tell(Fact::ExpectsText);
        facts.text(choice, Field::Answer, &chunk.content.text());
        let generated = chunk.tokens_predicted.count().or(counts.output);
        facts.generated(choice, generated.map(Generated::SoFar));
        let prompt = chunk.tokens_evaluated.count().or(counts.input);
        facts.prompt(choice, prompt, counts.cached);
        facts.tell(Fact::Timings(timings.speeds()));
        if chunk.stop.flag() == Some(true) {
            facts.finished(choice, chunk.stop_type.word());
        }
        Ok(failed || chunk.content.or(chunk.stop).or(chunk.timings).is_present())
    }
}
