//! Reads `--prompts`: text with a prompt on each line, JSON, or JSON Lines.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Map, Value};

use super::prompts::Prompt;
use super::record::{Records, is_conversation};

/// Fields that hold the whole list of records. The second is that of Anthropic's batches.
const LISTS: [&str; 2] = ["prompts", "requests"];
/// The most names that a note lists.
const NAMED_FIELDS: usize = 12;

/// The prompts, and notes on what was left out.
pub fn read(path: &Path, ignored: &[String]) -> Result<(Vec<Prompt>, Vec<String>)> {
    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    ensure!(
        !matches!(
            &*extension,
            "csv" | "tsv" | "xlsx" | "parquet" | "yaml" | "yml" | "gz"
        ),
        ".{extension} files are not read; give text with one prompt on each line, JSON or JSON Lines"
    );
    let mut records = Records {
        ignored,
        ..Records::default()
    };
    let prompts = parse(
        &crate::text::decode(&fs::read(path)?)?,
        extension.contains("json"),
        &mut records,
    )?;
    let mut notes = Vec::new();
    if !records.unsent_fields.is_empty() {
        let fields = records.unsent_fields.iter().take(NAMED_FIELDS).join(", ");
        notes.push(format!(
            "These fields of the prompt file were not sent: {fields}."
        ));
    }
    if records.unasked > 0 {
        notes.push(format!(
            "Records of the prompt file that ask nothing and were left out: {}.",
            records.unasked
        ));
    }
    Ok((prompts, notes))
}

fn parse(text: &str, named_json: bool, records: &mut Records<'_>) -> Result<Vec<Prompt>> {
    // Files joined with `cat` keep their byte-order marks, and DOS tools add an end mark.
    let text = text.replace("\n\u{feff}", "\n");
    let text = text.trim_end_matches('\u{1a}');
    let opening: String = text
        .chars()
        .filter(|c| !c.is_whitespace())
        .take(2)
        .collect();
    let prompts = if named_json || matches!(&*opening, "{\"" | "[\"" | "[{" | "[[") {
        from_json(text, records)?
    } else {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.map(|line| Prompt::user(line.into())).collect()
    };
    ensure!(!prompts.is_empty(), "it holds no prompt");
    Ok(prompts)
}

fn from_json(text: &str, records: &mut Records<'_>) -> Result<Vec<Prompt>> {
    let mut prompts = Vec::new();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        let Some(value) = values.next() else {
            return Ok(prompts);
        };
        collect(
            value.context("it is not valid JSON")?,
            records,
            &mut prompts,
        )
        .with_context(|| format!("at line {}", text[..start].matches('\n').count() + 1))?;
    }
}

fn collect(value: Value, records: &mut Records<'_>, prompts: &mut Vec<Prompt>) -> Result<()> {
    match value {
        Value::String(text) if text.trim().is_empty() => bail!("a prompt is empty"),
        Value::String(text) => prompts.push(Prompt::user(text)),
        Value::Array(items) if is_conversation(&items) => {
            prompts
                .extend(records.prompt(Map::from_iter([("conversation".into(), items.into())]))?);
        }
        Value::Array(items) => {
            for (at, item) in items.into_iter().enumerate() {
                collect(item, records, prompts).with_context(|| format!("in item {}", at + 1))?;
            }
        }
        Value::Object(mut record) => match LISTS
            .iter()
            .find(|name| record.get(**name).is_some_and(Value::is_array))
        {
            Some(&name) => {
                let list = record.remove(name).unwrap_or_default();
                records.account_for(record, "", false)?;
                collect(list, records, prompts)?;
            }
            None => prompts.extend(records.prompt(record)?),
        },
        _ => bail!("expected a string or an object"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompts_in(text: &str) -> Result<Vec<Prompt>> {
        parse(text, false, &mut Records::default())
    }

    #[test]
    fn every_form_gives_the_same_prompts() {
        let expected = ["[Tea] or not?", "Milk"].map(|text| Prompt::user(text.into()));
        for text in [
            "\n [Tea] or not? \n\n\u{feff}Milk",
            r#"[ "[Tea] or not?", {"text": "Milk"} ]"#,
            r#"{"prompts": ["[Tea] or not?", "Milk"]}"#,
            r#"{"id": 1, "prompt": "[Tea] or not?"}

               {"body": {"messages": [{"role": "user", "content": [{"type": "text", "text": "Milk"}]}]}}"#,
        ] {
            assert_eq!(prompts_in(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn errors_name_the_place() {
        let error = |text| format!("{:#}", prompts_in(text).unwrap_err());
        assert!(
            error("{\"prompt\": \"a\"}\n\n{\"title\": \"b\"}")
                .starts_with("at line 3: expected a string")
        );
        assert!(error("{\"prompt\": \"a\"}\n{'prompt'}").contains("line 2"));
        assert_eq!(
            error(r#"["a", " "]"#),
            "at line 1: in item 2: a prompt is empty"
        );
        assert!(
            error(r#"{"instruction": "Translate", "input": "Tea"}"#)
                .contains("`instruction` would be left out")
        );
        assert_eq!(error(" \n"), "it holds no prompt");
    }
}
