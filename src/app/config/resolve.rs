//! Turns layered values into each module's own settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use strum::VariantArray;
use tracing::level_filters::LevelFilter;

use super::given::{Origin, Value};
use super::sources::Layered;
use super::values::{self, Parsed, count, is_off, one_of, size, switch};
use super::{Config, Error, LogFormat, Sources, address};
use crate::duration;
use crate::export::{otlp, request_log};
use crate::metrics::{self, Deployment, Policy, SloTargets};
use crate::observe::{Api, CountSource, Limits};
use crate::proxy::{self, HostHeader, TlsFiles, UpstreamProtocol};
use crate::tokenize::{self, Source};

const LOG_LEVELS: [(&str, LevelFilter); 7] = [
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

pub(super) struct Resolver<'a> {
    given: Layered,
    sources: &'a Sources,
}

impl<'a> Resolver<'a> {
    pub fn new(given: Layered, sources: &'a Sources) -> Self {
        Self { given, sources }
    }

    pub fn config(mut self) -> Result<Config, Error> {
        let listen = self.required("listen", address::listener)?;
        let admin_listen = self.required("admin_listen", address::listener)?;
        let proxy = self.proxy()?;
        if listen == admin_listen && listen.port() != 0 {
            return Err(self.error(
                "admin_listen",
                "`listen` has the same address; give each its own port",
            ));
        }
        if [listen, admin_listen]
            .into_iter()
            .any(|own| address::leads_to(&proxy.upstream, own))
        {
            return Err(self.error("upstream", "this is the sidecar's own address; give the engine's, or move the sidecar with --listen"));
        }
        self.show_as("listen", listen.to_string());
        self.show_as("admin_listen", admin_listen.to_string());
        self.show_as(
            "upstream",
            proxy.upstream.to_string().trim_end_matches('/').to_owned(),
        );

        let count_source = self.required(
            "count",
            one_of(&[
                ("engine", CountSource::Engine),
                ("tokenizer", CountSource::Tokenizer),
            ]),
        )?;
        let tokenizer = self.required("tokenizer", |text| Ok(self.tokenizer("tokenizer", text)))?;
        let tokenizers = self.table("tokenizers", |text| Ok(self.tokenizer("tokenizers", text)))?;
        if count_source == CountSource::Tokenizer
            && tokenizer.is_none()
            && tokenizers.values().all(Option::is_none)
        {
            return Err(self.error(
                "count",
                "the tokenizer is none, so nothing would be counted; set one, or use `engine`",
            ));
        }
        let metrics = self.metrics()?;
        let otlp = self.otlp()?;
        let request_log = self.request_log(&metrics.deployment)?;
        let mut warnings = Vec::new();
        if request_log.is_none() && !self.list("log_headers").is_empty() {
            warnings.push("log_headers has no effect without request_log".into());
        }
        Ok(Config {
            listen,
            admin_listen,
            proxy,
            metrics,
            otlp,
            request_log,
            measure: self.required("measure", switch)?,
            limits: Limits {
                max_observed_bytes: self.required("max_observed_bytes", size)?,
                total_event_bytes: self.required("total_event_bytes", size)?,
                total_text_bytes: self.required("total_text_bytes", size)?,
            },
            tokenizer_backlog: self.required("tokenizer_backlog_bytes", size)?,
            threads: self.optional("threads", count(1..=256))?,
            linger: self.required("linger", duration::or_zero)?,
            log_level: self.required("log_level", one_of(&LOG_LEVELS))?,
            log_format: self.required(
                "log_format",
                one_of(&[("text", LogFormat::Text), ("json", LogFormat::Json)]),
            )?,
            warnings,
            file_contents: None,
            count: count_source,
            routes: self.routes()?,
            tokenizer,
            tokenizers,
            hub_cache: tokenize::hub_cache(|name| self.sources.variable(name)),
            given: self.given,
        })
    }

