//! Keeps other people's text from becoming markup.

use crate::tools::render::text::printable;

/// Each text, escaped, between these two pieces of markup.
pub fn each_between(open: &str, texts: &[String], close: &str) -> String {
    let element = |text: &String| format!("{open}{}{close}", escape(text));
    texts.iter().map(element).collect()
}

pub fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
