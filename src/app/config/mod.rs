//! Resolves flags, variables and the file into one validated [`Config`], before any port is bound.

mod address;
mod file;
mod given;
mod resolve;
mod settings;
mod sources;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use address::reachable;
pub use given::Error;
use given::Given;
pub use settings::{Kind, SETTINGS, Setting};
pub use sources::Sources;
use tracing::level_filters::LevelFilter;

use crate::export::{otlp, request_log};
use crate::observe::{Api, CountSource, Limits, Rules};
use crate::tokenize::{Source, Tokenizers, Vocabulary};
use crate::{metrics, proxy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Displays as a TOML file that says where each value came from.
pub struct Config {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub proxy: proxy::Settings,
    pub metrics: metrics::Settings,
    pub otlp: Option<otlp::Plan>,
    pub request_log: Option<request_log::Settings>,
    pub measure: bool,
    pub limits: Limits,
    pub tokenizer_backlog: usize,
    pub threads: Option<usize>,
    pub linger: Duration,
    pub log_level: LevelFilter,
    pub log_format: LogFormat,
    /// Things that are probably mistakes, but do not stop start-up.
    pub warnings: Vec<String>,
    /// The file as it was read.
    pub file_contents: Option<Vec<u8>>,
    count: CountSource,
    routes: BTreeMap<String, Api>,
    tokenizer: Option<Source>,
    tokenizers: BTreeMap<String, Option<Source>>,
    hub_cache: Option<PathBuf>,
    given: BTreeMap<&'static str, Given>,
}

impl Config {
    /// Loads the vocabularies, each once.
    pub fn observer_rules(&self) -> Result<Rules, Error> {
        let mut loaded = HashMap::new();
        let mut load = |key, source: &Option<Source>| {
            let Some(source) = source else {
                return Ok(None);
            };
            if !loaded.contains_key(source) {
                let vocabulary = Vocabulary::load(source, self.hub_cache.as_deref()).map_err(
                    |error| match key {
                        "tokenizer" => self.error(key, &error),
                        _ => self.error(key, &format_args!("{source}: {error}")),
                    },
                )?;
                loaded.insert(source.clone(), vocabulary);
            }
            Ok(loaded.get(source).cloned())
        };
        let otherwise = load("tokenizer", &self.tokenizer)?;
        let by_model = self
            .tokenizers
            .iter()
            .map(|(pattern, source)| Ok((pattern.clone(), load("tokenizers", source)?)));
        let tokenizers = Tokenizers::new(by_model.collect::<Result<_, Error>>()?, otherwise);
        Ok(Rules::custom(
            tokenizers,
            self.count,
            self.routes.clone(),
            self.limits,
        ))
    }

    /// An error that names this setting, its value, and where that came from.
    pub fn error(&self, key: &str, problem: &dyn fmt::Display) -> Error {
        Error::about(key, self.given.get(key), problem)
    }

    /// The settings that differ from `running` and cannot be reloaded.
    pub fn needing_restart(&self, running: &Self) -> impl Iterator<Item = &'static str> {
        let differs = |key| {
            self.given.get(key).map(|given| &given.value)
                != running.given.get(key).map(|given| &given.value)
        };
        SETTINGS
            .iter()
            .filter(move |setting| !setting.reloads() && differs(setting.key))
            .map(|setting| setting.key)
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
                match self.given.get(setting.key) {
                    Some(given) => writeln!(formatter, "{given}")?,
                    None => writeln!(formatter, "# {} is not set", setting.key)?,
                }
            }
        }
        Ok(())
    }
}
