//! Layers flags over variables over the file over the defaults.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::given::{Given, Origin, Value};
use super::resolve::Resolver;
use super::{Config, Error, Kind, SETTINGS, Setting, address, file, values};

/// The flags and the environment, captured once. The file is read on each load.
#[derive(Debug, Default)]
pub struct Sources {
    flags: BTreeMap<&'static str, String>,
    variables: BTreeMap<String, String>,
}

impl Sources {
    pub fn new(variables: BTreeMap<String, String>) -> Self {
        Self {
            flags: BTreeMap::new(),
            variables,
        }
    }

    pub fn set_flag(&mut self, key: &'static str, value: String) {
        self.flags.insert(key, value);
    }

    pub fn file(&self) -> Option<PathBuf> {
        let (text, _) = self.typed(Setting::find("config")?)?;
        Some(values::expand_home(&text, self.variable("HOME"))).filter(|_| !text.is_empty())
    }

    pub fn load(&self) -> Result<Config, Error> {
        self.load_with(None)
    }

    /// Takes the file's contents from the caller, if it has read them.
    pub fn load_with(&self, contents: Option<Vec<u8>>) -> Result<Config, Error> {
        let (given, contents) = self.layer(contents)?;
        let mut config = Resolver::new(given, self).config()?;
        config.file_contents = contents;
        config.warnings.extend(self.misspelt_variables());
        Ok(config)
    }

    /// For a probe, which needs no other setting to be valid.
    pub fn admin_listen(&self) -> Result<SocketAddr, Error> {
        Resolver::new(self.layer(None)?.0, self).required("admin_listen", address::listener)
    }

    /// Compose and systemd set a variable to nothing when they mean to leave it out.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        self.variables
            .get(name)
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    fn typed(&self, setting: &Setting) -> Option<(String, Origin)> {
        let flag = self
            .flags
            .get(setting.key)
            .map(|text| (text.trim().to_owned(), Origin::Flag));
        // `docker run --env-file` leaves quotes in.
        let variable = || {
            Some((
                values::unquote(&self.variable(&setting.variable())?).to_owned(),
                Origin::Variable,
            ))
        };
        flag.or_else(variable)
    }

    fn layer(&self, mut contents: Option<Vec<u8>>) -> Result<(Layered, Option<Vec<u8>>), Error> {
        let mut given = Layered::new();
        if let Some(path) = self.file() {
            let unreadable = |error| {
                Error(format!(
                    "cannot read the configuration file {}: {error}",
                    path.display()
                ))
            };
            let bytes = contents
                .map_or_else(|| std::fs::read(&path), Ok)
                .map_err(unreadable)?;
            given = file::parse(&bytes, &path)?;
            contents = Some(bytes);
        }
        for setting in SETTINGS {
            let default = || {
                Some((setting.default?.to_owned(), Origin::Default))
                    .filter(|_| !given.contains_key(setting.key))
            };
            if let Some((text, origin)) = self.typed(setting).or_else(default) {
                given.insert(
                    setting.key,
                    Given {
                        setting,
                        value: split(setting, &text)?,
                        origin,
                    },
                );
            }
        }
        Ok((given, contents))
    }

    /// Only a warning: Kubernetes makes up variables with this prefix for a Service named toktach.
    fn misspelt_variables(&self) -> impl Iterator<Item = String> {
        self.variables.keys().filter_map(|name| {
            let key = name.strip_prefix("TOKTACH_")?.to_ascii_lowercase();
            let foreign = key == "api_key"
                || key
                    .split('_')
                    .any(|word| matches!(word, "port" | "service"));
            if foreign || Setting::find(&key).is_some() {
                return None;
            }
            let hint = file::nearest(&key)
                .map(|setting| format!("; did you mean {}?", setting.variable()));
            Some(format!(
                "{name} is not a setting and is ignored{}",
                hint.unwrap_or_default()
            ))
        })
    }
}

pub(super) type Layered = BTreeMap<&'static str, Given>;

/// Reads a value in the form that flags and variables give it.
pub(super) fn split(setting: &Setting, text: &str) -> Result<Value, Error> {
    let items = text
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty());
    Ok(match setting.kind {
        Kind::Single | Kind::Switch => Value::Text(text.to_owned()),
        Kind::List => Value::List(items.map(str::to_owned).collect()),
        Kind::Table => {
            // The item is not quoted: it may be a header's secret.
            let pairs = items
                .zip(1..)
                .map(|(item, number)| match item.split_once('=') {
                    Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
                    None => Err(Error(format!(
                        "{}: item {number} is not of the form {}",
                        setting.key, setting.value
                    ))),
                });
            Value::Table(pairs.collect::<Result<_, _>>()?)
        }
    })
}
