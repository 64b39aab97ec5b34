//! One streamed sequence, and what each of its gaps says about steps.
//!
//! Only the sequence's own events decide, so that one request cannot change how another is read.

use super::log::Shows;
use crate::observe::Output;

/// No event of an honest engine holds more, and the sums of a batch cannot overflow.
const MOST_TOKENS: u64 = 1 << 16;
/// Vocabularies disagree on a few tokens in a hundred. Speculative decoding packs far more events.
const PACKING_SHARE: f64 = 0.2;
/// Longer than any one character and a space, so no vocabulary spelled it out over several steps.
const SEVERAL_CHARACTERS: u32 = 6;

#[derive(Debug, Default)]
pub(super) struct Sequence {
    /// The step with which it joined the batch; `None` while it is not in it.
    pub joined: Option<u64>,
    pub last_step: u64,
    pub generated: i64,
    /// The steps that its gaps usually span: one, unless it is not in step with the others.
    usual_span: f64,
    bursts: u32,
    packed_bursts: u32,
    calls_tools: bool,
    after_tool_token: bool,
    burst: Option<Burst>,
}

/// A gap and the output that ended it. More of that output may yet come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Burst {
    pub step: u64,
    pub span: u64,
    pub seconds: f64,
    pub tokens: u64,
    pub counted: bool,
    /// Its tokens are an estimate of text outside ASCII.
    rough: bool,
    /// It may be one character, which took any number of steps.
    unclear: bool,
    after_marker: bool,
}

impl Sequence {
    /// Returns the tokens that it adds to the context.
    pub fn add(&mut self, output: &Output) -> i64 {
        let tokens = output.tokens.min(MOST_TOKENS);
        self.calls_tools |= output.tool_call;
        self.generated += tokens as i64;
        if let Some(burst) = &mut self.burst {
            burst.tokens += tokens;
            burst.counted &= output.counted;
            burst.rough |= output.rough;
            burst.unclear |= output.rough && output.bytes < SEVERAL_CHARACTERS;
        }
        tokens as i64
    }

    /// Whether a gap of so many steps is more than its output explains: the sequence was preempted,
    /// or the engine's parser held it back.
    pub fn was_away(&self, span: u64, output: &Output) -> bool {
        let explained = if output.rough {
            4
        } else {
            output.tokens.min(MOST_TOKENS)
        };
        span as f64 > (explained as f64 + 1.0) * self.usual_span.max(1.0)
    }

    pub fn calls_tools(&self) -> bool {
        self.calls_tools
    }

    pub fn begin_burst(&mut self, step: u64, seconds: f64, after_marker: bool) {
        let span = step - std::mem::replace(&mut self.last_step, step);
        let weight = 1.0 / f64::from(self.bursts.min(7) + 1);
        self.usual_span += (span.min(64) as f64 - self.usual_span) * weight;
        self.burst = Some(Burst {
            step,
            span,
            seconds,
            tokens: 0,
            counted: true,
            rough: false,
            unclear: false,
            after_marker,
        });
    }

    /// The burst is complete. Returns it if its gap can be believed.
    pub fn end_burst(&mut self) -> Option<(Burst, Shows)> {
        let burst = self.burst.take()?;
        let single = burst.tokens == 1;
        let clear = !burst.unclear && !burst.after_marker;
        if self.calls_tools {
            let follows_one = std::mem::replace(&mut self.after_tool_token, single && clear);
            let believed = single && clear && follows_one && !self.packs();
            return believed.then_some((burst, Shows::ToolToken));
        }
        self.bursts = self.bursts.saturating_add(1);
        // An estimate of text outside ASCII is often two for one token.
        self.packed_bursts = self
            .packed_bursts
            .saturating_add(u32::from(burst.tokens > 1 + u64::from(burst.rough)));
        let shows = match self.packs() {
            _ if burst.after_marker => return None,
            false if single && clear => Shows::Token,
            // It is one token that our vocabulary splits, or two that came together.
            false => return None,
            // Drafts are often rejected, and leave one token.
            true if f64::from(self.packed_bursts) < 0.9 * f64::from(self.bursts) => Shows::Drafts,
            true => Shows::Batch,
        };
        Some((burst, shows))
    }

    /// Whether its events hold several tokens as a rule.
    pub fn packs(&self) -> bool {
        self.packed_bursts >= 3
            && f64::from(self.packed_bursts) > PACKING_SHARE * f64::from(self.bursts)
    }
}
