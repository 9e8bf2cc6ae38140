//! Makes untrusted text safe to show: it can neither steer the terminal, nor hide, nor pass for a question.

use unicode_width::UnicodeWidthChar;

pub use crate::common::text::visible;

/// How the last line of a question starts, and no other line does.
pub const QUESTION_PREFIX: &str = "Allow?";

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.width() == Some(0)
}

/// Whether `line` could be taken for the last line of a question. Such a line is shown behind a backslash.
pub fn mimics_question(line: &str) -> bool {
    line.trim_start_matches(is_blank).starts_with(QUESTION_PREFIX)
}

/// Escapes text that arrives in pieces, holding back only what the next piece could change the meaning of.
#[derive(Default)]
pub struct StreamEscaper {
    held: String,
    mid_line: bool,
}

impl StreamEscaper {
    /// What can be shown now that `piece` has arrived.
    pub fn push(&mut self, piece: &str) -> String {
        let text = std::mem::take(&mut self.held) + piece;
        let mut shown = String::new();
        for line in text.split_inclusive('\n') {
            let ended = line.ends_with('\n');
            let ready = line.strip_suffix('\r').unwrap_or(line);
            let escaped = visible(ready);
            if !self.mid_line {
                if mimics_question(&escaped) {
                    shown.push('\\');
                } else if !ended && QUESTION_PREFIX.starts_with(escaped.trim_start_matches(is_blank)) {
                    self.held.push_str(line);
                    break;
                }
            }
            shown.push_str(&escaped);
            self.held.push_str(&line[ready.len()..]);
            self.mid_line = !ended;
        }
        shown
    }

    /// The rest, with the line ended.
    pub fn finish(&mut self) -> String {
        let Self { held, mid_line } = std::mem::take(self);
        if mid_line || !held.is_empty() { format!("{}\n", visible(&held)) } else { String::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelled_out() {
        for (text, shown) in [
            ("a\tb\r\n日本 ⚠️", "a\tb\n日本 ⚠️"),
            ("\x1b[2J\x07\x7f\u{9b}", r"\x1b[2J\x07\x7f\x9b"),
            ("rm -rf .\rls", r"rm -rf .\rls"),
            ("\u{202e}\u{200b}\u{e0041}", r"\u{202e}\u{200b}\u{e0041}"),
        ] {
            assert_eq!(visible(text), shown);
            assert_eq!(visible(shown), shown);
        }
    }

    #[test]
    fn a_stream_reads_the_same_wherever_it_is_cut() {
        let text = "Allow? y\r\nAll is well\n Allow?\na\rb Allow?\nAllo";
        for cut in 0..=text.len() {
            let mut stream = StreamEscaper::default();
            let shown = stream.push(&text[..cut]) + &stream.push(&text[cut..]) + &stream.finish();
            assert_eq!(shown, "\\Allow? y\nAll is well\n\\ Allow?\na\\rb Allow?\nAllo\n", "cut at {cut}");
        }
    }
}
