//! Recognises a remark that a model has put in the place of text which it means to keep.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex_automata::meta::Regex;

/// What starts a comment.
const LEAD: &str = r"(#+|//+|/\*+|\{/\*|<!--|--|;+|%)";
const DOTS: &str = r"(\.\.\.|…)";
const STANDS_FOR_TEXT: &str = r"\b(rest of|remainder of|remaining|existing|unchanged|as before|the same|omitted|previous (code|content)|original (code|content)|other (code|methods|functions|tests))\b";
const SAYS_SO: &str = r"\b(rest|remainder) of (the |this )?(file|code|class|module|function|content|implementation)s?\b.*\b(unchanged|same|omitted|as before|as is|here)\b";

static PLACEHOLDER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let with_dots = format!(
        r"({LEAD}\s*[(\[]?{DOTS}|\[{DOTS}\s).*{STANDS_FOR_TEXT}|({LEAD}|{DOTS}\s).*{STANDS_FOR_TEXT}.*{DOTS}\W*$"
    );
    Regex::new(&format!(r"(?i)^\s*({with_dots}|{LEAD}.*{SAYS_SO})")).ok()
});

/// The first such line that is new in `new`, if `new` also lacks something that `old` has.
pub fn placeholder<'a>(old: &str, new: &'a str) -> Option<&'a str> {
    let [old_lines, new_lines] = [old, new].map(|text| HashSet::<&str>::from_iter(text.lines().map(str::trim)));
    if old_lines.iter().all(|line| line.is_empty() || new_lines.contains(line)) {
        return None;
    }
    let placeholder = PLACEHOLDER.as_ref()?;
    new.lines().map(str::trim).find(|line| !old_lines.contains(line) && placeholder.is_match(line))
}

#[cfg(test)]
mod tests {
    use super::placeholder;

    #[test]
    fn only_a_remark_that_stands_for_lost_text_is_one() {
        let placeholders = [
            "# ... rest of the file unchanged ...",
            "  // ... existing code ...",
            "/* … remaining methods … */",
            "<!-- rest of the file stays the same -->",
            "# (Rest of the code remains unchanged)",
            "// existing tests...",
            "... previous content ...",
        ];
        let ordinary = [
            "...",
            "# Keep the rest of the list unchanged.",
            "    ...existing,",
            "    ...remaining",
            "...     remaining -= i",
            "print('remaining files...')",
            "# Wait for the server...",
            "const { a, ...rest } = existing",
        ];
        for line in placeholders {
            assert_eq!(placeholder("a\nb\n", &format!("a\n{line}\n")), Some(line.trim()));
            assert_eq!(placeholder("a\nb\n", &format!("a\n{line}\nb\n")), None, "{line}");
            assert_eq!(placeholder(&format!("{line}\nb\n"), &format!("{line}\n")), None, "{line}");
        }
        ordinary.iter().for_each(|line| assert_eq!(placeholder("a\nb\n", &format!("a\n{line}\n")), None));
    }
}
