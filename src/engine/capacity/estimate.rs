//! From the recent traffic to a capacity, its range, and what gives out first.

use super::fit::StepFit;
use super::outlook::{Bottleneck, Capacity, Limits, Outlook, Unknown, Usage};
use super::recent::{Recent, Seen, Size};
use super::replay::{Replay, Request, Targets, Trial};
use crate::sim::Profile;

const MAY_MISS: f64 = 0.05;
const LEAST_REQUESTS: usize = 50;
/// The mix is that of so many windows. It reaches further back for a sample of a useful size.
const MIX_WINDOWS: f64 = 2.5;
const USEFUL_REQUESTS: usize = 400;
const MOST_WINDOWS: f64 = 15.0;
/// These bound the work of a replay.
const MOST_REPLAYED: usize = 2500;
const MOST_OUTPUT_TOKENS: u64 = 600_000;
/// A change of rate over more than twice this many requests, and windows, is load and not a burst.
const BURST_REQUESTS: usize = 150;
const BURST_WINDOWS: f64 = 0.5;
/// The smallest default of the engines that show their KV memory and not their batch limit.
const USUAL_BATCH: u32 = 256;

/// It takes up to some tenths of a second, so call it from a thread that carries no traffic.
pub fn estimate(recent: &Recent, limits: Limits, targets: Targets) -> Outlook {
    let known = mix(recent).and_then(|mix| Ok((mix, StepFit::of(recent, limits.prefill_chunk)?)));
    let ((requests, rate), fit) = match known {
        Ok(known) => known,
        Err(reason) => return Outlook::unknown(reason),
    };
    let capacity = scheduler(recent, limits, &fit).and_then(|limits| {
        let replay = Replay {
            requests: &requests,
            fit,
            limits,
            targets,
            allowed: MAY_MISS,
        };
        capacity(replay, rate).ok_or(Unknown::TargetsOutOfReach)
    });
    Outlook {
        capacity,
        now: usage_now(recent, &fit),
        requests_per_second: recent.requests_per_second(recent.now, recent.window),
    }
}

fn capacity(replay: Replay<'_>, present_rate: f64) -> Option<Capacity> {
    let (rate, met, missed) = replay.search(present_rate, 2.0)?;
    let count = replay.requests.len() as f64;
    // The range allows for the luck of the sample, and for the fit, the more the further it reaches.
    let luck = 1.3 * (MAY_MISS * (1.0 - MAY_MISS) / count).sqrt();
    let reach = (met.batch / replay.fit.batch_seen).max(1.0).ln();
    let (doubt, growth_doubt) = (1.04 + 0.5 / count.sqrt(), 1.05 + 0.1 * reach);
    let edge = |side: i32| {
        let (all, growth) = (doubt.powi(-side), growth_doubt.powi(-side));
        let replay = Replay {
            fit: replay.fit.scaled(all, growth, all),
            allowed: MAY_MISS + luck * f64::from(side),
            ..replay
        };
        Some(replay.search(rate * 1.1_f64.powi(side), 1.2)?.0)
    };
    // A few bursts decide a percentile, so the truth can be this far off even with a perfect fit.
    let least_width = 1.1 + 1.7 / count.sqrt();
    let mean = |part: fn(Size) -> u32| {
        replay
            .requests
            .iter()
            .map(|request| f64::from(part(request.size)))
            .sum::<f64>()
            / count
    };
    Some(Capacity {
        requests_per_second: rate,
        low: edge(-1).map_or(0.0, |low| low.min(rate / least_width)),
        high: edge(1)?.max(rate * least_width),
        bottleneck: bottleneck(replay, rate, missed),
        usage: Usage {
            prefill_share: met.prefill_seconds / met.busy_seconds,
            tokens_per_second: [
                rate * mean(|size| size.input),
                rate * mean(|size| size.output),
            ],
        },
    })
}

fn bottleneck(replay: Replay<'_>, rate: f64, missed: Trial) -> Bottleneck {
    let mut roomy = replay;
    roomy.limits.kv_tokens = u64::MAX;
    if roomy.at(1.05 * rate).passed && !replay.at(1.05 * rate).passed {
        Bottleneck::Memory
    } else if missed.late >= missed.slow {
        Bottleneck::TimeToFirstToken
    } else {
        Bottleneck::OutputSpeed
    }
}

fn scheduler(recent: &Recent, limits: Limits, fit: &StepFit) -> Result<Profile, Unknown> {
    let batches = recent.decoding.iter().map(|steps| steps.sequences as u32);
    let largest = batches.max().unwrap_or(1).max(1);
    let max_batch = (limits.max_batch)
        .or_else(|| recent.batch_limit())
        .or(limits.kv_tokens.map(|_| largest.max(USUAL_BATCH)))
        .ok_or(Unknown::NoLimits)?;
    Ok(Profile {
        max_batch: max_batch.max(1) as usize,
        prefill_chunk: fit.prefill_chunk.max(1),
        kv_tokens: limits.kv_tokens.unwrap_or(u64::MAX),
        jitter: 0.0,
        ..Profile::default()
    })
}

