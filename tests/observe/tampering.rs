//! A seeded property over all cases and recordings: a server that repeats, renames or adds a field,
//! or pauses to run a tool, leaves each figure right or absent with a reason, and no speed higher.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use toktach::observe::{Count, CountSource, RequestFigures, Skip};

use crate::cases::{cases, recordings};
use crate::exchange::{Exchange, rules};
use crate::oddities::server_tools;

const RANDOM_ROUNDS: usize = 9;
/// Leaving a gap out of a real recording, with its jitter, moves a speed by less than this.
const JITTER: f64 = 0.03;
/// Their values are the model's output, so a change inside them is a change of the output.
const OUTPUT_OBJECTS: [&str; 3] = ["args", "arguments", "input"];
/// Renaming one of these takes away a meaning that nothing else in the reply has: how it ended, what
/// an event is, or one part of a count. That cannot be noticed, but it must still raise no speed.
const IRREPLACEABLE: &str = "blockReason code error finishReason finish_reason interaction \
    promptFeedback status status_code stop stopReason stop_reason done event_type index name special \
    content_block step timings token_ids type cacheReadInputTokenCount cacheWriteInputTokenCount cacheReadInputTokens \
    cacheWriteInputTokens cache_creation_input_tokens cache_n cache_read_input_tokens \
    thoughtsTokenCount candidatesTokenCount tokens total_output_tokens total_thought_tokens";

/// A reply as lines, each with the time at which it was complete.
#[derive(Clone)]
struct Lines(Vec<(f64, Line)>);

#[derive(Clone)]
enum Line {
    /// What comes before it, the message, and the line's ending.
    Json(String, Value, String),
    Other(Vec<u8>),
}

impl Lines {
    fn of(exchange: &Exchange) -> Self {
        let timed = exchange
            .reads
            .iter()
            .flat_map(|(at, bytes)| bytes.iter().map(move |&byte| (*at, byte)));
        let timed: Vec<_> = timed.collect();
        let lines = timed
            .split_inclusive(|&(_, byte)| byte == b'\n')
            .map(|line| {
                let bytes: Vec<_> = line.iter().map(|&(_, byte)| byte).collect();
                let text = String::from_utf8_lossy(&bytes).into_owned();
                let (start, end) = (
                    if text.starts_with("data: ") { 6 } else { 0 },
                    text.trim_end().len(),
                );
                let parsed = match serde_json::from_str(text.get(start..end).unwrap_or_default()) {
                    Ok(message @ Value::Object(_)) => {
                        Line::Json(text[..start].into(), message, text[end..].into())
                    }
                    _ => Line::Other(bytes),
                };
                (line[line.len() - 1].0, parsed)
            });
        Self(lines.collect())
    }

    /// Visits every object of every message, the inner ones first.
    fn objects(&mut self, visit: &mut dyn FnMut(&mut serde_json::Map<String, Value>)) {
        fn walk(value: &mut Value, visit: &mut dyn FnMut(&mut serde_json::Map<String, Value>)) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
                Value::Object(fields) => {
                    let structure = fields
                        .iter_mut()
                        .filter(|(key, _)| !OUTPUT_OBJECTS.contains(&key.as_str()));
                    structure.for_each(|(_, value)| walk(value, visit));
                    visit(fields);
                }
                _ => {}
            }
        }
        for (_, line) in &mut self.0 {
            if let Line::Json(_, message, _) = line {
                walk(message, visit);
            }
        }
    }

    fn keys(&mut self) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        self.objects(&mut |fields| keys.extend(fields.keys().cloned()));
        keys
    }

    fn play(&self, like: &Exchange) -> Exchange {
        let reads = self.0.iter().map(|(at, line)| match line {
            // A map cannot hold a key twice, so the second has a mark until here.
            Line::Json(start, message, end) => (
                *at,
                format!("{start}{message}{end}")
                    .replace("\"again:", "\"")
                    .into(),
            ),
            Line::Other(bytes) => (*at, bytes.clone()),
        });
        Exchange {
            reads: reads.collect(),
            ..like.clone()
        }
    }
}

/// Repeats a field, adds one or pauses, and says which.
fn tamper(lines: &mut Lines, original: &Exchange, random: &mut Rng) -> String {
    let key = random.choice(lines.keys()).unwrap_or_default();
    match random.u8(..3) {
        0 => {
            lines.objects(&mut |fields| {
                if let Some(value) = fields.get(&key).cloned() {
                    fields.insert(format!("again:{key}"), value);
                }
            });
            format!("repeated {key}")
        }
        1 => {
            let name = random
                .choice(["nonce", "padding", "extra_text", "debug"])
                .unwrap();
            let values = [
                json!(7),
                json!("k3Zp"),
                json!(" some words"),
                json!({"note": " a b"}),
                json!([1, "two"]),
            ];
            let (value, share) = (random.choice(values).unwrap(), random.f32());
            lines.objects(&mut |fields| {
                if fields.contains_key(&key) && random.f32() < share {
                    fields.insert(name.into(), value.clone());
                }
            });
            format!("added {name} beside {key}")
        }
        _ => pause(lines, original, random),
    }
}

fn rename(lines: &mut Lines, key: &str) -> String {
    lines.objects(&mut |fields| {
        if let Some(value) = fields.remove(key) {
            fields.insert(format!("{key}_new"), value);
        }
    });
    format!("renamed {key}")
}

