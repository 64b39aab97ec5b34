//! One record per row, for a spreadsheet. Columns may be added at the end; none is renamed.

use anyhow::Result;
use itertools::Itertools;

use super::prose::tally;
use super::text::printable;
use crate::tools::result::{Document, Metric, Row, Spread};

/// Each column's name and value.
#[derive(Default)]
struct Record(Vec<(String, String)>);

pub fn render(document: &Document) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for index in 0..document.rows.len() {
        let (names, values): (Vec<_>, Vec<_>) = record(document, index).0.into_iter().unzip();
        if index == 0 {
            writer.write_record(names)?;
        }
        writer.write_record(values)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[rustfmt::skip]
fn record(document: &Document, index: usize) -> Record {
    let (row @ Row { subject, .. }, mut record) = (&document.rows[index], Record::default());
    record.text("name", Some(&subject.name));
    for dimension in &document.grouped_by {
        record.text(&format!("by:{dimension}"), subject.group.get(dimension));
    }
    record.text("time", Some(&document.to));
    record.text("model", Some(&subject.model));
    record.text("url", subject.url.as_ref());
    record.text("api", subject.api.map(<&str>::from));
    record.text("engine", subject.deployment.engine.as_ref());
    record.text("hardware", subject.deployment.hardware.as_ref());
    record.text("precision", subject.deployment.precision.as_ref());
    record.number("gpus", subject.deployment.gpus);
    record.text("tokens_counted_by", row.tokens_counted_by.as_ref());
    record.number("requests", Some(row.requests));
    record.number("ok", Some(row.ok));
    record.number("failed", Some(row.requests - row.ok));
    record.number("input_tokens_total", Some(row.input_tokens_total));
    record.number("output_tokens_total", Some(row.output_tokens_total));
    record.median("concurrency", row.concurrency);
    record.median("input_tokens", row.input_tokens);
    record.median("output_tokens", row.output_tokens);
    record.percentiles("output_tokens_per_second", row.output_tokens_per_second);
    record.percentiles("end_to_end_tokens_per_second", row.end_to_end_tokens_per_second);
    record.percentiles("time_to_first_token_seconds", row.time_to_first_token_seconds);
    record.percentiles("inter_token_latency_seconds", row.inter_token_latency_seconds);
    record.number("aggregate_tokens_per_second", row.aggregate_tokens_per_second);
    record.number("longest_gap_seconds", row.longest_gap_seconds.map(|s| s.max));
    record.median("engine_output_tokens_per_second", row.engine_output_tokens_per_second);
    record.median("engine_prompt_tokens_per_second", row.engine_prompt_tokens_per_second);
    record.median("engine_load_seconds", row.engine_load_seconds);
    record.number("engine_warmup_load_seconds", row.engine_warmup_load_seconds);
    record.change("output_speed", Metric::OutputSpeed, document, index);
    record.change("ttft", Metric::TimeToFirstToken, document, index);
    record.text("failures", tally([&row.failed]));
    record.text("skipped", tally([&row.skipped]));
    record.text("output_tokens_per_second_definition", Some(document.definitions.output_tokens_per_second));
    record.number("arrivals_per_second", subject.rate());
    record.number("requests_per_second", row.requests_per_second);
    record.number("good_requests_per_second", row.good_requests_per_second);
    record.number("goodput_ratio", row.goodput_ratio);
    record.number("share_of_requests", row.share.and_then(|share| share.requests));
    record.number("share_of_input_tokens", row.share.and_then(|share| share.input_tokens));
    record.number("share_of_output_tokens", row.share.and_then(|share| share.output_tokens));
    record.number("send_delay_seconds_p99", row.send_delay_seconds.map(|s| s.p99));
    record.change("goodput", Metric::Goodput, document, index);
    record
}

impl Record {
    fn number(&mut self, name: &str, value: Option<impl ToString>) {
        let value = value.map(|value| value.to_string());
        self.0.push((name.into(), value.unwrap_or_default()));
    }

    fn text(&mut self, name: &str, value: Option<impl AsRef<str>>) {
        self.number(name, value.map(|value| guarded(value.as_ref())));
    }

    fn median(&mut self, name: &str, spread: Option<Spread>) {
        self.number(&format!("{name}_median"), spread.map(|s| s.median));
    }

    fn percentiles(&mut self, name: &str, spread: Option<Spread>) {
        self.number(&format!("{name}_samples"), spread.map(|s| s.samples));
        self.median(name, spread);
        self.number(&format!("{name}_p10"), spread.map(|s| s.p10));
        self.number(&format!("{name}_p90"), spread.map(|s| s.p90));
        self.number(&format!("{name}_p99"), spread.map(|s| s.p99));
    }

    fn change(&mut self, name: &str, metric: Metric, document: &Document, row: usize) {
        let mut changes = document.comparison.iter().flat_map(|all| &all.changes);
        let found = changes.find(|change| change.row == row && change.metric == metric);
        let end = |at: usize| found.map(|change| change.confidence_interval_95[at]);
        self.number(&format!("{name}_baseline"), found.map(|it| it.baseline));
        self.number(&format!("{name}_change"), found.map(|it| it.change));
        self.number(&format!("{name}_change_low"), end(0));
        self.number(&format!("{name}_change_high"), end(1));
        let verdict = found.and_then(|change| change.verdict);
        self.text(&format!("{name}_verdict"), verdict.map(<&str>::from));
    }
}

/// Puts an apostrophe before what a spreadsheet would run as a formula. Where the list separator
/// is a semicolon, a spreadsheet also starts a new cell after each of those.
fn guarded(value: &str) -> String {
    let guard = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if formula { "'" } else { "" })
    };
    printable(value).split(';').map(guard).join(";")
}
