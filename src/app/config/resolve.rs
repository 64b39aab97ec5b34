//! Checks the values against each other, and sorts them into each module's own settings.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use super::address;
use super::given::{Error, Layers, Table};
use super::setting::RELOADED;
use super::settings::{SETTINGS, Values};
use crate::app::hangs::{ProbeSettings, read_key};
use crate::engine::capacity;
use crate::export::{otlp, request_log};
use crate::metrics::{self, Deployment, Policy, SloTargets};
use crate::observe::{CountSource, Limits, Rules};
use crate::proxy::{self, TlsFiles};
use crate::tokenize::{self, Source, Tokenizers, Vocabulary};

/// Displays as a TOML file that says where each value came from.
pub struct Config {
    pub values: Values,
    pub proxy: proxy::Settings,
    pub metrics: metrics::Settings,
    pub otlp: Option<otlp::Plan>,
    pub request_log: Option<request_log::Settings>,
    pub limits: Limits,
    /// Things that are probably mistakes, but do not stop start-up.
    pub warnings: Vec<String>,
    /// The file as it was read.
    pub file_contents: Option<Vec<u8>>,
    hub_cache: Option<PathBuf>,
    layers: Layers,
}

impl Config {
    pub(super) fn resolve(
        mut layers: Layers,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let values = Values::read(&layers)?;
        let proxy = proxy(&values, &layers)?;
        if let Some((key, problem)) = conflict(&values, &proxy) {
            return Err(layers.error(key, problem));
        }
        // `check` prints what a loosely typed address was taken for.
        for (key, text) in [
            ("listen", values.listen.to_string()),
            ("admin_listen", values.admin_listen.to_string()),
            ("upstream", proxy.upstream.to_string()),
        ] {
            let meant = text.trim_end_matches('/').into();
            layers.given.entry(key).and_modify(|it| it.value = meant);
        }
        let metrics = metrics(&values, &layers)?;
        let headers = request_log::LoggedHeaders::new(&values.log_headers)
            .map_err(|error| layers.error("log_headers", error))?;
        let mut warnings = Vec::new();
        if values.request_log.is_none() && !values.log_headers.is_empty() {
            warnings.push("log_headers has no effect without request_log".into());
        }
        let probe_given = values.probe_model.is_some() || values.probe_key_file.is_some();
        if values.probe_interval.is_none() && probe_given {
            warnings.push("no probe is sent without probe_interval".into());
        }
        Ok(Self {
            otlp: otlp(&values, &layers)?.resolve(&variable).map_err(Error)?,
            request_log: (values.request_log.clone()).map(|destination| request_log::Settings {
                destination,
                headers,
                deployment: metrics.deployment.clone(),
                instance: values.instance.clone().or_else(host_name),
                revision: values.revision.clone(),
            }),
            limits: Limits {
                max_observed_bytes: values.max_observed_bytes,
                total_event_bytes: values.total_event_bytes,
                total_text_bytes: values.total_text_bytes,
            },
            hub_cache: tokenize::hub_cache(variable),
            file_contents: None,
            values,
            proxy,
            metrics,
            warnings,
            layers,
        })
    }

    /// Loads the vocabularies, each once.
    pub fn observer_rules(&self) -> Result<Rules, Error> {
        let (values, mut loaded) = (&self.values, HashMap::new());
        let mut load = |source: &Source| {
            if !loaded.contains_key(source) {
                let vocabulary = Vocabulary::load(source, self.hub_cache.as_deref());
                let vocabulary = vocabulary.map_err(|error| match &values.tokenizer {
                    Some(main) if main == source => self.error("tokenizer", error),
                    _ => self.error("tokenizers", format!("{source}: {error}")),
                });
                loaded.insert(source.clone(), vocabulary?);
            }
            Ok(loaded[source].clone())
        };
        let mut load = |source: &Option<Source>| source.as_ref().map(&mut load).transpose();
        let otherwise = load(&values.tokenizer)?;
        let by_model = values.tokenizers.iter();
        let by_model = by_model.map(|(pattern, source)| Ok((pattern.clone(), load(source)?)));
        let tokenizers = Tokenizers::new(by_model.collect::<Result<_, Error>>()?, otherwise);
        let routes = renamed(&values.routes, |path| match path.starts_with(['/', ':']) {
            true => path.to_owned(),
            false => format!("/{path}"),
        });
        let mut rules = Rules::custom(tokenizers, values.count, routes, self.limits);
        if let Some(caller) = &values.caller {
            rules.wanted_field = caller.body_field().to_vec();
        }
        Ok(rules)
    }

    /// Reads the key's file, to see that it can be used.
    pub fn probes(&self) -> Result<Option<ProbeSettings>, Error> {
        let values = &self.values;
        if let Some(file) = &values.probe_key_file {
            read_key(file).map_err(|error| self.error("probe_key_file", error))?;
        }
        Ok(values.probe_interval.map(|interval| ProbeSettings {
            interval,
            model: values.probe_model.clone(),
            key_file: values.probe_key_file.clone(),
        }))
    }

    /// An error that names this setting, its value, and where that came from.
    pub fn error(&self, key: &str, problem: impl fmt::Display) -> Error {
        self.layers.error(key, problem)
    }

