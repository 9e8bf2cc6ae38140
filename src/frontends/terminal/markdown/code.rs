//! Renders a fenced block of code, highlighted if its language is known.

use anstyle::{AnsiColor, Style};
use synoptic::{Highlighter, TokOpt};

use crate::frontends::terminal::line::{ACCENT, BAD, DIM, GOOD, Line, PLAIN, TAB, WARN, spaces};

/// Longer lines are data, and slow to highlight.
const LONGEST_HIGHLIGHTED: usize = 500;

pub struct Fence {
    /// The run of backticks or tildes that opened the block.
    marks: String,
    highlighter: Option<Highlighter>,
    highlighted: usize,
}

impl Fence {
    pub fn opened_by(line: &str, styled: bool) -> Option<Self> {
        let line = line.trim();
        let mark = line.chars().next().filter(|c| matches!(c, '`' | '~'))?;
        let info = line.trim_start_matches(mark);
        let marks = line[..line.len() - info.len()].to_owned();
        if marks.len() < 3 || info.contains('`') {
            return None;
        }
        let language = info.trim().split([' ', ',']).next().unwrap_or_default().to_lowercase();
        let highlighter = styled.then(|| synoptic::from_extension(extension(&language), TAB.len())).flatten();
        Some(Self { marks, highlighter, highlighted: 0 })
    }

    pub fn is_closed_by(&self, line: &str) -> bool {
        line.trim().strip_prefix(&self.marks).is_some_and(|more| more.chars().all(|c| self.marks.starts_with(c)))
    }

    pub fn rows(&mut self, text: &str, width: usize) -> Vec<Line> {
        let Some(highlighter) = self.highlighter.as_mut().filter(|_| text.len() <= LONGEST_HIGHLIGHTED) else {
            return indented(&Line::new(PLAIN, text), width);
        };
        highlighter.append(text);
        let tokens = highlighter.line(self.highlighted, text);
        self.highlighted += 1;
        let line = tokens.iter().fold(Line::default(), |line, token| match token {
            TokOpt::Some(text, kind) => line.with(style(kind), text),
            TokOpt::None(text) => line.with(PLAIN, text),
        });
        indented(&line, width)
    }

    /// A line that has not ended yet. One that may become the closing fence is not shown.
    pub fn preview(&self, text: &str, width: usize) -> Vec<Line> {
        if self.marks.starts_with(text.trim()) { Vec::new() } else { indented(&Line::new(PLAIN, text), width) }
    }
}

fn indented(line: &Line, width: usize) -> Vec<Line> {
    line.fold(&spaces(2), &spaces(2), width)
}

fn extension(language: &str) -> &str {
    match language {
        "rust" => "rs",
        "python" | "python3" => "py",
        "javascript" | "jsx" => "js",
        "typescript" => "ts",
        "shell" | "zsh" | "console" => "sh",
        "golang" => "go",
        "csharp" | "c#" => "cs",
        "kotlin" => "kt",
        "haskell" => "hs",
        "patch" => "diff",
        "jsonc" | "jsonl" => "json",
        other => other,
    }
}

fn style(kind: &str) -> Style {
    match kind {
        "comment" => DIM,
        "string" | "character" | "insertion" => GOOD,
        "deletion" => BAD,
        "keyword" | "tag" | "header" | "heading" => AnsiColor::Magenta.on_default(),
        "digit" | "digits" | "number" | "boolean" => WARN,
        "function" | "macro" | "key" => AnsiColor::Blue.on_default(),
        "struct" | "type" | "namespace" | "attribute" | "table" => ACCENT,
        _ => PLAIN,
    }
}
