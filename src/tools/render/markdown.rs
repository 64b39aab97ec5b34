//! GitHub-flavoured Markdown, for a pull request or a job summary.

use super::layout::{self, Block, Table};
use super::text::printable;

use itertools::Itertools;

pub fn render(blocks: &[Block]) -> String {
    layout::join(blocks, |line| format!("- {}", escape(line)), render_table)
}

fn render_table(table: &Table) -> String {
    let labelled = table.has_labels();
    let line = |label: &str, cells: &[String]| {
        let label = labelled.then_some(label).into_iter();
        format!(
            "| {} |\n",
            label.chain(cells.iter().map(String::as_str)).join(" | ")
        )
    };
    let heading = |halves: &[&str; 2]| halves.join(" ").trim().to_owned();
    let headings = table.headings.iter().map(heading).collect_vec();
    let mut text = format!("**{}**\n\n", table.title);
    text += &line("", &headings);
    text += &line(":--", &vec!["--:".to_owned(); headings.len()]);
    for (label, cells) in &table.rows {
        text += &line(&escape(&label.whole()), cells);
    }
    text
}

/// Keeps a name from becoming markup, HTML, an image, a link, a mention or another cell.
fn escape(text: &str) -> String {
    let text = printable(text);
    let mut escaped = String::with_capacity(text.len());
    // A code span can hold neither of the last two.
    let separators = [' ', '`', '|'];
    for piece in text.trim_start().split_inclusive(separators) {
        let word = piece
            .trim_end_matches(separators)
            .trim_end_matches([',', ':']);
        if is_linked(word) {
            escaped += &format!("`{word}`");
        } else {
            escaped += &escape_markup(word, escaped.is_empty());
        }
        escaped += &escape_markup(&piece[word.len()..], false);
    }
    escaped
}

/// Whether GitHub would make a link of it, which only a code span prevents.
fn is_linked(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let mut after_hashes = word.split('#').skip(1);
    ["@", "://", "www."].iter().any(|mark| word.contains(mark))
        || after_hashes.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn escape_markup(text: &str, begins_line: bool) -> String {
    // A list item can hold a heading or another list.
    let opens_block =
        |at: usize| begins_line && text[..at].bytes().all(|byte| byte.is_ascii_digit());
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if "\\`*_[]<>|&~$".contains(character) || ("#+-.)".contains(character) && opens_block(at)) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