    /// The settings that differ from `running` and cannot be reloaded.
    pub fn needing_restart(&self, running: &Self) -> impl Iterator<Item = &'static str> {
        let fixed = SETTINGS
            .iter()
            .filter(|it| it.group != RELOADED && it.key != "request_log");
        fixed.map(|setting| setting.key).filter(move |key| {
            let [new, old] = [self, running].map(|config| config.layers.given.get(key));
            new.map(|given| &given.value) != old.map(|given| &given.value)
        })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "# The configuration is valid.")?;
        if let Some(plan) = &self.otlp {
            writeln!(formatter, "# OTLP: {plan}")?;
        }
        for group in SETTINGS.chunk_by(|one, next| one.group == next.group) {
            writeln!(formatter, "\n# {}", group[0].group)?;
            for setting in group.iter().filter(|setting| setting.key != "config") {
                match self.layers.given.get(setting.key) {
                    Some(given) => writeln!(formatter, "{given}")?,
                    None => writeln!(formatter, "# {} is not set", setting.key)?,
                }
            }
        }
        Ok(())
    }
}

/// The first setting that cannot stand with the others, and why.
fn conflict(values: &Values, proxy: &proxy::Settings) -> Option<(&'static str, &'static str)> {
    let own = [values.listen, values.admin_listen];
    let mut tokenizers = values.tokenizers.values().chain([&values.tokenizer]);
    Some(if own[0] == own[1] && own[0].port() != 0 {
        (
            "admin_listen",
            "`listen` has the same address; give each its own port",
        )
    } else if own.iter().any(|&it| address::leads_to(&proxy.upstream, it)) {
        (
            "upstream",
            "this is the sidecar's own address; give the engine's, or move the sidecar with --listen",
        )
    } else if values.count == CountSource::Tokenizer && tokenizers.all(Option::is_none) {
        (
            "count",
            "the tokenizer is none, so nothing would be counted; set one, or use `engine`",
        )
    } else if values.routes.keys().any(|it| it.contains(['*', '?', '{'])) {
        (
            "routes",
            "give only the ending of the path, such as /invocations; any prefix matches",
        )
    } else {
        return None;
    })
}

fn host_name() -> Option<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(name.trim().into())
}

fn proxy(values: &Values, layers: &Layers) -> Result<proxy::Settings, Error> {
    const NO_UPSTREAM: &str = "no upstream is set; give the engine's address, as in `toktach --upstream localhost:8000`, or try `toktach demo`";
    Ok(proxy::Settings {
        upstream: values.upstream.clone().ok_or(Error(NO_UPSTREAM.into()))?,
        upstream_ca: values.upstream_ca.clone(),
        upstream_protocol: values.upstream_protocol,
        host_header: values.host_header.clone(),
        forwarded_headers: values.forwarded_headers,
        listener_tls: match (values.tls_cert.clone(), values.tls_key.clone()) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (Some(_), None) => return Err(layers.error("tls_cert", "also set tls_key")),
            (None, Some(_)) => return Err(layers.error("tls_key", "also set tls_cert")),
            (None, None) => None,
        },
        connect_timeout: values.connect_timeout,
        header_timeout: values.header_timeout,
        idle_timeout: values.idle_timeout,
        upstream_idle_timeout: values.upstream_idle_timeout,
        request_timeout: values.request_timeout.filter(|limit| !limit.is_zero()),
        drain_delay: values.drain_delay,
        drain_timeout: values.drain_timeout,
        max_header_bytes: values.max_header_bytes,
        max_connections: values.max_connections,
        read_ahead_bytes: values.read_ahead_bytes,
        total_read_ahead_bytes: values.total_read_ahead_bytes,
    })
}

fn metrics(values: &Values, layers: &Layers) -> Result<metrics::Settings, Error> {
    let buckets = renamed(&values.buckets, |it| {
        it.trim_start_matches("toktach_").into()
    });
    metrics::check_buckets(&buckets).map_err(|error| layers.error("buckets", error))?;
    if values.gpu_hour_price.is_some() && values.gpus.unwrap_or(0) == 0 {
        return Err(layers.error(
            "gpu_hour_price",
            "also say how many GPUs the engine uses, with --gpus",
        ));
    }
    Ok(metrics::Settings {
        max_models: values.max_models,
        hung_after: values.hung_after,
        stall_after: values.stall_after,
        judge_window: values.judge_window,
        stall_waiting_after: values.stall_waiting_after,
        buckets,
        deployment: Deployment {
            engine: values.engine.clone(),
            hardware: values.hardware.clone(),
            precision: values.precision.clone(),
            gpus: values.gpus.filter(|&gpus| gpus > 0).map(|gpus| gpus as u32),
        },
        limits: capacity::Limits {
            max_batch: values.max_batch.map(|count| count as u32),
            prefill_chunk: values.prefill_chunk.map(|count| count as u32),
            kv_tokens: values.kv_tokens.map(|count| count as u64),
        },
        gpu_hour_price: values.gpu_hour_price,
        policy: Policy {
            models: values.models.clone(),
            aliases: values.aliases.clone(),
            slo: SloTargets {
                output_speed: values.slo_output_speed,
                time_to_first_token: values.slo_ttft,
            },
        },
    })
}

fn otlp(values: &Values, layers: &Layers) -> Result<otlp::Settings, Error> {
    // The exporter reads the standard variable's form, in which a comma is percent-encoded.
    let pair = |(name, value): (_, &String)| format!("{name}={},", value.replace(',', "%2C"));
    let headers = values.otlp_headers.iter().map(pair).collect::<String>();
    Ok(otlp::Settings {
        endpoint: values.otlp_endpoint.clone(),
        protocol: values.otlp_protocol,
        headers: (headers.parse()).map_err(|it: String| layers.error("otlp_headers", it))?,
        ca: values.otlp_ca.clone(),
        interval: values.otlp_interval,
        traces: values.traces,
    })
}

fn renamed<T: Clone>(table: &Table<T>, rename: impl Fn(&str) -> String) -> Table<T> {
    let entries = table.iter();
    entries
        .map(|(name, value)| (rename(name), value.clone()))
        .collect()
}
