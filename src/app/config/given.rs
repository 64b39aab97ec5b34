//! A setting's value as the operator gave it, and errors that point back at it.

use std::fmt;
use std::path::PathBuf;

use super::Setting;
use super::address::without_secrets;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);

impl Error {
    pub(super) fn about(key: &str, given: Option<&Given>, problem: &dyn fmt::Display) -> Self {
        Self(match given {
            Some(given) => format!(
                "{key} = {} ({}): {problem:#}",
                given.printable(),
                given.origin()
            ),
            None => format!("{key}: {problem:#}"),
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Given {
    pub setting: &'static Setting,
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Text(String),
    List(Vec<String>),
    Table(Vec<(String, String)>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Origin {
    Flag,
    Variable,
    File(PathBuf),
    Default,
}

impl Given {
    fn origin(&self) -> String {
        match &self.origin {
            Origin::Flag => format!("from --{}", self.setting.flag()),
            Origin::Variable => format!("from {}", self.setting.variable()),
            Origin::File(path) => format!("from {}", path.display().to_string().escape_debug()),
            Origin::Default => format!("default; set it with --{}", self.setting.flag()),
        }
    }

    /// As TOML, without credentials.
    fn printable(&self) -> toml::Value {
        let key = self.setting.key;
        let item = |text: &str| match key {
            "otlp_headers" => "<hidden>".into(),
            "upstream" | "otlp_endpoint" => without_secrets(text).into(),
            "engine" | "hardware" | "precision" | "aliases" => text.into(),
            _ => match text.parse() {
                Ok(plain @ (toml::Value::Boolean(_) | toml::Value::Integer(_)))
                    if plain.to_string() == text =>
                {
                    plain
                }
                _ => toml::Value::from(text),
            },
        };
        // `Name: value` with an `=` in its value is split there, and the secret is in the name.
        let name = |name: &str| match key {
            "otlp_headers" if name.parse::<http::HeaderName>().is_err() => "<hidden>".to_owned(),
            _ => name.to_owned(),
        };
        match &self.value {
            Value::Text(text) => item(text),
            Value::List(items) => items.clone().into(),
            Value::Table(pairs) => toml::Value::Table(
                pairs
                    .iter()
                    .map(|(key, value)| (name(key), item(value)))
                    .collect(),
            ),
        }
    }
}

/// A line of TOML.
impl fmt::Display for Given {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} = {}", self.setting.key, self.printable())?;
        if self.origin == Origin::Default {
            Ok(())
        } else {
            write!(formatter, "  # {}", self.origin())
        }
    }
}
