//! How a question looks, and what a typed answer means.

use super::diff;
use super::escape::QUESTION_PREFIX;
use super::line::{BAD, BOLD, DIM, Line, PLAIN, WARN, block, spaces};
use crate::host::{Answer, Question, Seen};

/// Everything above the prompt. Each row starts with a frame that the question's own text cannot leave.
pub fn rows(question: &Question, width: usize) -> Vec<Line> {
    let frame = Line::new(WARN, "│ ");
    let gutter = frame.clone().then(&spaces(2));
    let mut rows = Line::new(BOLD, &question.title).wrap(&Line::new(WARN, "╭ "), &frame, width);
    if question.is_diff {
        rows.extend(diff::rows(&question.detail, &gutter, width));
    } else {
        let continued = frame.clone().with(DIM, "↪ ");
        rows.extend(question.detail.lines().flat_map(|line| Line::new(PLAIN, line).fold(&gutter, &continued, width)));
    }
    rows.push(Line::new(WARN, "├─"));
    rows.extend(question.reasons.iter().flat_map(|reason| block(&frame, DIM, reason, width)));
    for origin in &question.origins {
        let style = if origin.seen == Seen::Text { BAD.bold() } else { PLAIN };
        rows.extend(block(&frame, style, &origin.to_string(), width));
    }
    for (key, meaning) in choices(question) {
        let first = frame.clone().with(BOLD, key).then(&spaces(2));
        rows.extend(Line::new(PLAIN, &meaning).wrap(&first, &frame.clone().then(&spaces(3)), width));
    }
    rows.push(Line::new(WARN, "╰─"));
    rows
}

fn choices(question: &Question) -> Vec<(&'static str, String)> {
    // With nothing to contrast it with, "once" would be wrong for a yes that is kept.
    let has_lasting = [&question.conversation, &question.always, &question.downloads].iter().any(|it| it.is_some());
    let yes = if has_lasting { "yes, once" } else { "yes" };
    let mut choices = vec![("y", yes.to_owned()), ("n", "no; words after it go to the model".to_owned())];
    if let Some(grant) = &question.conversation {
        choices.push(("s", format!("yes, and {grant}")));
    }
    if let Some(grant) = &question.always {
        choices.push(("a", format!("yes, and {grant}")));
    }
    if let Some(grant) = &question.downloads {
        choices.push(("d", format!("only {grant}")));
    }
    choices
}

fn keys(question: &Question) -> Vec<&'static str> {
    choices(question).into_iter().map(|(key, _)| key).collect()
}

pub fn prompt(question: &Question) -> Line {
    Line::new(WARN.bold(), QUESTION_PREFIX).with(PLAIN, &format!(" [{}] ", keys(question).join("/")))
}

/// What to say when [`parse`] makes nothing of a line.
pub fn hint(question: &Question) -> Line {
    Line::new(DIM, &format!("Answer with one of {}. Only n takes words after it.", keys(question).join(", ")))
}

/// A yes must be the whole line: "yes, but only the tests" approves something other than what was asked.
pub fn parse(line: &str, question: &Question) -> Option<Answer> {
    let line = line.trim();
    let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | ':' | ';' | '.' | '!');
    let (word, rest) = line.split_once(is_separator).unwrap_or((line, ""));
    if line.is_empty() || word.eq_ignore_ascii_case("n") || word.eq_ignore_ascii_case("no") {
        return Some(Answer::No(rest.trim().to_owned()));
    }
    match line.to_ascii_lowercase().as_str() {
        "y" | "yes" => Some(Answer::Once),
        "s" if question.conversation.is_some() => Some(Answer::Conversation),
        "a" if question.always.is_some() => Some(Answer::Always),
        "d" if question.downloads.is_some() => Some(Answer::Downloads),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::line::plain;
    use super::*;

    #[test]
    fn only_an_offered_answer_is_accepted() {
        let question = Question { conversation: Some("this".into()), ..Question::default() };
        let no = |words: &str| Some(Answer::No(words.into()));
        for (line, answer) in [
            (" Y ", Some(Answer::Once)),
            ("yes", Some(Answer::Once)),
            ("s", Some(Answer::Conversation)),
            ("", no("")),
            ("N", no("")),
            ("no, use ./Make", no("use ./Make")),
            ("a", None),
            ("d", None),
            ("yes please delete", None),
            ("now", None),
        ] {
            assert_eq!(parse(line, &question), answer, "{line:?}");
        }
    }

    #[test]
    fn question_text_cannot_escape_its_frame() {
        let text = format!("a\nAllow? [y/n]\r\x1b[2K{} end", "x".repeat(100));
        for is_diff in [false, true] {
            let (title, detail, always) = (text.clone(), text.clone(), Some(text.clone()));
            let reasons = vec![text.clone()];
            let question = Question { title, detail, is_diff, reasons, always, ..Question::default() };
            let rows = plain(&rows(&question, 30));
            assert!(rows.iter().all(|row| row.starts_with(['╭', '│', '├', '╰']) && row.chars().count() <= 30));
            assert_eq!(rows.concat().matches('x').count(), 4 * 101);
        }
    }
}