/// The requests to replay, and the rate at which they came.
fn mix(recent: &Recent) -> Result<(Vec<Request>, f64), Unknown> {
    let windows_ago = |seen: &Seen| (recent.now - seen.arrived) / recent.window;
    let (mut chosen, mut tokens) = (Vec::new(), 0);
    for seen in recent.requests.iter().rev().take(MOST_REPLAYED) {
        let windows = if chosen.len() < USEFUL_REQUESTS {
            MOST_WINDOWS
        } else {
            MIX_WINDOWS
        };
        if windows_ago(seen) > windows
            || tokens > MOST_OUTPUT_TOKENS && chosen.len() >= 2 * LEAST_REQUESTS
        {
            break;
        }
        tokens += seen.size.map_or(0, |size| u64::from(size.output));
        chosen.push(*seen);
    }
    chosen.reverse();
    let sizes: Vec<Size> = chosen.iter().filter_map(|seen| seen.size).collect();
    let span = chosen
        .last()
        .zip(chosen.first())
        .map_or(0.0, |(last, first)| last.arrived - first.arrived);
    if sizes.len() < LEAST_REQUESTS || span <= 0.0 {
        return Err(Unknown::TooLittleTraffic);
    }
    let ended = chosen.iter().filter(|seen| seen.size.is_some());
    let estimated: f64 = ended.map(|seen| f64::from(seen.estimated_input)).sum();
    let scale = sizes.iter().map(|size| f64::from(size.input)).sum::<f64>() / estimated;
    let request = |(place, (seen, gap)): (usize, (&Seen, f64))| Request {
        gap,
        size: (seen.size).unwrap_or_else(|| {
            sizes[place % sizes.len()].with_input(scale * f64::from(seen.estimated_input))
        }),
        choices: seen.choices,
        streamed: seen.streamed,
    };
    let requests = chosen[1..]
        .iter()
        .zip(steady_gaps(&chosen, recent.window))
        .enumerate()
        .map(request);
    Ok((requests.collect(), chosen.len() as f64 / span))
}

/// The gaps between arrivals, with their bursts, but without idle spells and the day's rise and fall.
fn steady_gaps(arrivals: &[Seen], window: f64) -> Vec<f64> {
    let gap = |[before, next]: &[Seen; 2]| (next.arrived - before.arrived).max(1e-6);
    let mut gaps: Vec<f64> = arrivals.array_windows().map(gap).collect();
    let mut sorted = gaps.clone();
    sorted.sort_by(f64::total_cmp);
    let longest = 4.0 * sorted[sorted.len() * 97 / 100];
    gaps.iter_mut().for_each(|gap| *gap = gap.min(longest));
    let in_burst_time = BURST_WINDOWS * window * gaps.len() as f64 / gaps.iter().sum::<f64>();
    let reach = (in_burst_time as usize).clamp(BURST_REQUESTS, gaps.len().max(BURST_REQUESTS));
    let steady = |place: usize| {
        let near = &gaps[place.saturating_sub(reach)..gaps.len().min(place + reach)];
        gaps[place] * near.len() as f64 / near.iter().sum::<f64>()
    };
    let steady: Vec<f64> = (0..gaps.len()).map(steady).collect();
    let mean = steady.iter().sum::<f64>() / steady.len() as f64;
    steady.into_iter().map(|gap| gap / mean).collect()
}

/// Over the last window.
fn usage_now(recent: &Recent, fit: &StepFit) -> Option<Usage> {
    let since = recent.remembered_since(recent.now - recent.window);
    let ended = recent
        .requests
        .iter()
        .filter(|seen| seen.ended > Some(since));
    let tokens = ended
        .filter_map(|seen| seen.size)
        .fold([0.0; 2], |[input, output], size| {
            [
                input + f64::from(size.input),
                output + f64::from(size.output),
            ]
        });
    // Both kinds of step must be of the same span.
    let since = since
        .max(recent.decoding.front()?.end)
        .max(recent.mixed.front()?.step.end);
    let clean = recent.decoding.iter().filter(|steps| steps.end > since);
    let (mut busy, mut prefill) = (
        clean.map(|steps| f64::from(steps.seconds)).sum::<f64>(),
        0.0,
    );
    for step in recent
        .mixed
        .iter()
        .map(|mixed| &mixed.step)
        .filter(|step| step.end > since)
    {
        busy += f64::from(step.seconds);
        prefill += f64::from(step.seconds) - fit.expect(step);
    }
    let seconds = recent.now - recent.remembered_since(recent.now - recent.window);
    (busy > 0.0 && tokens[1] > 0.0).then(|| Usage {
        prefill_share: (prefill / busy).clamp(0.0, 1.0),
        tokens_per_second: tokens.map(|tokens| tokens / seconds),
    })
}
