//! What the person types during a turn: the line being written, and the messages that wait for the next step.

use std::collections::VecDeque;
use std::time::Instant;

use unicode_segmentation::UnicodeSegmentation;

use super::line::{ACCENT, DIM, Line, PLAIN, spaces};

const ESCAPE: char = '\x1b';
const MAX_DRAFT_ROWS: usize = 5;

/// A key that acts on the turn instead of the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Interrupt,
    Suspend,
}

#[derive(Default)]
pub struct Typing {
    /// The text on each side of the cursor.
    left: String,
    right: String,
    pub queued: VecDeque<String>,
    pub last_key: Option<Instant>,
    /// The start of a character or an escape sequence whose end has not come yet.
    partial: Vec<u8>,
    is_pasting: bool,
}

impl Typing {
    /// Takes the bytes that have come since the last look. An Esc that nothing has followed by then is the key itself.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<Control> {
        if bytes.is_empty() {
            let is_escape_key = self.partial == [ESCAPE as u8] && !self.is_pasting;
            if !is_escape_key {
                return None;
            }
            self.partial.clear();
            return Some(Control::Interrupt);
        }
        self.last_key = Some(Instant::now());
        let mut key = std::mem::take(&mut self.partial);
        let mut control = None;
        for byte in bytes {
            key.push(*byte);
            match std::str::from_utf8(&key) {
                Ok(text) if !is_whole_key(text) => continue,
                Ok(text) => control = self.press(text).or(control),
                Err(error) if error.error_len().is_none() => continue,
                Err(_) => self.left.push(char::REPLACEMENT_CHARACTER),
            }
            key.clear();
        }
        self.partial = key;
        control
    }

    /// Acts on one whole key. The control keys are those of Emacs, as in a shell.
    fn press(&mut self, key: &str) -> Option<Control> {
        let last = self.left.grapheme_indices(true).next_back().map_or(0, |(at, _)| at);
        let next = || self.right.graphemes(true).next().map_or(0, str::len);
        match key {
            "\x1b[200~" | "\x1b[201~" => self.is_pasting = key == "\x1b[200~",
            _ if self.is_pasting => self.left += &key.replace('\r', "\n"),
            "\r" | "\n" if self.left.ends_with('\\') && self.right.is_empty() => self.left.replace_range(last.., "\n"),
            "\r" | "\n" => self.enter(""),
            "\x1b\r" | "\x1b\n" => self.left.push('\n'),
            "\x1b\x1b" => return Some(Control::Interrupt),
            "\x1a" => return Some(Control::Suspend),
            "\x7f" | "\x08" => self.left.truncate(last),
            "\x1b[3~" => self.right.replace_range(..next(), ""),
            "\x1b[D" | "\x1bOD" | "\x02" => self.right.insert_str(0, &self.left.split_off(last)),
            "\x1b[C" | "\x1bOC" | "\x06" => self.left.extend(self.right.drain(..next())),
            "\x1b[H" | "\x1bOH" | "\x1b[1~" | "\x01" => self.right.insert_str(0, &std::mem::take(&mut self.left)),
            "\x1b[F" | "\x1bOF" | "\x1b[4~" | "\x05" => self.left += &std::mem::take(&mut self.right),
            "\x1b[A" | "\x1bOA" if self.is_blank() => self.left = self.queued.pop_back().unwrap_or_default(),
            "\x15" => self.left.clear(),
            "\x0b" => self.right.clear(),
            "\x17" | "\x1b\x7f" => {
                self.left.truncate(self.left.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len())
            }
            // A letter that follows Esc at once may be the start of the next message.
            _ if key.starts_with(ESCAPE) && !key[1..].starts_with(['[', 'O']) => {
                return self.press(&key[1..]).or(Some(Control::Interrupt));
            }
            _ if key.starts_with(|c: char| c.is_control() && c != '\t') => {}
            _ => self.left += key,
        }
        None
    }

    pub fn is_blank(&self) -> bool {
        self.left.is_empty() && self.right.is_empty()
    }

    /// Types `text` and presses Enter.
    pub fn enter(&mut self, text: &str) {
        let message = [&std::mem::take(&mut self.left), text, &std::mem::take(&mut self.right)].concat();
        if !message.trim().is_empty() {
            self.queued.push_back(message.trim().to_owned());
        }
    }

    /// Makes the queued messages part of the line again, so that none is sent until the person says so.
    pub fn unqueue(&mut self) {
        let line = Some(std::mem::take(&mut self.left)).filter(|left| !left.is_empty() || !self.right.is_empty());
        self.left = Vec::from_iter(self.queued.drain(..).chain(line)).join("\n");
    }

    /// Hands the line over to the prompt's editor, which prints what it is given as it is.
    pub fn take_line(&mut self) -> (String, String) {
        (take_printable(&mut self.left), take_printable(&mut self.right))
    }

    pub fn replace_line(&mut self, text: &str) {
        text.clone_into(&mut self.left);
        self.right.clear();
    }

    pub fn rows(&self, width: usize) -> Vec<Line> {
        let one_row = |text: &str| text.replace('\n', " ⏎ ");
        let waiting = |message: &String| Line::new(DIM, "  queued: ").with(PLAIN, &one_row(message)).clip(width);
        // Only the text near the cursor can be seen, however much was pasted.
        let reach = width * MAX_DRAFT_ROWS / 2;
        let left = &self.left[self.left.char_indices().rev().nth(reach).map_or(0, |(at, _)| at)..];
        let right = one_row(&self.right.chars().take(width).collect::<String>());
        let cursor = right.graphemes(true).next().unwrap_or_default();
        let line = Line::new(PLAIN, &one_row(left)).with(PLAIN.invert(), if cursor.is_empty() { " " } else { cursor });
        let line = line.with(PLAIN, &right[cursor.len()..]).fold(&Line::new(ACCENT.bold(), "› "), &spaces(2), width);
        self.queued.iter().map(waiting).chain(line).collect()
    }
}

fn take_printable(text: &mut String) -> String {
    std::mem::take(text).replace(|c: char| c.is_control() && !"\n\t".contains(c), "")
}

/// False for the start of an escape sequence.
fn is_whole_key(text: &str) -> bool {
    match text.as_bytes() {
        [0x1b] | [0x1b, b'[' | b'O'] => false,
        [0x1b, b'[', .., last] => !(0x20..0x40).contains(last),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_give_the_same_text_however_they_are_split() {
        let keys = "añx\x7fb\x1b[D\x1b[D日\x05 c\x17d\r\x1b[200~1\r2\x1b[201~\rrest".as_bytes();
        for size in 1..keys.len() {
            let mut typing = Typing::default();
            assert!(keys.chunks(size).all(|chunk| typing.feed(chunk).is_none()));
            assert_eq!(typing.queued, ["a日ñb d", "1\n2"]);
            assert_eq!(typing.take_line().0, "rest");
        }
    }

    #[test]
    fn esc_interrupts_and_keeps_the_text() {
        let mut typing = Typing::default();
        assert_eq!([&b"one\rtwo\x1b"[..], b""].map(|keys| typing.feed(keys)), [None, Some(Control::Interrupt)]);
        typing.unqueue();
        assert_eq!(typing.take_line().0, "one\ntwo");
    }
}
