//! The docs say what the code does.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use strum::{EnumMessage, VariantArray};
use toktach::app::config::SETTINGS;
use toktach::observe::{Api, Skip};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// With `UPDATE=1`, rewrites the section first.
#[track_caller]
fn assert_generated(path: &str, expected: &str) {
    const MARKER: &str = "<!-- generated -->\n";
    let text = read(path);
    let [before, current, after] = text.split(MARKER).collect::<Vec<_>>()[..] else {
        panic!("{path} needs two markers")
    };
    if std::env::var_os("UPDATE").is_some() {
        fs::write(
            Path::new(ROOT).join(path),
            [before, expected, after].join(MARKER),
        )
        .unwrap();
    } else {
        assert_eq!(
            current, expected,
            "run `UPDATE=1 cargo test --test sidecar reference`"
        );
    }
}

#[test]
fn the_configuration_reference_lists_every_setting() {
    let mut tables = String::new();
    for group in SETTINGS.chunk_by(|one, next| one.group == next.group) {
        writeln!(
            tables,
            "\n### {}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|",
            group[0].group
        )
        .unwrap();
        for setting in group {
            let default = setting
                .default
                .map(|default| format!("`{default}`"))
                .unwrap_or_default();
            writeln!(
                tables,
                "| `{}` | {} | {default} | {} |",
                setting.key,
                setting.value.replace('|', ", "),
                setting.help
            )
            .unwrap();
        }
    }
    assert_generated("docs/configuration.md", &(tables + "\n"));
}

#[test]
fn every_api_and_skip_reason_is_documented() {
    let (apis, measurement) = (read("docs/apis.md"), read("docs/metrics.md"));
    for api in Api::VARIANTS {
        assert!(
            apis.contains(&format!("`{}`", <&str>::from(api))),
            "{api:?}"
        );
    }
    for reason in Skip::VARIANTS {
        assert!(
            measurement.contains(reason.get_documentation().unwrap()),
            "{reason:?}"
        );
    }
}

#[test]
fn links_between_the_docs_lead_somewhere() {
    let pages = fs::read_dir(Path::new(ROOT).join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for page in pages
        .chain([Path::new(ROOT).join("README.md")])
        .filter(|page| page.is_file())
    {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.parent().unwrap().join(file)
            };
            assert!(target.exists(), "{} links to {link}", page.display());
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let found = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(
                anchor.is_empty() || found(),
                "{} links to {link}",
                page.display()
            );
        }
    }
}
