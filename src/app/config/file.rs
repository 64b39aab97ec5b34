//! Reads the TOML file.

use std::path::Path;

use super::given::{Given, Origin, Value};
use super::sources::{Layered, split};
use super::{Error, Kind, SETTINGS, Setting};

/// How alike a misspelling and a key must be for the key to be suggested.
const SIMILAR: f64 = 0.8;

pub(super) fn parse(bytes: &[u8], path: &Path) -> Result<Layered, Error> {
    let in_file = |problem: String| Error(format!("{}: {problem}", path.display()));
    let text = crate::text::decode(bytes).map_err(|error| in_file(error.to_string()))?;
    // Text copied from a web page has spaces that look ordinary and are not.
    let retyped = || {
        text.replace(['\u{a0}', '\u{202f}', '\u{3000}'], " ")
            .parse()
    };
    let table = text
        .parse()
        .or_else(|error| retyped().map_err(|_| error))
        .map_err(|error| in_file(syntax_error(&text, &error)))?;
    let mut given = Layered::new();
    read_table(table, "", path, &mut given).map_err(in_file)?;
    Ok(given)
}

pub(super) fn nearest(key: &str) -> Option<&'static Setting> {
    let scored = SETTINGS
        .iter()
        .map(|setting| (strsim::jaro_winkler(key, setting.key), setting));
    scored
        .filter(|(score, _)| *score >= SIMILAR)
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map(|(_, setting)| setting)
}

/// The parser's own message quotes the line, which may hold a credential.
fn syntax_error(text: &str, error: &toml::de::Error) -> String {
    let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
    let number = text[..at].matches('\n').count() + 1;
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let hint = if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        "use straight quotes, not curly ones"
    } else {
        "each setting stands once, as key = \"value\""
    };
    format!("line {number}: {}; {hint}", error.message().trim())
}

/// `[slo]` with `ttft` in it is another way to write `slo_ttft`, and `[deployment]` may hold the facts.
fn read_table(
    table: toml::Table,
    prefix: &str,
    path: &Path,
    given: &mut Layered,
) -> Result<(), String> {
    for (name, value) in table {
        let name = name.to_ascii_lowercase().replace('-', "_");
        let key = format!("{prefix}{name}");
        match (Setting::find(&key), value) {
            (Some(setting), _) if setting.key == "config" => {
                return Err("`config` cannot be set in the file itself".into());
            }
            (Some(setting), value) => {
                let value =
                    convert(setting, value).map_err(|problem| format!("{key}: {problem}"))?;
                if given
                    .insert(
                        setting.key,
                        Given {
                            setting,
                            value,
                            origin: Origin::File(path.to_owned()),
                        },
                    )
                    .is_some()
                {
                    return Err(format!("{key} is set twice; keep one"));
                }
            }
            (None, toml::Value::Table(facts)) if key == "deployment" => {
                read_table(facts, "", path, given)?
            }
            (None, toml::Value::Table(group))
                if SETTINGS
                    .iter()
                    .any(|setting| setting.key.starts_with(&format!("{key}_"))) =>
            {
                read_table(group, &format!("{key}_"), path, given)?;
            }
            (None, _) if Setting::find(&name).is_some() => {
                return Err(misplaced(&name, prefix.trim_end_matches('_')));
            }
            (None, _) => {
                let hint = nearest(&key)
                    .map_or("`toktach --help` lists the settings".into(), |setting| {
                        format!("did you mean `{}`?", setting.key)
                    });
                return Err(format!("unknown key `{key}`; {hint}"));
            }
        }
    }
    Ok(())
}

fn misplaced(key: &str, table: &str) -> String {
    format!(
        "`{key}` stands below [{table}], which makes it part of that table; move it above the first table"
    )
}

fn convert(setting: &Setting, value: toml::Value) -> Result<Value, String> {
    match (setting.kind, value) {
        (Kind::List, toml::Value::Array(items)) => items
            .into_iter()
            .map(scalar)
            .collect::<Result<_, _>>()
            .map(Value::List),
        (Kind::Table, toml::Value::Table(table)) => {
            let pairs = table.into_iter().map(|(name, value)| {
                let text = match value {
                    _ if Setting::find(&name).is_some() => {
                        return Err(misplaced(&name, setting.key));
                    }
                    toml::Value::Array(bounds) if setting.key == "buckets" => bounds
                        .into_iter()
                        .map(scalar)
                        .collect::<Result<Vec<_>, _>>()?
                        .join(" "),
                    toml::Value::Table(_) => {
                        return Err(format!(
                            "put the name that begins `{name}.` in quotes, since it has a dot"
                        ));
                    }
                    value => scalar(value)?,
                };
                Ok((name, text))
            });
            pairs.collect::<Result<_, _>>().map(Value::Table)
        }
        (_, value) => split(setting, &scalar(value)?).map_err(|error| error.0),
    }
}

fn scalar(value: toml::Value) -> Result<String, String> {
    match value {
        toml::Value::String(text) => Ok(text.trim().to_owned()),
        toml::Value::Array(_) | toml::Value::Table(_) => Err(format!(
            "expected one value, but found this {}",
            value.type_str()
        )),
        value => Ok(value.to_string()),
    }
}
