//! Editors render text as Markdown. These keep what a file, a command or a server wrote from becoming a link, an image
//! or a heading of ours.

use agent_client_protocol_schema::v1::{ContentBlock, TextContent};

use crate::common::text::visible;

/// More backticks than any run in `text`, and at least `least`.
fn backticks(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

/// A code block that `text` cannot close.
pub fn fenced(language: &str, text: &str) -> String {
    let text = visible(text.trim_end_matches('\n'));
    let fence = backticks(&text, 3);
    format!("{fence}{language}\n{text}\n{fence}")
}

/// A code span on one line that `text` cannot close.
pub fn inline(text: &str) -> String {
    let text = visible(text).replace('\n', " ⏎ ");
    let mark = backticks(&text, 1);
    let padding = if mark.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{mark}{padding}{text}{padding}{mark}")
}

/// Code spans, one a line. Editors wrap these, whereas a code block hides the end of a long line behind a scroll bar.
pub fn wrapping(text: &str) -> String {
    Vec::from_iter(visible(text).lines().map(inline)).join("  \n")
}

/// A content block with this Markdown.
pub fn block(markdown: &str) -> ContentBlock {
    ContentBlock::Text(TextContent::new(markdown))
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Parser, Tag};

    use super::*;

    #[test]
    fn no_text_becomes_markup() {
        for text in ["", "`", "a` ![i](http://a.test/) `b", "```\n# a\n````\n<img src=x>", "a\r```\r[a](b)", "a\n\n*b*"]
        {
            for markdown in [fenced("", text), format!("a {}", inline(text)), wrapping(text)] {
                let is_plain = |event: Event<'_>| match event {
                    Event::Start(tag) => matches!(tag, Tag::Paragraph | Tag::CodeBlock(_)),
                    event => matches!(event, Event::End(_) | Event::Text(_) | Event::Code(_) | Event::HardBreak),
                };
                assert!(Parser::new(&markdown).all(is_plain), "{markdown}");
            }
        }
    }
}
