//! Pairs up the flags that are given once for each endpoint, and gives each a name and a key.

use std::{env, iter};

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::metrics::Deployment;
use crate::tools::bench::args::BenchArgs;
use crate::tools::bench::endpoint::request::Requests;
use crate::tools::bench::endpoint::route::Route;
use crate::tools::result::{Subject, facts};

const KEY_VARIABLE: &str = "TOKTACH_API_KEY";

pub fn resolve(
    args: &BenchArgs,
    output_tokens: u32,
    extra_body: &Map<String, Value>,
) -> Result<Vec<(Subject, Requests)>> {
    let count = count_targets(args)?;
    let headers = headers(&args.header)?;
    let (mut subjects, mut senders) = (Vec::new(), Vec::new());
    for at in 0..count {
        let route = Route::parse(
            &pick(&args.url, at).unwrap_or_default(),
            pick(&args.api, at),
        )?;
        let model = pick(&args.model, at).unwrap_or_default();
        subjects.push(Subject {
            name: pick(&args.name, at).unwrap_or_default(),
            model: model.clone(),
            url: Some(route.shown()),
            api: Some(route.api),
            deployment: Deployment {
                engine: pick(&args.engine, at),
                hardware: pick(&args.hardware, at),
                precision: pick(&args.precision, at),
                gpus: pick(&args.gpus, at),
            },
            ..Subject::default()
        });
        let key = api_key(pick(&args.api_key_env, at).as_deref(), &route, |name| {
            env::var(name).ok()
        })?;
        senders.push(Requests::new(
            route,
            model,
            key,
            &headers,
            output_tokens,
            extra_body.clone(),
        )?);
    }
    name(&mut subjects, &senders);
    Ok(iter::zip(subjects, senders).collect())
}

fn count_targets(args: &BenchArgs) -> Result<usize> {
    let given = [
        ("--url", args.url.len()),
        ("--model", args.model.len()),
        ("--api", args.api.len()),
        ("--api-key-env", args.api_key_env.len()),
        ("--name", args.name.len()),
        ("--engine", args.engine.len()),
        ("--hardware", args.hardware.len()),
        ("--precision", args.precision.len()),
        ("--gpus", args.gpus.len()),
    ];
    let count = args.url.len().max(args.model.len()).max(args.api.len());
    for (flag, times) in given {
        ensure!(
            times <= 1 || times == count,
            "{flag} is given {times} times for {count} endpoint(s); give it once for all, or once for each"
        );
    }
    Ok(count)
}

/// A flag's value for one target.
fn pick<T: Clone>(values: &[T], at: usize) -> Option<T> {
    values.get(at).or(values.first()).cloned()
}

/// Gives each target a name, from as few facts as tell it from the others.
fn name(subjects: &mut [Subject], requests: &[Requests]) {
    let parts: Vec<[String; 6]> = iter::zip(&*subjects, requests)
        .enumerate()
        .map(|(at, (subject, requests))| {
            [
                subject.name.clone(),
                subject.model.clone(),
                facts(&subject.deployment)
                    .into_iter()
                    .next()
                    .unwrap_or_default(),
                requests.route.authority().into(),
                <&str>::from(requests.route.api).into(),
                format!("#{}", at + 1),
            ]
        })
        .collect();
    let kinds = |names: &[String]| {
        names
            .iter()
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    };
    let mut names: Vec<_> = parts.iter().map(|parts| parts[0].clone()).collect();
    for part in 1..6 {
        let longer: Vec<_> = iter::zip(&names, &parts)
            .map(|(name, parts)| format!("{name} {}", parts[part]).trim().to_owned())
            .collect();
        if kinds(&longer) > kinds(&names) {
            names = longer;
        }
    }
    for (subject, name) in iter::zip(subjects, names) {
        subject.name = if name.is_empty() {
            subject.model.clone()
        } else {
            name
        };
    }
}

/// A vendor's own variable is sent to that vendor alone, never to a server under test.
fn api_key(
    named: Option<&str>,
    route: &Route,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<String>> {
    let read = |name: &str| {
        variable(name)
            .map(|key| key.trim().to_owned())
            .filter(|key| !key.is_empty())
    };
    let vendors = match route.shown() {
        url if url.starts_with("https://api.openai.com/") => Some("OPENAI_API_KEY"),
        url if url.starts_with("https://api.anthropic.com/") => Some("ANTHROPIC_API_KEY"),
        _ => None,
    };
    match named {
        None => Ok(vendors.and_then(read).or_else(|| read(KEY_VARIABLE))),
        Some("none") => Ok(None),
        // The value is not repeated, since it may be the key itself.
        Some(name) => read(name).map(Some).context(
            "--api-key-env names a variable that is empty or not set; give its name, without a $",
        ),
    }
}

fn headers(flags: &[String]) -> Result<HeaderMap> {
    let parse = |flag: &String| {
        let (name, value) = flag.split_once(':')?;
        Some((
            name.trim().parse::<HeaderName>().ok()?,
            value.trim().parse::<HeaderValue>().ok()?,
        ))
    };
    flags
        .iter()
        .map(parse)
        .collect::<Option<_>>()
        .context("--header must have the form 'Name: value'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendors_key_goes_to_that_vendor_alone() {
        let key = |named, url| {
            let variable = |name: &str| name.ends_with("_KEY").then(|| format!("{name}\n"));
            api_key(named, &Route::parse(url, None).unwrap(), variable).map_err(drop)
        };
        for (named, url, variable) in [
            (None, "api.openai.com", "OPENAI_API_KEY"),
            (None, "localhost:1", "TOKTACH_API_KEY"),
            (None, "http://api.openai.com", "TOKTACH_API_KEY"),
            (None, "api.openai.com.example", "TOKTACH_API_KEY"),
            (Some("MY_KEY"), "localhost:1", "MY_KEY"),
        ] {
            assert_eq!(key(named, url), Ok(Some(variable.into())), "{url}");
        }
        assert_eq!(key(Some("none"), "localhost:1"), Ok(None));
        assert_eq!(key(Some("UNSET"), "localhost:1"), Err(()));
    }
}
