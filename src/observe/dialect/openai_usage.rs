//! The counts and timings that OpenAI-compatible servers add to a chunk, each in its own place.

use super::Usage;
use super::fact::{output_rate, rate};
use super::llamacpp::Timings;
use super::lmstudio::Stats;
use crate::observe::EngineTimings;
use crate::observe::json::{Loose, loose_structs};

loose_structs! {
    pub(super) struct Groq { usage, error }
    struct Counts {
        prompt_tokens as "prompt_tokens" | "promptTokens", input_tokens as "input_tokens" | "inputTokens",
        completion_tokens as "completion_tokens" | "completionTokens", output_tokens as "output_tokens" | "outputTokens",
        total_tokens, prompt_tokens_details as "prompt_tokens_details" | "prompt_token_details", input_tokens_details,
        completion_tokens_details, output_tokens_details, reasoning_tokens, prompt_cache_hit_tokens,
        cached_tokens as "cached_tokens" | "num_cached_tokens", cache_read_input_tokens, cache_creation_input_tokens,
    }
    struct Details { cached_tokens, reasoning_tokens as "reasoning_tokens" | "thinking_tokens" }
    struct GroqTimes { prompt_time, completion_time }
    struct VllmMetrics { time_to_first_token_ms, generation_time_ms, mean_itl_ms, tokens_per_second }
}

/// From `usage` under the names of chat, Responses or Anthropic, since gateways mix them up, else
/// from llama.cpp's `timings`.
pub(super) fn counts(usage: Loose<'_>, timings: &Timings<'_>) -> Usage {
    let counts: Counts = usage.fields();
    let cached_in = |details: Loose| details.fields::<Details>().cached_tokens.count();
    let reasoning_in = |details: Loose| details.fields::<Details>().reasoning_tokens.count();
    // Those who send several names fill the spare ones with zeros, so the largest counts.
    let cached =
        cached_in(counts.prompt_tokens_details).max(cached_in(counts.input_tokens_details));
    let reasoning = reasoning_in(counts.completion_tokens_details)
        .max(reasoning_in(counts.output_tokens_details))
        .max(counts.reasoning_tokens.count());
    let cache_read = counts.cache_read_input_tokens.count();
    // Anthropic's `input_tokens` leaves out what was read from the cache or written to it.
    let beside = cache_read.unwrap_or(0) + counts.cache_creation_input_tokens.count().unwrap_or(0);
    let beside = if cached.is_none() { beside } else { 0 };
    let input = counts.prompt_tokens.count().filter(|&tokens| tokens > 0);
    let input = input.or(counts.input_tokens.count().map(|tokens| tokens + beside));
    let output = counts
        .completion_tokens
        .count()
        .max(counts.output_tokens.count());
    // Ollama sends zeros until the real counts.
    if input.unwrap_or(0) == 0 && output.unwrap_or(0) == 0 {
        return timings.counts();
    }
    let elsewhere = [
        counts.prompt_cache_hit_tokens,
        counts.cached_tokens,
        timings.cache_n,
    ];
    let cached = elsewhere
        .map(Loose::count)
        .into_iter()
        .fold(cached.max(cache_read), Option::max);
    // Some servers leave reasoning out of the output's count, which their total then shows.
    let output = output.map(|output| {
        let reasoning = reasoning.unwrap_or(0);
        let apart = reasoning > output
            || counts.total_tokens.count() == Some(input.unwrap_or(0) + output + reasoning);
        if apart { output + reasoning } else { output }
    });
    Usage {
        input,
        cached,
        output,
        reasoning,
    }
}

/// From Groq's `usage`, vLLM's `metrics` or LM Studio's `stats`.
pub(super) fn speeds(
    counts: Usage,
    usage: Loose<'_>,
    metrics: Loose<'_>,
    stats: Loose<'_>,
) -> EngineTimings {
    let uncached = counts
        .input
        .map(|input| input.saturating_sub(counts.cached.unwrap_or(0)));
    if metrics.is_present() {
        let metrics: VllmMetrics = metrics.fields();
        let after_first = counts.output.and_then(|output| output.checked_sub(1));
        EngineTimings {
            // `tokens_per_second` comes last because prefill is in it.
            output_speed: rate(Some(1), metrics.mean_itl_ms.number(), 1e3)
                .or_else(|| rate(after_first, metrics.generation_time_ms.number(), 1e3))
                .or_else(|| metrics.tokens_per_second.number()),
            prompt_speed: rate(
                counts.cached.and(uncached),
                metrics.time_to_first_token_ms.number(),
                1e3,
            ),
            load: None,
        }
    } else if stats.is_present() {
        stats.fields::<Stats>().speeds()
    } else {
        let times: GroqTimes = usage.fields();
        EngineTimings {
            output_speed: output_rate(counts.output, times.completion_time.number(), 1.0),
            prompt_speed: rate(uncached, times.prompt_time.number(), 1.0),
            load: None,
        }
    }
}