/// Lets the server run a tool for 1.5 s, between two outputs.
fn pause(lines: &mut Lines, original: &Exchange, random: &mut Rng) -> String {
    let tools = server_tools().into_iter().filter(|(wire, start, _)| {
        // A finish reason is for one choice, and a server's tool for all.
        original.path.starts_with(wire.path) && !start[0].to_string().contains("\"tool_calls\"")
    });
    let observed = original.observe();
    let gaps = observed
        .outputs
        .iter()
        .filter(|(_, output)| output.gap.is_some());
    let (Some((_, start, end)), Some(&(resumes, _))) = (
        random.choice(Vec::from_iter(tools)),
        random.choice(Vec::from_iter(gaps)),
    ) else {
        return "nothing".into();
    };
    let is_blank =
        |line: &Line| matches!(line, Line::Other(bytes) if bytes.trim_ascii().is_empty());
    let Some(blank) = lines
        .0
        .iter()
        .rposition(|(at, line)| *at < resumes && is_blank(line))
    else {
        return "nothing".into();
    };
    let paused = lines.0[blank].0;
    lines.0[blank + 1..]
        .iter_mut()
        .for_each(|(at, _)| *at += 1500.0);
    let event = |at, message| (at, Line::Json("data: ".into(), message, "\n\n".into()));
    let start = start.into_iter().map(|message| event(paused, message));
    let end = end
        .into_iter()
        .map(|message| event(paused + 1500.0, message));
    lines.0.splice(blank + 1..blank + 1, start.chain(end));
    format!("paused at {paused}")
}

/// What is wrong with the figures, given the true ones by the engine's counts and by the tokenizer's.
fn fault(
    got: &RequestFigures,
    truth: &RequestFigures,
    tokenized: &RequestFigures,
    by_steps: Option<f64>,
) -> Option<&'static str> {
    let explained =
        got.skips.iter().any(|skip| !truth.skips.contains(skip)) || got.outcome != truth.outcome;
    let count = |get: fn(&RequestFigures) -> Option<Count>| match get(got) {
        None => get(truth).is_none() || explained,
        count => count == get(truth) || count == get(tokenized),
    };
    let speed = match (got.output_speed, truth.output_speed) {
        (Some(got), Some(truth)) => (got / truth - 1.0).abs() <= JITTER,
        (None, Some(_)) => explained,
        (Some(got), None) => by_steps.is_some_and(|truth| (got / truth - 1.0).abs() <= JITTER),
        (None, None) => true,
    };
    let first_token = got.time_to_first_token == truth.time_to_first_token
        || (got.time_to_first_token.is_none() && explained);
    let longest_gap = got.longest_gap <= truth.longest_gap || explained;
    // An outcome cannot be absent, so one that rests on less than the whole reply must say so.
    let outcome = got.outcome == truth.outcome
        || got
            .skips
            .iter()
            .any(|skip| matches!(skip, Skip::Unreadable | Skip::UnknownField));
    [
        (count(|figures| figures.input), "input"),
        (count(|figures| figures.output), "output"),
        (speed, "speed"),
        (first_token, "first token"),
        (longest_gap, "longest gap"),
        (outcome, "outcome"),
    ]
    .into_iter()
    .find_map(|(holds, figure)| (!holds).then_some(figure))
}

#[test]
fn each_figure_is_right_or_absent_with_a_reason() {
    let cases = cases()
        .into_iter()
        .map(|(case, exchange)| (case["name"].to_string(), Value::Null, exchange));
    let recorded = ["captures", "paced"].into_iter().flat_map(recordings);
    let mut faults = BTreeSet::new();
    for (name, capture, exchange) in cases.chain(recorded) {
        // Its own seed, so that a new case does not change what is done to the others.
        let mut random = Rng::with_seed(name.bytes().map(u64::from).sum());
        let by_steps = capture["truth"]["engine_tokens_per_second"].as_f64();
        let mut lines = Lines::of(&exchange);
        let exchange = lines.play(&exchange);
        let truth = exchange.figures();
        let by_tokenizer = exchange.clone().under(rules(CountSource::Tokenizer));
        let tokenized = by_tokenizer.figures();
        let every_key = lines.keys().into_iter().map(Some);
        for renamed in every_key.chain(vec![None; RANDOM_ROUNDS]) {
            let mut changed = lines.clone();
            let change = match &renamed {
                Some(key) => rename(&mut changed, key),
                None => tamper(&mut changed, &exchange, &mut random),
            };
            let got = changed.play(&exchange).figures();
            // llama.cpp counts each choice apart, and only the finish reasons among `choices` say so.
            let hides_finishes = name == "llama-chat-n2" && change == "renamed choices";
            let fault = if hides_finishes
                || IRREPLACEABLE
                    .split(' ')
                    .any(|key| renamed.as_deref() == Some(key))
            {
                let limit = truth
                    .output_speed
                    .or(by_steps)
                    .map(|speed| speed * (1.0 + JITTER));
                (got.output_speed > limit).then_some("speed")
            } else {
                fault(&got, &truth, &tokenized, by_steps)
            };
            faults.extend(fault.map(|figure| format!("{name}, {change}: {figure}")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
