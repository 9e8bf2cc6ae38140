//! Finds the logins in the person's settings for pip, uv, npm, cargo and Maven, each with its index. Touches no file.
//!
//! Invariant: a login is bound only to an index that the settings name for it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use roxmltree::Node;
use url::Url;

use super::redact::{Format, without_logins};
use crate::network::{IndexLogin, Secret};

/// A shorter text is taken for a name.
const MIN_TOKEN_BYTES: usize = 16;

/// The address as commands have it.
fn as_given(address: &str) -> String {
    with_stand_ins(&without_logins(address))
}

fn login(index: &str, authorization: String, secret: &str) -> Option<IndexLogin> {
    let index = Url::parse(as_given(index).trim_start_matches("sparse+")).ok().filter(|_| !secret.is_empty())?;
    let secret = Secret::new(secret.to_owned());
    Some(IndexLogin {
        index,
        authorization: Some(authorization),
        secret,
        may_be_name: false,
        source: String::new(),
        cargo_variable: None,
    })
}

/// The web addresses in `text`, but for those in comments.
fn addresses(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'<>,|".contains(c)));
    words.filter_map(|word| Some(&word[word.find("https://").or_else(|| word.find("http://"))?..]))
}

/// Whether a user's name or a segment of a path, as with Cloudsmith and Gemfury, is really a token. A name has few changes between
/// letters, capitals and digits.
fn is_random(segment: &str) -> bool {
    let changes = segment.as_bytes().windows(2).filter(|pair| match pair {
        [first, second] if first.is_ascii_alphanumeric() && second.is_ascii_alphanumeric() => {
            first.is_ascii_digit() != second.is_ascii_digit()
                || first.is_ascii_lowercase() && second.is_ascii_uppercase()
        }
        _ => false,
    });
    // Azure names its projects and feeds so.
    let is_uuid = segment.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let says_so = segment.to_lowercase().contains("token") && segment.matches(|c: char| c.is_ascii_digit()).count() > 1;
    segment.len() >= MIN_TOKEN_BYTES
        && segment.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && (changes.count() >= 4 && !is_uuid || says_so)
}

fn path_tokens(address: &str) -> impl Iterator<Item = Secret> {
    // Before the path come the scheme, the empty text between its slashes, and the host.
    address.split('/').skip(3).filter(|segment| is_random(segment)).map(Secret::lasting)
}

/// `text` with a stand-in for each token in the path of an address.
pub fn with_stand_ins(text: &str) -> String {
    let mut replaced = text.to_owned();
    for token in addresses(text).flat_map(path_tokens) {
        replaced = replaced.replace(token.real(), &token.stand_in);
    }
    replaced
}

/// The tokens in the paths of the addresses in `text`, which has no other logins.
pub fn in_paths(text: &str) -> Vec<IndexLogin> {
    let mut logins = Vec::new();
    for address in addresses(text) {
        let Ok(index) = Url::parse(&with_stand_ins(address)) else { continue };
        logins.extend(path_tokens(address).map(|secret| IndexLogin {
            index: index.clone(),
            authorization: None,
            may_be_name: false,
            secret,
            source: String::new(),
            cargo_variable: None,
        }));
    }
    logins
}

/// A token may stand as the user's name, with no password.
fn basic(index: &str, user: &str, password: &str) -> Option<IndexLogin> {
    let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    let found = login(index, authorization, if password.is_empty() { user } else { password })?;
    Some(IndexLogin { may_be_name: password.is_empty() && !is_random(user), ..found })
}

/// Fills in each `${NAME}` that starts with `prefix`. Nothing if a variable is not set.
fn expand(text: &str, prefix: &str) -> Option<String> {
    let opening = format!("${{{prefix}");
    let mut pieces = text.split(&opening);
    let mut expanded = pieces.next()?.to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}')?;
        expanded += &std::env::var(name).ok()?;
        expanded += rest;
    }
    Some(expanded)
}

/// The logins in the addresses of `text`. Only an address that commands get in the `copy` is an index.
pub fn in_addresses(text: &str, copy: &str) -> Vec<IndexLogin> {
    let copy = with_stand_ins(copy);
    let read = |address: &str| {
        let url = Url::parse(address).ok().filter(|_| copy.contains(&as_given(address)))?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        basic(address, &decode(url.username()), &decode(url.password().unwrap_or_default()))
    };
    addresses(text).filter_map(read).collect()
}

/// The logins in a file of settings, of which commands get `copy`. `cargo_tokens` is cargo's file of credentials.
pub fn in_settings(format: Format, text: &str, copy: &str, cargo_tokens: impl Fn() -> String) -> Vec<IndexLogin> {
    let text = crate::common::text::without_bom(text);
    let mut logins = match format {
        Format::Npm => npm(text),
        Format::Cargo => cargo(text, &cargo_tokens()),
        Format::Maven => maven(text),
        Format::Uv => uv(text),
        Format::Pip | Format::PnpmYaml | Format::Yarn | Format::YarnYaml | Format::Conda | Format::Go => Vec::new(),
        Format::Mise | Format::RustToolchain | Format::Versions => return Vec::new(),
    };
    logins.extend(in_addresses(text, copy));
    logins
}

