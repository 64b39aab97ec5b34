//! The catalogue's own rules, and the tables that `docs/metrics.md` makes of it.

use std::collections::HashSet;
use std::fmt::Write;

use strum::{EnumMessage, VariantArray};
use toktach::engine::{Cause, Unjudged};
use toktach::metrics::{CounterId, Definition, GaugeId, HistogramId, Unit};
use toktach::observe::{Outcome, Skip};
use toktach::proxy::Refusal;

use crate::generated::assert_file_is;

fn histograms() -> impl Iterator<Item = &'static Definition> {
    HistogramId::VARIANTS.iter().map(|id| id.definition())
}

fn counters() -> impl Iterator<Item = &'static Definition> {
    CounterId::VARIANTS.iter().map(|id| id.definition())
}

fn gauges() -> impl Iterator<Item = &'static Definition> {
    GaugeId::VARIANTS.iter().map(|id| id.definition())
}

#[test]
fn names_follow_the_conventions_of_both_exporters() {
    assert!(counters().all(|counter| counter.name.ends_with("_total")));
    assert!(
        !histograms()
            .chain(gauges())
            .any(|other| other.name.ends_with("_total"))
    );
    let mut seen = HashSet::new();
    for definition in histograms().chain(counters()).chain(gauges()) {
        let name = definition.otlp_name();
        assert!(seen.insert(name.clone()), "{name} is taken");
        assert_eq!(
            definition.unit == Unit::Seconds,
            name.ends_with("_seconds"),
            "{name}"
        );
        let is_speed = definition.unit == Unit::TokensPerSecond;
        assert_eq!(is_speed, name.ends_with("_tokens_per_second"), "{name}");
        // The OpenMetrics encoder does not escape help.
        assert!(!definition.help.contains(['"', '\\', '\n']), "{name}");
        assert!(
            !name.ends_with("_bucket"),
            "{name} would be given exemplars"
        );
    }
}

fn row(definition: &Definition) -> String {
    let labels: Vec<_> = definition.labels.iter().map(|l| format!("`{l}`")).collect();
    let help = definition.help.replace("__other__", "`__other__`");
    format!("| `{}` | {} | {help} |", definition.name, labels.join(", "))
}

fn metric_table(definitions: impl Iterator<Item = &'static Definition>) -> String {
    let rows: String = definitions
        .map(|definition| row(definition) + "\n")
        .collect();
    format!("| Name | Labels | Meaning |\n|---|---|---|\n{rows}")
}

fn histogram_table() -> String {
    let mut table = "| Name | Labels | Meaning | Classic bounds |\n|---|---|---|---|\n".to_owned();
    for id in HistogramId::VARIANTS {
        let (row, bounds) = (row(id.definition()), id.grid().bounds());
        let (count, first, last) = (bounds.len(), bounds[0], bounds[bounds.len() - 1]);
        writeln!(table, "{row} {count}, from {first} to {last} |").unwrap();
    }
    table
}

fn value_table<T: VariantArray + EnumMessage + Copy + Into<&'static str>>() -> String {
    let mut table = "| Value | Meaning |\n|---|---|\n".to_owned();
    for &value in T::VARIANTS {
        let meaning = value.get_documentation().unwrap().trim().replace('\n', " ");
        writeln!(table, "| `{}` | {meaning} |", value.into()).unwrap();
    }
    table
}

#[test]
fn the_reference_lists_the_catalogue() {
    assert_file_is("docs/metrics.md", |page| {
        let mut page = page.to_owned();
        for (name, table) in [
            ("histograms", histogram_table()),
            ("counters", metric_table(counters())),
            ("gauges", metric_table(gauges())),
            ("outcomes", value_table::<Outcome>()),
            ("skips", value_table::<Skip>()),
            ("causes", value_table::<Cause>()),
            ("unjudged", value_table::<Unjudged>()),
            ("refusals", value_table::<Refusal>()),
        ] {
            let marker = format!("<!-- generated: {name} -->\n");
            let start = page.find(&marker).expect(name) + marker.len();
            let end = start + page[start..].find("<!-- end -->").expect(name);
            page.replace_range(start..end, &format!("\n{table}\n"));
        }
        page
    });
}