    fn proxy(&self) -> Result<proxy::Settings, Error> {
        let upstream = self.optional("upstream", address::upstream)?.ok_or_else(|| {
            Error("no upstream is set; give the engine's address, as in `toktach --upstream localhost:8000`, or try `toktach demo`".into())
        })?;
        let listener_tls = match (self.path("tls_cert"), self.path("tls_key")) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (Some(_), None) => return Err(self.error("tls_cert", "also set tls_key")),
            (None, Some(_)) => return Err(self.error("tls_key", "also set tls_cert")),
            (None, None) => None,
        };
        let protocols = [
            ("auto", UpstreamProtocol::Auto),
            ("http1", UpstreamProtocol::Http1),
            ("http2", UpstreamProtocol::Http2),
        ];
        Ok(proxy::Settings {
            upstream,
            upstream_ca: self.path("upstream_ca"),
            upstream_protocol: self.required("upstream_protocol", one_of(&protocols))?,
            host_header: self.required("host_header", host_header)?,
            forwarded_headers: self.required("forwarded_headers", switch)?,
            listener_tls,
            connect_timeout: self.required("connect_timeout", duration::above_zero)?,
            header_timeout: self.required("header_timeout", duration::above_zero)?,
            idle_timeout: self.required("idle_timeout", duration::above_zero)?,
            upstream_idle_timeout: self.required("upstream_idle_timeout", duration::or_zero)?,
            request_timeout: self
                .unless_off("request_timeout", duration::or_zero)?
                .filter(|timeout| !timeout.is_zero()),
            drain_delay: self.required("drain_delay", duration::or_zero)?,
            drain_timeout: self.required("drain_timeout", duration::or_zero)?,
            max_header_bytes: self.required("max_header_bytes", size)?,
            max_connections: self.required("max_connections", count(1..=10_000_000))?,
            read_ahead_bytes: self.required("read_ahead_bytes", size)?,
            total_read_ahead_bytes: self.required("total_read_ahead_bytes", size)?,
        })
    }

    fn metrics(&self) -> Result<metrics::Settings, Error> {
        let buckets = self.table("buckets", values::bounds)?;
        let buckets = buckets
            .into_iter()
            .map(|(name, bounds)| (name.trim_start_matches("toktach_").to_owned(), bounds))
            .collect();
        metrics::check_buckets(&buckets).map_err(|error| self.error("buckets", error))?;
        let fact = |key| self.optional(key, |text| Ok(text.to_owned()));
        let label = |text: &str| {
            if text.is_empty() {
                Err("give a label".into())
            } else {
                Ok(text.to_owned())
            }
        };
        Ok(metrics::Settings {
            max_models: self.required("max_models", count(1..=10_000))?,
            stall_after: self.required("stall_after", duration::above_zero)?,
            stall_waiting_after: self.required("stall_waiting_after", duration::above_zero)?,
            buckets,
            deployment: Deployment {
                engine: fact("engine")?,
                hardware: fact("hardware")?,
                precision: fact("precision")?,
                gpus: self
                    .optional("gpus", count(0..=100_000))?
                    .filter(|&gpus| gpus > 0)
                    .map(|gpus| gpus as u32),
            },
            policy: Policy {
                models: self.list("models").to_vec(),
                aliases: self.table("aliases", label)?,
                slo: SloTargets {
                    output_speed: self.required("slo_output_speed", values::speed)?,
                    time_to_first_token: self.required("slo_ttft", duration::above_zero)?,
                },
            },
        })
    }

    fn otlp(&self) -> Result<Option<otlp::Plan>, Error> {
        // The exporter reads the standard variable's form, in which a comma is percent-encoded.
        let headers = self.table("otlp_headers", |value| Ok(value.replace(',', "%2C")))?;
        let headers: Vec<_> = headers
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let settings = otlp::Settings {
            endpoint: self.unless_off("otlp_endpoint", |text| Ok(text.to_owned()))?,
            protocol: self.optional("otlp_protocol", str::parse)?,
            headers: Some(
                headers
                    .join(",")
                    .parse()
                    .map_err(|error: String| self.error("otlp_headers", error))?,
            ),
            ca: self.path("otlp_ca"),
            interval: self.optional("otlp_interval", duration::above_zero)?,
            traces: self.optional("traces", switch)?,
        };
        settings
            .resolve(|name| self.sources.variable(name))
            .map_err(|error| Error(error.to_string()))
    }

    fn request_log(&self, deployment: &Deployment) -> Result<Option<request_log::Settings>, Error> {
        let headers = request_log::LoggedHeaders::new(self.list("log_headers"))
            .map_err(|error| self.error("log_headers", error))?;
        let destination = self.unless_off("request_log", |text| match text {
            "-" => Ok(request_log::Destination::Stdout),
            path => Ok(request_log::Destination::File(
                self.locate("request_log", path),
            )),
        })?;
        Ok(destination.map(|destination| request_log::Settings {
            destination,
            headers,
            deployment: deployment.clone(),
        }))
    }

    fn routes(&self) -> Result<BTreeMap<String, Api>, Error> {
        let apis: Vec<(&str, Api)> = Api::VARIANTS.iter().map(|&api| (api.into(), api)).collect();
        let routes = self.table("routes", one_of(&apis))?;
        if routes.keys().any(|path| path.contains(['*', '?', '{'])) {
            return Err(self.error(
                "routes",
                "give only the ending of the path, such as /invocations; any prefix matches",
            ));
        }
        let anchored = |path: String| {
            if path.starts_with(['/', ':']) {
                path
            } else {
                format!("/{path}")
            }
        };
        Ok(routes
            .into_iter()
            .map(|(path, api)| (anchored(path), api))
            .collect())
    }

    fn tokenizer(&self, key: &str, text: &str) -> Option<Source> {
        let Ok(source) = text.parse();
        match (source, self.locate(key, text)) {
            _ if is_off(text) => None,
            (Source::HuggingFace(_), path) if path.exists() => {
                Some(Source::HuggingFace(path.to_string_lossy().into_owned()))
            }
            (source, _) => Some(source),
        }
    }
}

