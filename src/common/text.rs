//! Small helpers for the text of messages.

/// `text` cut to `max` characters, with an ellipsis where something is missing.
pub fn clip(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// "1 file", "2 files".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// What to say after "unknown name": the likely spelling, or else the choices if they are few.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let word = clip(word, 64).to_lowercase();
    let distance = |name: &&str| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    let nearest = known.iter().copied().min_by_key(distance).filter(|name| distance(name) <= 1 + name.len() / 4);
    match nearest.or_else(|| known.iter().copied().find(|name| word.len() > 2 && name.contains(&word))) {
        Some(name) => format!("; did you mean `{name}`?"),
        None if (1..=20).contains(&known.len()) => format!("; expected one of: {}", known.join(", ")),
        None => String::new(),
    }
}

/// `text` without the byte order mark that some editors put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// What stands in a text where a key was struck out.
pub const REDACTED: &str = "[key removed]";

/// `text` with each of the keys struck out.
pub fn redact(text: String, keys: &[String]) -> String {
    keys.iter().fold(text, |text, key| if text.contains(key) { text.replace(key, REDACTED) } else { text })
}

/// The start and the end of `text`, about `max` bytes in all, with `gap` where something is missing.
pub fn abridge(text: &str, max: usize, gap: &str) -> String {
    if text.len() <= max + gap.len() {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(max / 2), text.ceil_char_boundary(text.len() - max / 2));
    format!("{}{gap}{}", &text[..head], &text[tail..])
}
