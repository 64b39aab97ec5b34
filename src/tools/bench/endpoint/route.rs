//! Finds the route to POST to in a URL as people paste it.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use http::Uri;
use url::Position::{AfterPath, AfterQuery};
use url::Url;

use crate::observe::Api;

/// The values of `--api`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Family {
    Openai,
    Ollama,
    Anthropic,
}

/// The routes that `bench` can speak, by their usual paths, with the longer endings first.
const ROUTES: [(&str, Api, Family); 6] = [
    ("/v1/chat/completions", Api::OpenaiChat, Family::Openai),
    ("/v1/completions", Api::OpenaiCompletions, Family::Openai),
    ("/v1/responses", Api::OpenaiResponses, Family::Openai),
    ("/v1/messages", Api::AnthropicMessages, Family::Anthropic),
    ("/api/chat", Api::OllamaChat, Family::Ollama),
    ("/api/generate", Api::OllamaGenerate, Family::Ollama),
];

#[derive(Clone, Debug)]
pub struct Route {
    pub uri: Uri,
    /// The URL without its query.
    pub shown: String,
    pub authority: String,
    pub api: Api,
    /// The path by which the observer knows this route, whatever prefix the server has.
    pub usual_path: &'static str,
}

impl Route {
    /// Errors never repeat the query or the user information, which can hold a key.
    pub fn parse(text: &str, family: Option<Family>) -> Result<Self> {
        let text = text.trim();
        let (scheme, rest) = text
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains(['/', '?']))
            .unwrap_or(("", text));
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        ensure!(
            !authority.contains('@'),
            "--url must not hold a password; use TOKTACH_API_KEY or --header"
        );
        let invalid = || {
            // A password with a `/`, `?` or `#` in it would pass for a port.
            let text = text
                .split(['?', '#'])
                .next()
                .filter(|_| !text.contains('@'))
                .unwrap_or("<hidden>");
            format!(
                "--url {text:?} is not an address such as localhost:8000 or https://example.com/v1"
            )
        };
        let rest = match authority.trim_start_matches(':').parse::<u16>() {
            Ok(_) => format!("localhost:{}", rest.trim_start_matches(':')),
            Err(_) => rest.into(),
        };
        // The scheme may depend on the port, which a scheme that `url` knows would drop as its default.
        let url = Url::parse(&format!("engine://{rest}"))
            .ok()
            .filter(|url| url.has_host() && !authority.ends_with(':'))
            .with_context(invalid)?;
        let scheme = if scheme.is_empty() {
            likely_scheme(&url).into()
        } else {
            scheme.to_ascii_lowercase()
        };
        ensure!(matches!(&*scheme, "http" | "https"), invalid());

        let mut path = url.path().trim_end_matches('/').to_owned();
        if known(&path).is_none() {
            path = complete(&path, family);
        }
        let (usual_path, api, own) = known(&path).with_context(invalid)?;
        ensure!(
            family.is_none_or(|family| family == own),
            "--url ends in {}, which is not a route of that --api; leave out one of them",
            usual_path.trim_start_matches("/v1")
        );
        let shown = format!("{scheme}://{}{path}", url.authority());
        let uri = format!("{shown}{}", &url[AfterPath..AfterQuery]);
        Ok(Self {
            uri: uri.parse().ok().with_context(invalid)?,
            shown,
            authority: url.authority().into(),
            api,
            usual_path,
        })
    }
}

fn known(path: &str) -> Option<(&'static str, Api, Family)> {
    let mut routes = ROUTES.into_iter();
    routes.find(|(usual, ..)| path.ends_with(usual.trim_start_matches("/v1")))
}

/// A public name gets TLS, so that a key does not cross the internet in clear.
fn likely_scheme(url: &Url) -> &'static str {
    let host = url.host_str().unwrap_or_default().to_ascii_lowercase();
    let private = !host.contains('.')
        || host.parse::<IpAddr>().is_ok()
        || [".local", ".localhost", ".internal", ".svc", ".lan"]
            .iter()
            .any(|suffix| host.ends_with(suffix));
    match url.port() {
        Some(443 | 8443) => "https",
        None if !private => "https",
        _ => "http",
    }
}

/// The usual route under a base URL's path.
fn complete(path: &str, family: Option<Family>) -> String {
    let base = path
        .trim_end_matches("/models")
        .trim_end_matches("/api/tags");
    let is_version = |segment: &str| matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]);
    let version = if base.split('/').any(is_version) {
        ""
    } else {
        "/v1"
    };
    match family.unwrap_or(Family::Openai) {
        Family::Openai => format!("{base}{version}/chat/completions"),
        Family::Anthropic => format!("{base}{version}/messages"),
        Family::Ollama => {
            let root = base.trim_end_matches("/v1").trim_end_matches("/api");
            format!("{root}/api/chat")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str, family: Option<Family>) -> String {
        Route::parse(text, family).unwrap().uri.to_string()
    }

    #[test]
    fn every_way_to_paste_a_server_finds_its_route() {
        for text in [
            "localhost:8000",
            ":8000",
            "8000",
            " HTTP://localhost:8000/ ",
            "localhost:8000/v1",
            "http://localhost:8000/v1/",
            "localhost:8000/v1/models",
            "http://localhost:8000/v1/chat/completions/",
            "localhost:8000/#/chat",
        ] {
            assert_eq!(
                url(text, None),
                "http://localhost:8000/v1/chat/completions",
                "{text}"
            );
        }
        for text in ["[::1]:1", "[::1]:1/v1", "[::1]:1/api/", "[::1]:1/api/chat"] {
            assert_eq!(
                url(text, Some(Family::Ollama)),
                "http://[::1]:1/api/chat",
                "{text}"
            );
        }
        assert_eq!(
            url("example.com/v1", Some(Family::Anthropic)),
            "https://example.com/v1/messages"
        );
        assert_eq!(
            url("example.com/v1beta/openai/", None),
            "https://example.com/v1beta/openai/chat/completions"
        );
        assert_eq!(
            url("vllm.prod.svc/a", None),
            "http://vllm.prod.svc/a/v1/chat/completions"
        );
    }

    #[test]
    fn a_whole_route_chooses_the_api() {
        let api = |text| Route::parse(text, None).unwrap().api;
        assert_eq!(api("h/api/generate"), Api::OllamaGenerate);
        assert_eq!(api("h/v1/completions"), Api::OpenaiCompletions);
        assert!(Route::parse("h/v1/completions", Some(Family::Ollama)).is_err());
    }

    #[test]
    fn a_query_is_sent_but_not_shown() {
        let route = Route::parse("h:1/v1?key=secret", None).unwrap();
        assert_eq!(route.uri, "http://h:1/v1/chat/completions?key=secret");
        assert_eq!(route.shown, "http://h:1/v1/chat/completions");
    }

    #[test]
    fn bad_addresses_are_refused_without_their_secrets() {
        for text in [
            "",
            "ftp://h",
            "h:99999?secret",
            "a b",
            "http://",
            "http:/h",
            "http://me:secret@h",
            "http://me:secret/x@h",
            "http://me:secret#x@h",
            "http://me:secret?x@h",
        ] {
            let error = Route::parse(text, None).expect_err(text).to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