/// Reading single values.
impl Resolver<'_> {
    /// For a setting that has a default.
    pub fn required<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<T, Error> {
        self.optional(key, parse)?
            .ok_or_else(|| self.error(key, "give a value, or leave the setting out"))
    }

    fn optional<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, Error> {
        self.text(key)
            .map(|text| parse(text).map_err(|problem| self.error(key, problem)))
            .transpose()
    }

    fn unless_off<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, Error> {
        if self.text(key).is_some_and(is_off) {
            Ok(None)
        } else {
            self.optional(key, parse)
        }
    }

    fn text(&self, key: &str) -> Option<&str> {
        match &self.given.get(key)?.value {
            Value::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    fn list(&self, key: &str) -> &[String] {
        match self.given.get(key).map(|given| &given.value) {
            Some(Value::List(items)) => items,
            _ => &[],
        }
    }

    fn table<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<BTreeMap<String, T>, Error> {
        let Some(Value::Table(pairs)) = self.given.get(key).map(|given| &given.value) else {
            return Ok(BTreeMap::new());
        };
        let parsed = pairs.iter().map(|(name, text)| {
            Ok((
                name.clone(),
                parse(text).map_err(|problem| self.error(key, format!("{name}: {problem}")))?,
            ))
        });
        parsed.collect()
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.text(key).map(|text| self.locate(key, text))
    }

    /// A relative path in the file starts at the file's folder.
    fn locate(&self, key: &str, text: &str) -> PathBuf {
        let path = values::expand_home(text, self.sources.variable("HOME"));
        match self.given.get(key).map(|given| &given.origin) {
            Some(Origin::File(file)) if file.is_file() => {
                file.parent().unwrap_or(Path::new("")).join(path)
            }
            _ => path,
        }
    }

    /// Makes `check` print what a loosely typed value was taken for.
    fn show_as(&mut self, key: &str, text: String) {
        if let Some(given) = self.given.get_mut(key) {
            given.value = Value::Text(text);
        }
    }

    fn error(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        Error::about(key, self.given.get(key), &problem)
    }
}

fn host_header(text: &str) -> Parsed<HostHeader> {
    let modes = [
        ("auto", HostHeader::Auto),
        ("upstream", HostHeader::Upstream),
        ("client", HostHeader::Client),
    ];
    one_of(&modes)(text).or_else(|modes| {
        let host = text
            .parse::<http::uri::Authority>()
            .ok()
            .and_then(|_| text.parse().ok());
        host.map(HostHeader::Fixed)
            .ok_or(format!("{modes}, or a host name"))
    })
}
