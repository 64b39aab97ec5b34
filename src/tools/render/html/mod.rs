//! One page to look at and to pass on. It has no script, and loads nothing.

mod chart;
mod curves;
mod markup;

use super::layout::{self, Block, Table};
use super::prose;
use crate::tools::result::Document;
use markup::{each_between, escape};

const STYLE: &str = include_str!("style.css");

pub fn render(document: &Document) -> String {
    let title = format!(
        "toktach {}, {}",
        <&str>::from(document.source),
        escape(&document.from)
    );
    let mut findings = prose::highest_rates(document);
    if let Some(comparison) = &document.comparison {
        findings.extend(prose::verdict(comparison).pop());
    }
    let findings = each_between("<p class=finding>", &findings, "</p>\n");
    let mut blocks = layout::blocks(document).into_iter().map(render_block);
    let introduction = blocks.next().unwrap_or_default();
    let rest: String = blocks
        .map(|block| format!("<section>\n{block}</section>\n"))
        .collect();
    format!(
        r#"<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta name=viewport content="width=device-width, initial-scale=1">
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel=icon href="data:,">
<title>{title}</title>
<style>
{STYLE}</style>
<h1>Speed and latency</h1>
{introduction}{findings}{}{rest}</html>
"#,
        curves::render(document)
    )
}

fn render_block(block: Block) -> String {
    match block {
        Block::Lines(lines) => each_between("<p>", &lines, "</p>\n"),
        Block::Table(table) => render_table(&table),
    }
}

fn render_table(table: &Table) -> String {
    let labelled = table.has_labels();
    let row = |label: &str, tag: &str, cells: &[String]| {
        let label = labelled.then(|| format!("<th scope=row>{}", escape(label)));
        let cells = each_between(tag, cells, "");
        format!("<tr>{}{cells}\n", label.unwrap_or_default())
    };
    let headings = Vec::from_iter(table.headings.iter().map(|halves| halves.join(" ")));
    let mut rows = row("", "<th scope=col>", &headings);
    for (label, cells) in &table.rows {
        rows += &row(&label.whole(), "<td>", cells);
    }
    let title = table.title;
    format!("<h2>{title}</h2>\n<div class=table tabindex=0><table>\n{rows}</table></div>\n")
}
