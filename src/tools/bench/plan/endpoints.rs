//! Pairs up the flags that are given once for each endpoint, and gives each a name and a key.

use std::collections::BTreeSet;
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
    let mut endpoints = Vec::new();
    for at in 0..count {
        let route = Route::parse(
            &pick(&args.url, at).unwrap_or_default(),
            pick(&args.api, at),
        )?;
        let model = pick(&args.model, at).unwrap_or_default();
        let subject = Subject {
            name: pick(&args.name, at).unwrap_or_default(),
            model: model.clone(),
            url: Some(route.shown.clone()),
            api: Some(route.api),
            deployment: Deployment {
                engine: pick(&args.engine, at),
                hardware: pick(&args.hardware, at),
                precision: pick(&args.precision, at),
                gpus: pick(&args.gpus, at),
            },
            ..Subject::default()
        };
        let variable = pick(&args.api_key_env, at);
        let key = api_key(variable.as_deref(), &route, |name| env::var(name).ok())?;
        let body = extra_body.clone();
        let requests = Requests::new(route, model, key, &headers, output_tokens, body)?;
        endpoints.push((subject, requests));
    }
    name(&mut endpoints);
    Ok(endpoints)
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
fn name(endpoints: &mut [(Subject, Requests)]) {
    let details = |((subject, requests), number): (&(Subject, Requests), usize)| {
        let fact = facts(&subject.deployment).into_iter().next();
        [
            subject.model.clone(),
            fact.unwrap_or_default(),
            requests.route.authority.clone(),
            <&str>::from(requests.route.api).into(),
            format!("#{number}"),
        ]
    };
    let details: Vec<[String; 5]> = endpoints.iter().zip(1..).map(details).collect();
    let kinds = |names: &[String]| BTreeSet::from_iter(names).len();
    let mut names: Vec<_> = endpoints.iter().map(|(it, _)| it.name.clone()).collect();
    for at in 0..5 {
        let longer: Vec<_> = iter::zip(&names, &details)
            .map(|(name, details)| format!("{name} {}", details[at]).trim().to_owned())
            .collect();
        if kinds(&longer) > kinds(&names) {
            names = longer;
        }
    }
    for ((subject, _), name) in iter::zip(endpoints, names) {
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
    let vendors = match &route.shown {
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
