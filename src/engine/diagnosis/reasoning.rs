//! From the signs to a cause. Only the profile can call the engine slower: load never does.

use std::time::Duration;

use strum::EnumMessage;

use super::cause::{Cause, Diagnosis};
use super::traffic::{ENOUGH_ENDED, Traffic, TrafficHistory};
use crate::engine::finding::Unjudged;
use crate::engine::hang::Hang;
use crate::engine::judge::Verdict;

/// A change in the traffic counts from this factor, and from this many standard errors.
const CHANGE: f64 = 1.5;
const DEVIATIONS: f64 = 3.0;
/// Prompts that arrive together are often alike, so their lengths need more.
const PROMPT_DEVIATIONS: f64 = 3.75;
/// Fewer do for the rate, since bunches that come at even times make its chance seem larger than it is.
const RATE_DEVIATIONS: f64 = 2.5;
const FAILING_SHARE: f64 = 0.1;
/// A wait is a queue once it is so many times the usual one, or as long as so many prefills.
const LONGER_WAIT: f64 = 5.0;
const PREFILLS_AHEAD: f64 = 25.0;

/// What a diagnosis needs to know that the steps do not show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub hang: Option<Hang>,
    pub long_silence: Option<Duration>,
    pub first_token_target: Duration,
}

pub(in crate::engine) struct Signs<'a> {
    pub now: f64,
    pub circumstances: Circumstances,
    pub decode: Verdict,
    pub prefill: Verdict,
    pub traffic: &'a TrafficHistory,
    /// How long each open stream has been waiting for its first token.
    pub waits: Vec<f64>,
}

pub(in crate::engine) fn diagnose(signs: &Signs<'_>) -> Diagnosis {
    let near = (signs.traffic.recent(signs.now), signs.traffic.usual);
    let far = signs.traffic.further_back(signs.now);
    let latest = signs.traffic.latest(signs.now);
    // The evidence is that of the view which gave the answer.
    let in_near = |answer: Option<Answer>| answer.map(|answer| (answer, near));
    let in_either = |rule: &dyn Fn(&Traffic, &Traffic) -> Option<Answer>| {
        let answer = |view: (Traffic, Traffic)| Some((rule(&view.0, &view.1)?, view));
        answer(near).or_else(|| answer(far))
    };
    let ((cause, sentence), (recent, usual)) = in_near(broken(signs, &latest))
        .or_else(|| in_near(silent(signs).or_else(|| slower(signs))))
        .or_else(|| in_either(&longer_prompts))
        .or_else(|| in_either(&lost_cache_hits))
        .or_else(|| in_near(queueing(signs, &near.0, &near.1)))
        .or_else(|| in_either(&|recent, usual| busier(signs, recent, usual)))
        .or_else(|| in_near(perhaps_failing(&latest, &far.0)))
        .or_else(|| in_near(perhaps_changed(&near.0, &near.1, CHANGE * CHANGE)))
        .or_else(|| perhaps_changed(&far.0, &far.1, CHANGE).map(|answer| (answer, far)))
        .unwrap_or_else(|| (as_usual(signs), near));
    Diagnosis {
        cause,
        sentence,
        evidence: evidence(signs, &recent, &usual),
        for_seconds: 0.0,
        decode: signs.decode,
        prefill: signs.prefill,
        waiting_seconds: near.0.waiting.mean(),
        prefill_seconds: near.0.prefill.mean(),
    }
}

type Answer = (Cause, String);

fn broken(signs: &Signs<'_>, recent: &Traffic) -> Option<Answer> {
    if let Some(hang) = signs.circumstances.hang {
        return Some((Cause::Hung, format!("The engine is hung: {hang}.")));
    }
    let (failed, ended) = (recent.failed.sum, recent.failed.count);
    let failing =
        failed > 0.0 && failed >= FAILING_SHARE * ended && (failed >= 3.0 || failed == ended);
    failing.then(|| {
        (
            Cause::Failing,
            format!("The engine is failing: {failed} of the last {ended} requests failed."),
        )
    })
}

/// The requests that pile up behind it would read as a queue.
fn silent(signs: &Signs<'_>) -> Option<Answer> {
    let silence = seconds(signs.circumstances.long_silence?.as_secs_f64());
    let sentence = format!(
        "The engine has given no output for {silence}. It may be hung, or at work on a long request, or loading a model."
    );
    Some((Cause::Unknown, sentence))
}

