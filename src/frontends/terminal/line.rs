//! One line of styled text, and fitting it to a width. Text is escaped on its way in, so any `Line` is safe to show.

use anstyle::{AnsiColor, Style};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::escape::visible;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = PLAIN.dimmed();
pub const BOLD: Style = PLAIN.bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
/// The width of output that is not a terminal.
pub const UNLIMITED: usize = usize::MAX;
pub const TAB: &str = "    ";

/// Runs of escaped text, each with its style.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line(Vec<(Style, String)>);

/// What takes one place on the screen, or two.
type Glyph<'a> = (Style, &'a str);

impl Line {
    pub fn new(style: Style, text: &str) -> Self {
        Self::default().with(style, text)
    }

    pub fn with(mut self, style: Style, text: &str) -> Self {
        self.push(style, text);
        self
    }

    pub fn push(&mut self, style: Style, text: &str) {
        self.push_escaped(style, &visible(text).replace('\n', "\\n"));
    }

    fn push_escaped(&mut self, style: Style, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some((last, run)) if *last == style => run.push_str(text),
            _ => self.0.push((style, text.to_owned())),
        }
    }

    pub fn then(mut self, rest: &Self) -> Self {
        for (style, text) in &rest.0 {
            self.push_escaped(*style, text);
        }
        self
    }

    fn then_glyphs(mut self, glyphs: &[Glyph<'_>]) -> Self {
        for (style, text) in glyphs {
            self.push_escaped(*style, text);
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn width(&self) -> usize {
        self.glyphs().map(|(_, text)| text.width()).sum()
    }

    /// The text, with escape codes for its styles if `colour`.
    pub fn render(&self, colour: bool) -> String {
        let mut rendered = String::new();
        for (style, text) in &self.0 {
            if colour {
                rendered += &format!("{style}{text}{style:#}");
            } else {
                rendered += text;
            }
        }
        rendered
    }

    fn glyphs(&self) -> impl Iterator<Item = Glyph<'_>> {
        let spans = self.0.iter();
        spans.flat_map(|(style, text)| {
            text.graphemes(true).map(|glyph| (*style, if glyph == "\t" { TAB } else { glyph }))
        })
    }

    /// At most `width` columns of the line, with an ellipsis where something is missing.
    pub fn clip(&self, width: usize) -> Self {
        let glyphs: Vec<_> = self.glyphs().take(width.saturating_add(1)).collect();
        if fitting(&glyphs, width) == glyphs.len() {
            return Self::default().then_glyphs(&glyphs);
        }
        Self::default().then_glyphs(&glyphs[..fitting(&glyphs, width.saturating_sub(1))]).with(DIM, "…")
    }

    /// Rows of at most `width` columns, broken at spaces where possible: one behind `first`, the others behind `rest`.
    pub fn wrap(&self, first: &Self, rest: &Self, width: usize) -> Vec<Self> {
        self.rows(first, rest, width, true)
    }

    /// Like [`Self::wrap`], for code: rows are filled, and every space is kept.
    pub fn fold(&self, first: &Self, rest: &Self, width: usize) -> Vec<Self> {
        self.rows(first, rest, width, false)
    }

    fn rows(&self, first: &Self, rest: &Self, width: usize, at_spaces: bool) -> Vec<Self> {
        if width == UNLIMITED {
            return vec![first.clone().then(self)];
        }
        let glyphs: Vec<_> = self.glyphs().collect();
        let mut left = &glyphs[..];
        let mut rows = Vec::new();
        loop {
            let margin = if rows.is_empty() { first } else { rest }.clip(width * 3 / 4);
            let fit = fitting(left, width.saturating_sub(margin.width())).max(1);
            if fit >= left.len() {
                rows.push(margin.then_glyphs(left));
                return rows;
            }
            let space = (1..=fit).rev().find(|&at| at_spaces && left[at].1 == " " && left[at - 1].1 != " ");
            rows.push(margin.then_glyphs(&left[..space.unwrap_or(fit)]));
            left = &left[space.map_or(fit, |at| at + 1)..];
        }
    }
}

/// How many of `glyphs` fit in `width` columns.
fn fitting(glyphs: &[Glyph<'_>], width: usize) -> usize {
    let mut used = 0;
    for (count, (_, text)) in glyphs.iter().enumerate() {
        used += text.width();
        if used > width {
            return count;
        }
    }
    glyphs.len()
}

pub fn spaces(width: usize) -> Line {
    Line::new(PLAIN, &" ".repeat(width))
}

/// Every line of `text`, wrapped, with `margin` before each row.
pub fn block(margin: &Line, style: Style, text: &str, width: usize) -> Vec<Line> {
    text.lines().flat_map(|line| Line::new(style, line).wrap(margin, margin, width)).collect()
}

#[cfg(test)]
pub fn plain(rows: &[Line]) -> Vec<String> {
    rows.iter().map(|row| row.render(false).trim_end().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_fitted_by_columns() {
        let wrap = |text| plain(&Line::new(PLAIN, text).wrap(&Line::new(DIM, "- "), &spaces(2), 9));
        assert_eq!(wrap("one two three"), ["- one two", "  three"]);
        assert_eq!(wrap("日本語の文章"), ["- 日本語", "  の文章"]);
        assert_eq!(wrap("a\nb"), [r"- a\nb"]);
        assert_eq!(Line::new(PLAIN, "日本語").clip(6).render(false), "日本語");
        assert_eq!(Line::new(PLAIN, "日本語").clip(4).render(false), "日…");
    }

    proptest::proptest! {
        #[test]
        fn folding_loses_nothing(text in "[a 日é\x1b]{0,60}", width in 2..30usize) {
            let rows = Line::new(PLAIN, &text).fold(&spaces(0), &spaces(0), width);
            assert!(rows.iter().all(|row| row.width() <= width));
            assert_eq!(rows.iter().map(|row| row.render(false)).collect::<String>(), visible(&text));
        }
    }
}
