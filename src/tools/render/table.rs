//! Plain text for a terminal of 100 columns.

use std::{iter, mem};

use unicode_width::UnicodeWidthStr;

use super::layout::{self, Block, Table};
use super::text::{printable, wrap};

const COLUMNS: usize = 100;
const GUTTER: usize = 2;

pub fn render(blocks: &[Block]) -> String {
    layout::join(blocks, |line| wrap(line, COLUMNS), render_table)
}

fn render_table(table: &Table) -> String {
    let width = |(at, heading): (usize, &[&str; 2])| {
        let cells = table.rows.iter().map(|(_, cells)| cells[at].as_str());
        GUTTER + cells.chain(*heading).map(str::width).max().unwrap_or(0)
    };
    let widths: Vec<_> = table.headings.iter().enumerate().map(width).collect();
    let room = COLUMNS.saturating_sub(widths.iter().sum());
    let labels = place_labels(table, room);
    let label_width = labels
        .iter()
        .map(|(_, beside)| beside.width())
        .max()
        .unwrap_or(0);

    let line = |label: &str, cells: Vec<&str>| {
        let mut line = format!("{label}{}", " ".repeat(label_width - label.width()));
        line.extend(iter::zip(cells, &widths).map(|(cell, &width)| format!("{cell:>width$}")));
        format!("{}\n", line.trim_end())
    };
    let mut text = format!("{}\n", table.title);
    text.extend([0, 1].map(|half| {
        line(
            "",
            table.headings.iter().map(|heading| heading[half]).collect(),
        )
    }));
    for ((above, beside), (_, cells)) in iter::zip(&labels, &table.rows) {
        text += above;
        text += &line(beside, cells.iter().map(String::as_str).collect());
    }
    text
}

/// For each row, the lines above it and the text beside it. A label is never cut, since its end is
/// often what tells two models apart: if there is no room, names become headings.
fn place_labels(table: &Table, room: usize) -> Vec<(String, String)> {
    let labels = || table.rows.iter().map(|(label, _)| label);
    if labels().all(|label| printable(&label.whole()).width() <= room) {
        return labels()
            .map(|label| (String::new(), printable(&label.whole())))
            .collect();
    }
    let mut heading = "";
    let mut placed = Vec::new();
    for label in labels() {
        let mut above = String::new();
        if mem::replace(&mut heading, &label.name) != label.name {
            above = wrap(&label.name, COLUMNS) + "\n";
        }
        let indent = if label.name.is_empty() { "" } else { "  " };
        let mut beside = printable(&format!("{indent}{}", label.group));
        if beside.width() > room {
            above += &(wrap(&mem::take(&mut beside), COLUMNS) + "\n");
        }
        placed.push((above, beside));
    }
    placed
}
