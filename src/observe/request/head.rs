//! The fields of a request that say what it asks for.

use super::Echo;
use crate::observe::Skip;
use crate::observe::json::{Loose, Scanner, Shape, loose_structs, lossy, model_name};
use crate::tokenize::BYTES_PER_TOKEN;

/// More sequences than any engine runs at once.
const MAX_SEQUENCES: u64 = 1024;
/// The keys that tell apart the APIs of one path.
const TELLING_KEYS: [&str; 8] = [
    "anthropic_version",
    "documents",
    "input",
    "inputs",
    "messages",
    "prompt",
    "query",
    "stream",
];

#[derive(Debug, Default)]
pub(in crate::observe) struct Head {
    pub model: Option<String>,
    pub stream: Option<bool>,
    /// Set if the reply may repeat the prompt.
    pub echo: Option<Echo>,
    /// It asks vLLM to generate reasoning and not show it.
    pub hides_reasoning: bool,
    /// Which of `TELLING_KEYS` it has, a bit each.
    keys: u16,
    /// Why the body could not be read, which leaves the prompt's size unknown.
    pub unread: Option<Skip>,
    per_prompt: u64,
    prompts: u64,
    /// How many token ids its prompts are made of.
    ids: u64,
    pub(super) text_bytes: u64,
}

loose_structs! {
    /// SGLang's `sampling_params` and Gemini's `generationConfig`.
    struct Sampling { n, candidate_count as "candidate_count" | "candidateCount" }
    /// TGI's `parameters`, and those of SGLang's `/vertex_generate`.
    struct Parameters { return_full_text, stream, sampling_params }
}

/// A head while it is being read.
#[derive(Default)]
struct Reading<'a> {
    head: Head,
    prompt: Loose<'a>,
    asks_for_echo: bool,
    /// Triton's vLLM backend repeats the prompt without being asked.
    may_echo: bool,
}

impl Head {
    pub(super) fn read(json: &[u8]) -> Self {
        let json = lossy(json);
        let mut reading = Reading::default();
        // Fields are stored as they are met, so a fault loses only those after it.
        let _ = Scanner::new(&json).object(|key, scanner| {
            let mut value = Loose::default();
            value.fill(scanner).map(|()| reading.note(key, value))
        });
        let mut head = reading.head;
        if reading.asks_for_echo || (reading.may_echo && head.stream != Some(true)) {
            head.echo = Some(Echo::new(reading.prompt, reading.asks_for_echo));
        }
        head
    }

    /// Whether this top-level key is worth keeping from a body that is too large to keep whole.
    pub(super) fn needs(key: &[u8]) -> bool {
        matches!(
            key,
            b"model"
                | b"stream"
                | b"echo"
                | b"include_reasoning"
                | b"parameters"
                | b"n"
                | b"n_cmpl"
                | b"sampling_params"
                | b"generationConfig"
                | b"generation_config"
        )
    }

    pub(super) fn has(&self, key: &str) -> bool {
        debug_assert!(key_bit(key) != 0, "{key} is not among the telling keys");
        self.keys & key_bit(key) != 0
    }

    /// How many prompts the request holds.
    pub fn prompts(&self) -> u32 {
        self.prompts.clamp(1, MAX_SEQUENCES) as u32
    }

    /// How many sequences it asks for, over all its prompts.
    pub fn choices(&self) -> u32 {
        (self.per_prompt.max(1) * u64::from(self.prompts())).min(MAX_SEQUENCES) as u32
    }

    pub fn estimated_prompt_tokens(&self) -> u64 {
        match self.ids {
            0 => self.text_bytes / BYTES_PER_TOKEN,
            ids => ids,
        }
    }
}

impl<'a> Reading<'a> {
    fn note(&mut self, key: &str, value: Loose<'a>) {
        self.head.keys |= key_bit(key);
        match key {
            "model" => self.head.model = model_name(&value.text()),
            "stream" => self.head.stream = value.flag(),
            "include_reasoning" => self.head.hides_reasoning = value.flag() == Some(false),
            "echo" => self.asks_for_echo = value.flag() == Some(true),
            "parameters" => {
                let parameters: Parameters = value.fields();
                self.asks_for_echo = parameters.return_full_text.flag() == Some(true);
                self.head.stream = self.head.stream.or(parameters.stream.flag());
                if parameters.sampling_params.is_present() {
                    self.note("sampling_params", parameters.sampling_params);
                }
            }
            "text_input" => (self.prompt, self.may_echo) = (value, true),
            "inputs" => self.prompt = value,
            "n" | "n_cmpl" => self.head.per_prompt = value.count().unwrap_or(1),
            "sampling_params" | "generationConfig" | "generation_config" => {
                let sampling: Sampling = value.fields();
                self.head.per_prompt = sampling.n.or(sampling.candidate_count).count().unwrap_or(1);
            }
            "prompt" | "text" | "input_ids" | "token_ids" | "instances" => {
                self.prompt = self.prompt.or(value);
                // A list of numbers is one prompt, as token ids.
                let (mut prompts, mut ids) = (0, 0);
                value.each(|item: Loose| match item.number() {
                    Some(_) => ids += 1,
                    None => {
                        prompts += 1;
                        item.each(|id: Loose| ids += u64::from(id.number().is_some()));
                    }
                });
                self.head.prompts = self.head.prompts.max(prompts);
                self.head.ids = self.head.ids.max(ids);
            }
            // vLLM's batch is a list of conversations.
            "messages" if value.is_array() && value.raw()[1..].trim_start().starts_with('[') => {
                self.head.prompts = value.items().unwrap_or(1);
            }
            _ => {}
        }
    }
}

fn key_bit(key: &str) -> u16 {
    let position = TELLING_KEYS.iter().position(|&telling| telling == key);
    position.map_or(0, |position| 1 << position)
}
