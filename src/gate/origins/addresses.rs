//! The web addresses in a person's message, spelt as a request for them would be. Pure.
//!
//! Invariant: an address has a scheme or a path. `logger.info` and `setup.py` are names in code.

use url::Url;

use super::boundaries::{ends_address, is_host};

/// What git adds to a repository's address when it fetches.
const GIT_ENDINGS: [&str; 2] = ["/info/refs?service=git-upload-pack", "/git-upload-pack"];

/// Every address that the words may hold, in each way that it can be read.
pub fn addresses_in(words: &str) -> Vec<Url> {
    let pieces = words.split(|c: char| c.is_whitespace() || "\"`<>".contains(c)).flat_map(|word| word.split("]("));
    let mut addresses = Vec::new();
    for piece in pieces.filter(|piece| piece.contains('/')) {
        let piece = piece.trim_start_matches(|c| ends_address(c) || c == '_');
        // What stands before a scheme is a label, as in `docs:https://…`, unless it is an address itself.
        let scheme = ["https://", "http://"].iter().filter_map(|it| piece.to_ascii_lowercase().find(it)).min();
        let scheme = scheme.filter(|at| !piece[..*at].contains('/'));
        for end in possible_ends(&piece[scheme.unwrap_or(0)..]) {
            match scheme {
                Some(_) => addresses.extend(parse(end)),
                None if has_host_and_path(end) => {
                    addresses.extend(["https", "http"].iter().filter_map(|scheme| parse(&format!("{scheme}://{end}"))));
                }
                None => {}
            }
        }
    }
    addresses.sort();
    addresses.dedup();
    addresses
}

/// Brackets and commas may belong to an address or to the sentence around it, so it counts both ways.
fn possible_ends(text: &str) -> [&str; 4] {
    let ends_sentence = |c: char| ".:!?_".contains(c) || ends_address(c);
    let shortest = text.split(ends_address).next().unwrap_or(text);
    let trimmed = text.trim_end_matches(ends_sentence);
    let with_bracket = text.get(..=trimmed.len()).filter(|it| it.ends_with(')')).unwrap_or(trimmed);
    [text, trimmed, with_bracket, shortest.trim_end_matches(ends_sentence)]
}

fn has_host_and_path(text: &str) -> bool {
    let host = text.split_once('/').and_then(|(authority, _)| authority.split(':').next());
    host.is_some_and(|host| is_host(host) && !host.starts_with('.'))
}

fn parse(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok().filter(|url| url.username().is_empty() && url.password().is_none())?;
    url.set_fragment(None);
    Some(url)
}

/// Whether a request for `url` asks for the `typed` address, or is git's fetch from the repository there.
pub fn asks_for(typed: &str, url: &str) -> bool {
    typed == url || without_git_ending(url).is_some() && repository_at(typed) == repository_at(url)
}

/// Each ending is taken off only once, since a repeated one could spell out data.
fn repository_at(url: &str) -> &str {
    let address = without_git_ending(url).or_else(|| url.strip_suffix('/')).unwrap_or(url);
    address.strip_suffix(".git").unwrap_or(address)
}

fn without_git_ending(url: &str) -> Option<&str> {
    GIT_ENDINGS.iter().find_map(|ending| url.strip_suffix(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_typed(words: &str, url: &str) -> bool {
        addresses_in(words).iter().any(|typed| asks_for(typed.as_str(), url))
    }

    #[test]
    fn an_address_is_found_as_people_write_it() {
        for (words, url) in [
            ("summarise https://Blog.example/post#top.", "https://blog.example/post"),
            ("(see https://a.example)", "https://a.example/"),
            ("is localhost:3000/docs?lang=en up?", "http://localhost:3000/docs?lang=en"),
            ("read [this](https://a.example/Rust_(language)), please", "https://a.example/Rust_(language)"),
            ("**a.example/é**", "https://a.example/%C3%A9"),
            ("docs:https://a.example:443/x,then", "https://a.example/x"),
            ("clone https://a.example/me/x", "https://a.example/me/x.git/info/refs?service=git-upload-pack"),
            ("clone https://a.example/me/x.git/", "https://a.example/me/x/git-upload-pack"),
        ] {
            assert!(is_typed(words, url), "{words}");
        }
    }

    #[test]
    fn nothing_else_on_its_host_is_typed() {
        for (words, url) in [
            ("https://a.example/post", "https://a.example/post?d=1"),
            ("https://a.example/post", "https://a.example/post/1"),
            ("https://a.example/post", "https://a.example/%70ost"),
            ("https://a.example/post", "https://a.example/"),
            ("https://a.example/post", "http://a.example/post"),
            ("https://a.example/x", "https://a.example/x.git.git/git-upload-pack"),
            ("https://a.example/x", "https://a.example/x///git-upload-pack"),
            ("fix logger.info in a/b", "https://logger.info/"),
            ("refused by db.example:443", "https://db.example/"),
            ("https://b.example/?next=https://a.example/x", "https://a.example/x"),
            ("https://a.example@b.example/", "https://a.example/"),
        ] {
            assert!(!is_typed(words, url), "{url}");
        }
    }
}
