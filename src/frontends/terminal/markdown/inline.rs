//! Renders what is inside one line of Markdown: emphasis, code and links.

use anstyle::Style;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::frontends::terminal::line::{ACCENT, DIM, Line};

/// Put before the text, so that the parser takes it for a paragraph whatever it starts with.
const LEAD: &str = "x ";

pub fn render(text: &str, base: Style, styled: bool) -> Line {
    let source = format!("{LEAD}{text}");
    let mut line = Line::default();
    let mut style = base;
    let mut outer = Vec::new();
    let mut targets = Vec::new();
    for (event, range) in Parser::new_ext(&source, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        match event {
            Event::Text(text) if range.start == 0 => line.push(style, text.get(LEAD.len()..).unwrap_or_default()),
            Event::Text(text) | Event::InlineHtml(text) => line.push(style, &text),
            Event::Code(code) if styled => line.push(ACCENT.effects(style.get_effects()), &code),
            Event::Code(code) => line.push(style, &format!("`{code}`")),
            Event::SoftBreak | Event::HardBreak => line.push(style, " "),
            Event::Start(tag) => {
                outer.push(style);
                style = match tag {
                    Tag::Emphasis => style.italic(),
                    Tag::Strong => style.bold(),
                    Tag::Strikethrough => style.strikethrough(),
                    Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                        targets.push(dest_url);
                        style.underline()
                    }
                    _ => style,
                };
            }
            Event::End(tag) => {
                style = outer.pop().unwrap_or(base);
                // The address is always in sight, so that a link cannot lie about where it leads.
                if matches!(tag, TagEnd::Link | TagEnd::Image)
                    && let Some(target) = targets.pop()
                    && !source[range].starts_with('<')
                {
                    line.push(DIM, &format!(" ({target})"));
                }
            }
            _ => {}
        }
    }
    line
}
