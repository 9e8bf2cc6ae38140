//! Strikes the logins that git keeps in its own files, and puts them back into a file that git has rewritten.
//!
//! Invariant: a login goes back only into the very line that it was struck from, so never to another address.

use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

/// The first group of each pattern is the secret.
const PATTERNS: [&str; 5] = [
    // A token often stands in the place of the user's name.
    r"(?:https?|ftps?)://([^/\s]*@)",
    r"://[^/\s:@]*(:[^/\s]*)@",
    r#"[?&][\w-]*(?:token|key|password|secret|sig)=([^&\s"]+)"#,
    r#"^[\s#;]*(?:\[.*\]\s*)?proxy\s*=\s*"?([^/\s]*@)"#,
    // A credential helper that starts with `!` is a shell line, which may echo a password.
    r#"^[\s#;]*(?:\[.*\]\s*)?(?:(?:extraheader|[\w-]*(?:pass|password|token|secret|apikey|api-key))\s*=|helper\s*=\s*"?!)((?s:.*\S))"#,
];

static SECRETS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let syntax = syntax::Config::new().case_insensitive(true).unicode(false).utf8(false);
    PATTERNS.iter().filter_map(|pattern| Regex::builder().syntax(syntax).build(pattern).ok()).collect()
});

/// Whether git may keep a login in the file at this path of a git folder.
pub fn may_hold_logins(inside: &Path) -> bool {
    inside.ends_with("FETCH_HEAD")
        || inside.iter().any(|name| name == "logs")
        || inside.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"config"))
}

/// The lines of a file, where a backslash at the end joins one to the next.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let goes_on = |at: &usize| rest[..*at].ends_with(b"\\") || rest[..*at].ends_with(b"\\\r");
        let end = memchr::memchr_iter(b'\n', rest).find(|at| !goes_on(at)).map_or(rest.len(), |at| at + 1);
        rest.split_off(..end).filter(|line| !line.is_empty())
    })
}

fn strike_line(line: &[u8]) -> Vec<u8> {
    let mut line = line.to_vec();
    // Most lines hold nothing, and an ordinary repository should not pay for compiling the patterns.
    let lower = line.to_ascii_lowercase();
    let has = |word: &str| memchr::memmem::find(&lower, word.as_bytes()).is_some();
    let has_login = has("@") && (has("://") || has("proxy"));
    if !has_login && !["extraheader", "pass", "token", "secret", "key", "sig=", "helper"].into_iter().any(has) {
        return line;
    }
    for pattern in SECRETS.iter() {
        let found: Vec<_> = pattern.captures_iter(&line).filter_map(|found| found.get_group(1)).collect();
        for secret in found.into_iter().rev() {
            // A quote that was opened before the secret must still be closed.
            let quotes = line[secret.range()].iter().filter(|byte| **byte == b'"').count();
            let is_open = quotes > 0 && line[..secret.start].ends_with(b"\"!");
            line.splice(secret.range(), is_open.then_some(b'"'));
        }
    }
    line
}

/// `text` without its logins, if it has any.
pub fn without_logins(text: &[u8]) -> Option<Vec<u8>> {
    Some(lines(text).flat_map(strike_line).collect::<Vec<_>>()).filter(|struck| struck != text)
}

/// A nameless file that holds `text`.
pub(super) fn copy(text: &[u8]) -> io::Result<std::fs::File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text)?;
    file.rewind().map(|()| file)
}

/// Each line with the header of the config section that it is in.
fn in_sections<T: AsRef<[u8]>>(lines: impl Iterator<Item = T>) -> impl Iterator<Item = (Vec<u8>, T)> {
    lines.scan(Vec::new(), |section, line| {
        if line.as_ref().trim_ascii().starts_with(b"[") {
            *section = line.as_ref().trim_ascii().to_vec();
        }
        Some((section.clone(), line))
    })
}

/// `changed`, which began as `original` without its logins, with those back in the lines that are still there.
pub fn with_logins(changed: &[u8], original: &[u8]) -> Vec<u8> {
    let changed: Vec<_> = in_sections(lines(changed)).collect();
    let mut known: Vec<_> = in_sections(lines(original).map(strike_line)).zip(lines(original)).collect();
    let restore = |(section, line): &(Vec<u8>, &[u8])| {
        let find = |fits: &dyn Fn(&Vec<u8>) -> bool| {
            known.iter().position(|((was_in, struck), _)| struck.trim_ascii() == line.trim_ascii() && fits(was_in))
        };
        // `git remote rename` moves a URL to a new section. A header must not follow it to another host's.
        let is_renamed =
            |was_in: &Vec<u8>| !line.trim_ascii().ends_with(b"=") && changed.iter().all(|(now, _)| now != was_in);
        match find(&|was_in| was_in == section).or_else(|| find(&is_renamed)).map(|at| known.remove(at).1) {
            Some(real) if line.ends_with(b"\n") && !real.ends_with(b"\n") => [real, b"\n"].concat(),
            real => real.unwrap_or(line).to_vec(),
        }
    };
    changed.iter().flat_map(restore).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_struck_however_they_are_written_and_come_back() {
        let text = "[url \"https://SECRET@a/\"]\r\n\tinsteadOf = ssh://git@a/\n[http] extraHeader = \"A: \\\n SECRET\"\n\
                    proxy = me:SECRET@b:1\n# url = HTTPS://me:SE@CRET@c/d?private_token=SECRET\nhelper = \"!echo SECRET\"\n\
                    url = socks5://me:SECRET@e";
        let struck = "[url \"https://a/\"]\r\n\tinsteadOf = ssh://git@a/\n[http] extraHeader =\nproxy = b:1\n\
                      # url = HTTPS://c/d?private_token=\nhelper = \"!\"\nurl = socks5://me@e";
        assert_eq!(SECRETS.len(), PATTERNS.len());
        assert_eq!(String::from_utf8(without_logins(text.as_bytes()).unwrap()).unwrap(), struck);
        assert_eq!(with_logins(struck.as_bytes(), text.as_bytes()), text.as_bytes());
        let moved = b"[http \"https://other\"]\nextraHeader =\n";
        assert_eq!(with_logins(moved, b"[http]\nextraHeader = SECRET\n"), moved);
    }
}