fn slower(signs: &Signs<'_>) -> Option<Answer> {
    let Signs {
        decode, prefill, ..
    } = signs;
    let loss = |verdict: &Verdict| percent(1.0 - verdict.index.unwrap_or(1.0));
    Some(if decode.is_slow() {
        let sentence = format!(
            "The engine decodes {} slower than usual at this load.",
            loss(decode)
        );
        (Cause::SlowerDecoding, sentence)
    } else if prefill.is_slow() && decode.index.is_some() {
        let sentence = format!(
            "The engine reads prompts {} slower than usual.",
            loss(prefill)
        );
        (Cause::SlowerPrefill, sentence)
    } else if prefill.is_slow() {
        let sentence = format!(
            "The engine is {} slower than usual, but nearly every step reads a prompt, so the phase is not known.",
            loss(prefill)
        );
        (Cause::Unknown, sentence)
    } else if decode.is_low() || prefill.is_low() {
        (
            Cause::Unknown,
            "The engine's steps look slower than usual, but not yet for long enough to be sure."
                .into(),
        )
    } else {
        return None;
    })
}

fn longer_prompts(recent: &Traffic, usual: &Traffic) -> Option<Answer> {
    let growth = (recent.log_prompts.mean()? - usual.log_prompts.mean()?).exp();
    let deviations = recent.log_prompts.deviations_above(usual.log_prompts);
    let sentence = format!("Prompts are {growth:.1} times as long as usual.");
    (growth >= CHANGE && deviations > PROMPT_DEVIATIONS).then_some((Cause::LongerPrompts, sentence))
}

fn lost_cache_hits(recent: &Traffic, usual: &Traffic) -> Option<Answer> {
    let (now, before) = (recent.cached.mean()?, usual.cached.mean()?);
    let lost = before >= 0.1
        && now < before / 2.0
        && recent.cached.deviations_above(usual.cached) < -DEVIATIONS;
    let (now, before) = (percent(now), percent(before));
    lost.then(|| {
        (
            Cause::LostCacheHits,
            format!(
                "Cache hits were lost: {now} of a prompt is cached, against the usual {before}."
            ),
        )
    })
}

fn queueing(signs: &Signs<'_>, recent: &Traffic, usual: &Traffic) -> Option<Answer> {
    // Requests that arrive in bunches wait for each other even on an engine with room to spare.
    let prefills = recent.prefill.mean().zip(usual.prefill.mean());
    let longer = prefills.map_or(1.0, |(now, before)| (now / before).max(1.0));
    let bunched = (usual.waiting.mean().map(|wait| LONGER_WAIT * longer * wait))
        .into_iter()
        .chain(
            recent
                .prefill
                .mean()
                .map(|prefill| PREFILLS_AHEAD * prefill),
        );
    let target = signs.circumstances.first_token_target.as_secs_f64();
    let limit = (bunched.reduce(f64::min).unwrap_or(0.0)).max(target);
    let waiting = recent
        .waiting
        .mean()
        .filter(|_| recent.waiting.count >= 3.0);
    let sentence = if let Some(wait) = waiting.filter(|wait| *wait > limit) {
        format!(
            "Requests are queueing: they wait {} before the engine reads their prompt.",
            seconds(wait)
        )
    } else if recent.throttled.sum >= (FAILING_SHARE * recent.throttled.count).max(3.0) {
        format!(
            "Requests are queueing: the engine turned {} away as too many.",
            recent.throttled.sum
        )
    } else {
        let overdue = signs
            .waits
            .iter()
            .filter(|wait| **wait > 4.0 * limit)
            .count();
        (overdue >= 3).then(|| {
            format!(
                "Requests are queueing: {overdue} have waited over {} for a first token.",
                seconds(4.0 * limit)
            )
        })?
    };
    Some((Cause::Queueing, sentence))
}

