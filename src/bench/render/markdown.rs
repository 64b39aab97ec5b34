//! GitHub-flavoured Markdown, for a pull request or a job summary.

use super::layout::{Block, Table};
use super::text::printable;

pub fn render(blocks: &[Block]) -> String {
    let block = |block: &Block| match block {
        Block::Lines(lines) => lines
            .iter()
            .map(|line| format!("- {}\n", escape(line)))
            .collect(),
        Block::Table(table) => render_table(table),
    };
    blocks.iter().map(block).collect::<Vec<String>>().join("\n")
}

fn render_table(table: &Table) -> String {
    let labelled = table
        .rows
        .iter()
        .any(|(label, _)| !label.whole().is_empty());
    let line = |label: &str, cells: &[String]| {
        let label = if labelled {
            format!("| {label} ")
        } else {
            String::new()
        };
        format!("{label}| {} |\n", cells.join(" | "))
    };
    let headings: Vec<_> = table
        .headings
        .iter()
        .map(|halves| halves.join(" ").trim().to_owned())
        .collect();
    let mut text = format!("**{}**\n\n", table.title);
    text += &line("", &headings);
    text += &line(":--", &vec!["--:".to_owned(); headings.len()]);
    text.extend(
        table
            .rows
            .iter()
            .map(|(label, cells)| line(&escape(&label.whole()), cells)),
    );
    text
}

/// Keeps a name from becoming markup, HTML, an image or another cell.
fn escape(text: &str) -> String {
    let text = printable(text);
    let text = text.trim_start();
    // A list item can hold a heading or another list.
    let opens_block = |at: usize| text[..at].bytes().all(|byte| byte.is_ascii_digit());
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if "\\`*_[]<>|&~$".contains(character) || ("#+-.)".contains(character) && opens_block(at)) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