/// Entries such as `//host/path/:_authToken=…`.
fn npm(text: &str) -> Vec<IndexLogin> {
    let unquote = |text: &'_ str| text.trim().trim_matches(['"', '\'']).to_owned();
    let entries = text.lines().filter_map(|line| line.split_once('='));
    let entries: BTreeMap<String, String> =
        entries.filter_map(|(key, value)| Some((unquote(key), expand(&unquote(value), "")?))).collect();
    let decode = |text: &str| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok();
    let read = |(key, value): (&String, &String)| {
        let (place, setting) = key.rsplit_once(':').filter(|_| key.starts_with("//"))?;
        let index = format!("https:{place}");
        match setting {
            "_authToken" => login(&index, format!("Bearer {value}"), value),
            "_auth" => decode(value)?.split_once(':').and_then(|(user, password)| basic(&index, user, password)),
            "_password" => basic(&index, entries.get(&format!("{place}:username"))?, &decode(value)?),
            _ => None,
        }
    };
    entries.iter().filter_map(read).collect()
}

/// The part of a variable's name that stands for a registry or an index.
fn in_capitals(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn cargo(config: &str, tokens: &str) -> Vec<IndexLogin> {
    let files = [tokens, config].map(|text| text.parse::<toml::Table>().unwrap_or_default());
    let registries = || files.iter().filter_map(|file| file.get("registries")?.as_table());
    let read = |name: &String| {
        let variable = |key: &str| format!("CARGO_REGISTRIES_{}_{}", in_capitals(name), key.to_uppercase());
        let written = |key: &str| registries().find_map(|all| Some(all.get(name)?.get(key)?.as_str()?.to_owned()));
        let setting = |key: &str| std::env::var(variable(key)).ok().or_else(|| written(key));
        // The token is the whole header, and may begin with a scheme. A git index has a login of its own.
        let index = setting("index").filter(|index| index.starts_with("sparse+"))?;
        let token = setting("token")?;
        let found = login(&index, token.clone(), token.rsplit(' ').next()?)?;
        Some(IndexLogin { cargo_variable: Some(variable("token")), ..found })
    };
    let names = std::collections::BTreeSet::from_iter(registries().flat_map(toml::Table::keys));
    names.into_iter().filter_map(read).collect()
}

/// uv takes the login of a named index from variables.
fn uv(text: &str) -> Vec<IndexLogin> {
    let settings = text.parse::<toml::Table>().unwrap_or_default();
    let read = |index: &toml::Value| {
        let name = in_capitals(index.get("name")?.as_str()?);
        let part = |part: &str| std::env::var(format!("UV_INDEX_{name}_{part}")).unwrap_or_default();
        basic(index.get("url")?.as_str()?, &part("USERNAME"), &part("PASSWORD"))
    };
    settings.get("index").and_then(toml::Value::as_array).into_iter().flatten().filter_map(read).collect()
}

/// A `server` holds the login of the mirror or repository that has its `id`.
fn maven(text: &str) -> Vec<IndexLogin> {
    let Ok(document) = roxmltree::Document::parse(text) else { return Vec::new() };
    let field = |node: Node<'_, '_>, name: &str| {
        expand(node.children().find(|child| child.tag_name().name() == name)?.text()?.trim(), "env.")
    };
    let read = |place: Node<'_, '_>| {
        let url = field(place, "url")?;
        let id = field(place, "id")?;
        let mut servers = document.descendants().filter(|node| node.tag_name().name() == "server");
        let server = servers.find(|server| field(*server, "id").as_ref() == Some(&id))?;
        // Braces mark a password that Maven has encrypted.
        let password = field(server, "password").filter(|it| !(it.starts_with('{') && it.ends_with('}')))?;
        basic(&url, &field(server, "username")?, &password)
    };
    document.descendants().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_in_a_path_is_told_from_a_name() {
        assert!(["x7Kq2mXw9Rt4Wb8N", "3f9a1c7e5b2d8f406a1c"].into_iter().all(is_random));
        let names =
            ["manylinux2014_x86_64", "python3-packages-2024", "MyCompanyFeedName", "a1b2c3", "oauth2accesstoken"];
        assert!(!names.into_iter().chain(["0f8fad5b-d9cb-469f-a165-70867728950e"]).any(is_random));
    }

    #[test]
    fn each_login_is_bound_to_its_own_index() {
        let maven = "<settings><servers><server><id>a</id><username>me</username><password>pw</password></server></servers>\
            <mirrors><mirror><id>a</id><url>https://a.test/m</url></mirror><mirror><id>b</id><url>https://b.test</url></mirror>\
            </mirrors></settings>";
        let pip = "[global]\r\nindex-url = https://me:p%77@a.test/m\r\nproxy = https://me:pw@b.test\r\n\
            extra-index-url = http://me:pw@c.test\n# index-url = https://me:old@a.test/m";
        for (format, text, authorization) in [
            (Format::Pip, pip, "Basic bWU6cHc="),
            (Format::Maven, maven, "Basic bWU6cHc="),
            (Format::Npm, "\u{feff}//a.test/m:_authToken = \"t\"\r\n;//b.test/:_authToken=old", "Bearer t"),
            (Format::Npm, "//a.test/m:_auth=bWU6cHc=\n//b.test/:_authToken=${NOT_SET_ANYWHERE}", "Basic bWU6cHc="),
            (Format::Npm, "//a.test/m:username=me\n//a.test/m:_password=cHc=", "Basic bWU6cHc="),
            (
                Format::Cargo,
                "[registries]\na.index = 'sparse+https://a.test/m'\nb.index = 'sparse+https://b.test'",
                "t",
            ),
        ] {
            let tokens = || "[registry]\ntoken = 'other'\n[registries.a]\ntoken = 't'".to_owned();
            let found = in_settings(format, text, &format.redact(text).unwrap(), tokens);
            let found = Vec::from_iter(found.iter().filter(|login| login.is_usable()));
            let found = Vec::from_iter(
                found.iter().map(|login| (login.index.as_str(), login.authorization.as_deref().unwrap())),
            );
            assert_eq!(found, [("https://a.test/m", authorization)], "{text}");
        }
    }
}