fn busier(signs: &Signs<'_>, recent: &Traffic, usual: &Traffic) -> Option<Answer> {
    let expected = rate(usual)? * recent.seconds;
    let arrived = recent.log_prompts.count;
    let answers = recent.log_answers.mean().zip(usual.log_answers.mean());
    let longer = answers.map_or(1.0, |(now, before)| (now - before).exp());
    let bunching = (usual.arrivals.variance() / usual.arrivals.mean()?).max(1.0);
    let chance = (bunching * expected * (1.0 + recent.seconds / usual.seconds)).sqrt();
    let more = if arrived >= CHANGE * expected && arrived - expected > RATE_DEVIATIONS * chance {
        format!(
            "{:.1} times as many requests arrive as usual",
            arrived / expected
        )
    } else if longer >= CHANGE
        && recent.log_answers.deviations_above(usual.log_answers) > DEVIATIONS
    {
        format!("answers are {longer:.1} times as long as usual")
    } else {
        return None;
    };
    let verdict = if signs.decode.index.is_some() {
        ", not slower"
    } else {
        ""
    };
    Some((
        Cause::Busier,
        format!("The engine is busier{verdict}: {more}."),
    ))
}

/// Among few requests, one or two failures may be a tenth of all.
fn perhaps_failing(latest: &Traffic, further_back: &Traffic) -> Option<Answer> {
    let failed = match latest.failed.count < ENOUGH_ENDED {
        true => further_back.failed,
        false => latest.failed,
    };
    let sentence = format!(
        "{} of the last {} requests failed, which is too few to be sure that the engine is failing.",
        failed.sum, failed.count
    );
    (failed.mean()? >= FAILING_SHARE / 2.0).then_some((Cause::Unknown, sentence))
}

/// A change that would count, were there enough requests to be sure of it.
fn perhaps_changed(recent: &Traffic, usual: &Traffic, factor: f64) -> Option<Answer> {
    let prompts = (recent.log_prompts.mean()? - usual.log_prompts.mean()?).exp();
    let changed = prompts.max(rate(recent)? / rate(usual)?) >= factor;
    let sentence =
        "The traffic looks heavier than usual, but there are too few requests to be sure.";
    changed.then(|| (Cause::Unknown, sentence.into()))
}

fn as_usual(signs: &Signs<'_>) -> Answer {
    match signs.decode.doubt {
        None => (
            Cause::Healthy,
            "The engine is healthy: it is as fast as usual at this load.".into(),
        ),
        Some(doubt) => (
            Cause::Unknown,
            format!(
                "It is not known whether the engine is slower, because {}.",
                because(doubt)
            ),
        ),
    }
}

fn evidence(signs: &Signs<'_>, recent: &Traffic, usual: &Traffic) -> Vec<String> {
    let mut lines = Vec::new();
    let phases = [("Decoding", signs.decode), ("Prefill", signs.prefill)];
    // A silent engine's indexes are those of its last steps.
    let steps = signs.circumstances.hang.is_none() && signs.circumstances.long_silence.is_none();
    for (name, verdict) in phases.into_iter().filter(|_| steps) {
        lines.push(match verdict.index {
            Some(index) => format!(
                "{name} runs at {} of its usual speed; under {} is a slowdown.",
                percent(index),
                percent(verdict.threshold)
            ),
            None => format!(
                "{name} is not judged, because {}.",
                because(verdict.doubt.unwrap_or(Unjudged::TooLittleTraffic))
            ),
        });
    }
    let mut compare = |figure: fn(&Traffic) -> Option<f64>, show: fn(f64) -> String, what: &str| {
        if let Some(now) = figure(recent) {
            let usually = figure(usual).map(|before| format!(", usually {}", show(before)));
            lines.push(format!(
                "{what}: {}{}.",
                show(now),
                usually.unwrap_or_default()
            ));
        }
    };
    compare(rate, |rate| format!("{rate:.2}"), "Requests a second");
    compare(
        |traffic| traffic.log_prompts.mean(),
        |log| format!("about {:.0} tokens", log.exp()),
        "A typical prompt",
    );
    compare(
        |traffic| traffic.cached.mean(),
        percent,
        "Cached part of a prompt",
    );
    compare(
        |traffic| traffic.waiting.mean(),
        seconds,
        "Wait before prefill",
    );
    compare(|traffic| traffic.prefill.mean(), seconds, "Prefill");
    lines
}

fn because(doubt: Unjudged) -> &'static str {
    doubt.get_documentation().unwrap_or_default()
}

fn rate(traffic: &Traffic) -> Option<f64> {
    (traffic.log_prompts.count > 0.0).then(|| traffic.log_prompts.count / traffic.seconds.max(1.0))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn seconds(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.0} ms", seconds * 1e3)
    } else {
        format!("{seconds:.1} s")
    }
}
