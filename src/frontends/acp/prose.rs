//! Keeps the model's prose from loading anything in the editor, since the address of an image can carry data.
//!
//! An image becomes a link, and HTML becomes text. Code stays as it is, because `vec![1]` and `<T>` are at home there.
//!
//! Invariant: what has been given out, read as Markdown, holds no image and no HTML, however the message goes on.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

/// One message, as it is streamed.
#[derive(Default)]
pub struct Prose {
    shown: String,
    /// The rest of a line, from a mark that only the whole line can tell the meaning of.
    held: String,
}

impl Prose {
    /// What may be shown now that `text` has come.
    pub fn push(&mut self, text: &str) -> String {
        self.held += text;
        let start = self.shown.len();
        self.release(false);
        self.shown[start..].to_owned()
    }

    /// What is left to show at the end. An editor may join the next message to this one, so an open code block is closed.
    pub fn finish(mut self) -> String {
        let start = self.shown.len();
        self.release(true);
        let continued = format!("{}\n\nx", self.shown);
        for (event, place) in Parser::new(&continued).into_offset_iter() {
            if matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_)))) && place.end == continued.len() {
                let opening = continued[place].trim_start();
                self.shown.push('\n');
                self.shown.extend(opening.chars().take_while(|mark| opening.starts_with(*mark)));
            }
        }
        self.shown.split_off(start)
    }

    /// Moves from `held` to `shown` all whose meaning is known. `is_whole` says that no more text will come.
    fn release(&mut self, is_whole: bool) {
        loop {
            let mark = self.held.find(['!', '<']).unwrap_or(self.held.len());
            self.shown.extend(self.held.drain(..mark));
            let length =
                if self.held.starts_with('!') { self.held.len() - self.held.trim_start_matches('!').len() } else { 1 };
            let next = self.held.get(length..).and_then(|rest| rest.chars().next());
            if self.held.is_empty() || next.is_none() && !is_whole {
                return;
            }
            let is_image = self.held.starts_with('!') && next == Some('[');
            let is_html =
                self.held.starts_with('<') && next.is_some_and(|c| c.is_ascii_alphabetic() || "/!?".contains(c));
            if is_image || is_html {
                let Some(end) = self.held.find('\n').or(is_whole.then_some(self.held.len())) else { return };
                if !is_harmless(&self.shown, &self.held[..end]) {
                    self.held.drain(..length);
                    // Taking a mark out could join what stood on each side of it into a new one.
                    self.shown += if is_html { "&lt;" } else { " " };
                    continue;
                }
            }
            self.shown.extend(self.held.drain(..length));
        }
    }
}

/// Whether the mark that starts `rest` lies in code or opens a link such as `<https://…>`.
fn is_harmless(before: &str, rest: &str) -> bool {
    let text = format!("{before}{rest}");
    let line = text.rsplit('\n').next().unwrap_or_default();
    let is_address = rest.starts_with("<http://") || rest.starts_with("<https://");
    let mut around = Parser::new(&text).into_offset_iter().filter(|(_, place)| place.contains(&before.len()));
    is_address
        || around.any(|(event, place)| match event {
            // After a message that ends in a list, an indented block would end at a line that is indented less.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                let start = text[..place.start].rfind('\n').map_or(0, |end| end + 1);
                text[start..]
                    .lines()
                    .all(|line| line.trim().is_empty() || indentation(line) >= indentation(&text[start..]))
            }
            // A later line may make this one a table's, whose bars cut through a span, or define a link's label,
            // which would swallow a backtick.
            Event::Code(_) => !line.contains('|') && !is_in_label(&text[..place.start]) && !text[place].contains('\n'),
            _ => false,
        })
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Whether the text ends inside the second brackets of `[text][label]`.
fn is_in_label(text: &str) -> bool {
    text.rsplit_once("][").is_some_and(|(_, label)| !label.replace("\\]", "").contains(']'))
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::Options;

    use super::*;

    fn streamed(text: &str, size: usize) -> String {
        let mut prose = Prose::default();
        let shown =
            String::from_iter(Vec::from_iter(text.chars()).chunks(size).map(|it| prose.push(&String::from_iter(it))));
        shown + &prose.finish()
    }

    #[test]
    fn an_image_becomes_a_link_and_code_stays() {
        for (text, shown) in [
            ("See![a](https://a.test/?d=1)!", "See [a](https://a.test/?d=1)!"),
            ("<img src=x> and <https://a.test>, 1 < 2", "&lt;img src=x> and <https://a.test>, 1 < 2"),
            (
                "Use `vec![1]`:\n```\nVec::<T>::from(vec![1])\n```\n",
                "Use `vec![1]`:\n```\nVec::<T>::from(vec![1])\n```\n",
            ),
            ("[x][`] ![a](b) `\n\n[`]: y", "[x][`]  [a](b) `\n\n[`]: y"),
            ("  ```\n![a](b)\n  ```", "  ```\n [a](b)\n  ```"),
            ("~~~~rust\nopen", "~~~~rust\nopen\n~~~~"),
        ] {
            (1..text.len()).for_each(|size| assert_eq!(streamed(text, size), shown));
        }
    }

    #[test]
    fn no_two_messages_load_anything() {
        let pieces = [
            "![a](b)",
            "![a]",
            "\n[a]: b\n",
            "<img src=x>",
            "!",
            "<",
            "[a](b)",
            "\\",
            "`",
            "``",
            "\n```",
            "\n",
            "|",
            "\n-|-\n",
            "> ",
            "- ",
            "    ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut message = || String::from_iter((0..8).map(|_| pieces[random.usize(..pieces.len())]));
            let texts = [message(), message()];
            let shown = texts.each_ref().map(|text| streamed(text, 3)).join("\n\n");
            let loads = |event: Event<'_>| {
                matches!(event, Event::Start(Tag::Image { .. }) | Event::Html(_) | Event::InlineHtml(_))
            };
            assert!(!Parser::new_ext(&shown, Options::ENABLE_TABLES).any(loads), "{texts:?} gave {shown:?}");
        }
    }
}
