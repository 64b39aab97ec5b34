//! The docs say what the code does.

use std::fs;
use std::path::Path;

use strum::{EnumMessage, VariantArray};
use toktach::app::config::{SETTINGS, Setting};
use toktach::observe::{Api, Skip};

use crate::generated::assert_file_is;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

#[test]
fn the_configuration_reference_lists_every_setting() {
    const MARKER: &str = "<!-- generated -->\n";
    let mut tables = String::new();
    for group in SETTINGS.chunk_by(|one, next| one.group == next.group) {
        tables += &format!("\n### {}\n\n", group[0].group);
        tables += "| Key | Value | Default | Meaning |\n|---|---|---|---|\n";
        for setting @ Setting { key, help, .. } in group {
            let value = setting.value.replace('|', ", ");
            let default = setting.default.map_or("".into(), |it| format!("`{it}`"));
            tables += &format!("| `{key}` | {value} | {default} | {help} |\n");
        }
    }
    assert_file_is("docs/configuration.md", |page| {
        let [before, _, after] = page.split(MARKER).collect::<Vec<_>>()[..] else {
            panic!("the page needs two markers")
        };
        [before, &(tables + "\n"), after].join(MARKER)
    });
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
    let slug = |heading: &str| {
        let slug = heading.trim_start_matches('#').trim().replace(' ', "-");
        slug.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let docs = docs.map(|entry| entry.unwrap().path());
    let pages = docs.chain([Path::new(ROOT).join("README.md")]);
    for page in pages.filter(|page| page.is_file()) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1);
        let links = links.filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (target, anchor) = match link.split_once('#').unwrap_or((link, "")) {
                ("", anchor) => (page.clone(), anchor),
                (file, anchor) => (page.parent().unwrap().join(file), anchor),
            };
            let is_anchor = |line: &str| line.starts_with('#') && slug(line) == anchor;
            let found = || fs::read_to_string(&target).unwrap().lines().any(is_anchor);
            let leads_somewhere = target.exists() && (anchor.is_empty() || found());
            assert!(leads_somewhere, "{} links to {link}", page.display());
        }
    }
}
