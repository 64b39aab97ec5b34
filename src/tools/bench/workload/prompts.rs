//! The prompts of a run. No two begin alike, in this run or another, so a prefix cache is no help.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::trace::Trace;
use super::trace_formats::{BLOCK_TOKENS, Traced};

// Each of these is one token in the usual vocabularies, so that length needs no tokenizer.
const ADJECTIVES: &str =
    "old young small large quiet bright dark cold warm heavy green red white tall strong gentle";
const PEOPLE: &str =
    "farmer teacher doctor king queen child artist driver captain soldier writer pilot baker nurse";
const VERBS: &str =
    "found carried painted opened built bought sold moved watched lost cleaned dropped followed";
const THINGS: &str =
    "boat box book door wheel table letter horse clock basket map stone lamp coat bell key";
const PLACES: &str =
    "river bridge market garden station castle forest harbor school tower village road lake hill";
const SENTENCE: [&str; 11] = [
    "The", ADJECTIVES, PEOPLE, VERBS, "the", ADJECTIVES, THINGS, "near", "the", PLACES, ".",
];
/// The lengths of the opening tag and of the closing instruction.
const TAG_TOKENS: u32 = 4;
const CLOSING_TOKENS: u32 = 16;
/// The prompt with which an engine warms up for a trace.
const WARM_UP: Prompts = Prompts::Generated {
    tokens: 1000,
    output_tokens: 1,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub messages: Vec<Message>,
    /// Replaces `--output-tokens`.
    pub output_tokens: Option<u64>,
    /// Fields that every API has under the same name.
    pub sampling: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

#[derive(Clone)]
pub enum Prompts {
    Generated {
        tokens: u32,
        output_tokens: u32,
    },
    /// Never empty.
    Given {
        prompts: Arc<[Prompt]>,
        tagged: bool,
    },
    Traced(Arc<Trace>),
}

impl Prompts {
    /// The prompt of a row's `number`th request.
    pub fn get(&self, number: usize) -> Prompt {
        match self {
            Self::Generated {
                tokens,
                output_tokens,
            } => {
                let text = story(tokens.saturating_sub(TAG_TOKENS), *output_tokens, |_| None);
                Prompt::user(text).with_tag()
            }
            Self::Given { prompts, tagged } => {
                let prompt = prompts[number % prompts.len()].clone();
                if *tagged { prompt.with_tag() } else { prompt }
            }
            Self::Traced(_) => WARM_UP.get(number),
        }
    }

    /// The prompts in order and without end, each with its time if a trace gives one.
    pub fn sequence(self) -> Box<dyn Iterator<Item = (Duration, Prompt)> + Send> {
        let Self::Traced(trace) = self else {
            return Box::new((0..).map(move |number| (Duration::ZERO, self.get(number))));
        };
        let rounds = (0..).map_while(move |_: u64| {
            // Each round has a text of its own, or the cache would hold all of it.
            let (salt, mut requests) = (fastrand::u64(..), trace.requests().peekable());
            requests.peek()?;
            Some(requests.map(move |request| (request.at, Prompt::like(&request, salt))))
        });
        Box::new(rounds.flatten())
    }

    pub fn tokens(&self) -> Option<u32> {
        match self {
            Self::Generated { tokens, .. } => Some(*tokens),
            _ => None,
        }
    }

    pub fn in_file(&self) -> Option<usize> {
        match self {
            Self::Given { prompts, .. } => Some(prompts.len()),
            _ => None,
        }
    }

    pub fn digest(&self) -> Option<String> {
        match self {
            Self::Generated { .. } => None,
            Self::Traced(trace) => Some(trace.digest.clone()),
            Self::Given { prompts, tagged } => {
                let each = prompts.iter().map(|prompt| match prompt.output_tokens {
                    None if prompt.sampling.is_empty() => json!(prompt.messages),
                    limit => json!([prompt.messages, limit, prompt.sampling]),
                });
                Some(digest(json!([tagged, each.collect::<Vec<_>>()])))
            }
        }
    }
}

impl Prompt {
    pub fn user(content: String) -> Self {
        Self {
            messages: vec![Message::new("user", content)],
            ..Self::default()
        }
    }

    fn with_tag(mut self) -> Self {
        if let Some(first) = self.messages.first_mut() {
            let tag = fastrand::u32(100_000_000..1_000_000_000);
            first.content.insert_str(0, &format!("{tag}\n"));
        }
        self
    }

    /// Has the request's length, and begins as others do that have the same blocks.
    fn like(request: &Traced, salt: u64) -> Self {
        let seed = |at: u32| match request.blocks.get((at / BLOCK_TOKENS) as usize) {
            Some(id) if at < request.shared => at
                .is_multiple_of(BLOCK_TOKENS)
                .then(|| fastrand::Rng::with_seed(*id).u64(..) ^ salt),
            _ => Some(fastrand::u64(..)),
        };
        let text = story(request.input, request.output.unwrap_or(0), seed);
        Self {
            output_tokens: request.output.map(|tokens| tokens.max(1).into()),
            ..Self::user(text)
        }
    }

    /// The chosen messages as one text.
    pub fn text(&self, chosen: impl Fn(&Message) -> bool) -> String {
        let chosen = self.messages.iter().filter(|message| chosen(message));
        chosen.map(|message| &message.content).join("\n\n")
    }
}

impl Message {
    pub fn new(role: &str, content: String) -> Self {
        Self {
            role: role.into(),
            content,
        }
    }

    pub fn is_system(&self) -> bool {
        matches!(&*self.role, "system" | "developer")
    }
}

/// Sentences that a model will go on with, and a request for more than it may write. From a token
/// for which `seed` gives a number, the words follow that number.
fn story(tokens: u32, output_tokens: u32, seed: impl Fn(u32) -> Option<u64>) -> String {
    let slots = SENTENCE.map(|words| words.split(' ').collect::<Vec<_>>());
    let (mut text, mut random) = (String::new(), fastrand::Rng::new());
    for (at, words) in (0..tokens.saturating_sub(CLOSING_TOKENS)).zip(slots.iter().cycle()) {
        if let Some(seed) = seed(at) {
            random.seed(seed);
        }
        let word = words[random.usize(..words.len())];
        if word != "." && !text.is_empty() {
            text.push(' ');
        }
        text.push_str(word);
    }
    let words = (output_tokens * 2).max(1000);
    format!("{text}\nWrite a very long story about this, at least {words} words.")
}

/// FNV-1a, whose values stay the same from release to release, over JSON with sorted keys.
pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = value.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step);
    format!("{hash:016x}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokenize::{Source, Vocabulary};

    #[test]
    fn generated_prompts_have_the_asked_length() {
        let vocabulary = Vocabulary::load(&Source::O200kBase, None).unwrap();
        for tokens in [20, 100, 1000, 10_000] {
            let text = Prompts::Generated {
                tokens,
                output_tokens: 512,
            }
            .get(0)
            .text(|_| true);
            let counted = vocabulary.count(&text);
            assert!(
                counted.abs_diff(tokens.into()) <= 2,
                "{counted} for {tokens}"
            );
        }
    }

    #[test]
    fn a_digest_never_changes() {
        assert_eq!(digest(json!({"ignore_eos": true})), "45e3b429d3ad549b");
    }
}
