//! Rewrites the settings of package and version managers without their credentials. Touches no file.
//!
//! Invariant: a copy is built from the parsed settings that an allow-list names, so nothing unknown is carried over.

use std::ffi::OsString;

use globset::{Glob, GlobSet};
use roxmltree::Node;
use serde_json::{Map, Value};

const PIP: &str = "index-url extra-index-url index no-index find-links trusted-host cert timeout default-timeout retries \
    pre prefer-binary only-binary no-binary require-hashes require-virtualenv constraint disable-pip-version-check \
    no-cache-dir break-system-packages upgrade-strategy use-feature uploaded-prior-to";
const UV: &str = "index default-index index-url extra-index-url no-index find-links index-strategy insecure-host \
    allow-insecure-host native-tls system-certs offline http-timeout resolution prerelease exclude-newer \
    exclude-newer-package no-build no-binary link-mode compile-bytecode python python-preference python-downloads \
    python-install-mirror required-version no-config pip";
const NPM: &str = "registry replace-registry-host omit-lockfile-registry-resolved strict-ssl ca ca[] cafile offline \
    prefer-offline fetch-retries fetch-timeout ignore-scripts legacy-peer-deps strict-peer-deps engine-strict save-exact \
    save-prefix package-lock lockfile-version install-strategy before min-release-age audit fund update-notifier nodedir \
    yes node-linker shamefully-hoist hoist hoist-pattern[] public-hoist-pattern[] hoist-pattern public-hoist-pattern \
    auto-install-peers strict-peer-dependencies resolution-mode minimum-release-age minimum-release-age-exclude \
    virtual-store-dir-max-length network-concurrency registries manage-package-manager-versions";
/// For both of Yarn's formats, beside npm's.
const YARN: &str = "npm-registry-server npm-scopes enable-scripts enable-strict-ssl enable-telemetry enable-global-cache \
    enable-immutable-installs unsafe-http-whitelist network-timeout http-timeout http-retry ignore-engines \
    npm-minimal-age-gate";
const CONDA: &str =
    "channels default-channels channel-alias channel-priority custom-channels mirrored-channels offline";
const GO: &str = "GOPROXY GOPRIVATE GONOPROXY GOSUMDB GONOSUMDB GONOSUMCHECK GOINSECURE GOTOOLCHAIN GOFLAGS GO111MODULE \
    GOOS GOARCH GOAMD64 GOEXPERIMENT CGO_ENABLED CGO_CFLAGS CGO_LDFLAGS";
const CARGO: &str = "source registries registry net http alias build target profile resolver patch";
const MISE: &str = "tools alias tool_alias settings";
/// Below an allowed table: secrets and the ways to fetch them, and what has another place in the sandbox.
const STRUCK_KEYS: &str =
    "token password secret credential username key header proxy _env target-dir build-dir cache-dir";
const MAVEN: &str = "mirrors profiles activeProfiles pluginGroups offline";
const VARIABLES: &str = "CARGO_REGISTRIES_*_{INDEX,PROTOCOL} CARGO_REGISTRY_DEFAULT CARGO_NET_{OFFLINE,RETRY} \
    CARGO_HTTP_{TIMEOUT,MULTIPLEXING} COREPACK_NPM_REGISTRY {CONDA,MAMBA}_{CHANNELS,CHANNEL_ALIAS} \
    {ASDF,MISE}_*_VERSION {PYENV,RBENV,NODENV,JENV,GOENV}_VERSION MISE_ENV GEM_{HOME,PATH}";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Pip,
    Uv,
    Npm,
    PnpmYaml,
    /// The `.yarnrc` of Yarn 1.
    Yarn,
    YarnYaml,
    Conda,
    /// What `go env -w` writes.
    Go,
    Cargo,
    Maven,
    Mise,
    RustToolchain,
    /// Names and versions in plain lines, as in `.tool-versions`.
    Versions,
}

/// No message quotes the file, since the faulty line may hold a token.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("line {0} is not valid")]
    Syntax(usize),
    #[error("it includes other files")]
    Includes,
    #[error("it is reached through a link that a project could have made")]
    Link,
    #[error(transparent)]
    Read(#[from] std::io::Error),
}

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn is_npm_setting(key: &str) -> bool {
    is_listed(NPM, key) || key.starts_with('@') && key.ends_with(":registry")
}

fn is_yarn_setting(key: &str) -> bool {
    is_listed(YARN, key) || is_npm_setting(key)
}

/// A setting's name as `save-exact`, whether it is written `SAVE_EXACT` or `saveExact`.
pub fn as_option(name: &str) -> String {
    let mut option = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            option.push('-');
        }
        option.push(if character == '_' { '-' } else { character.to_ascii_lowercase() });
        previous = character;
    }
    option
}

/// Takes the login and the query out of each URL in `text`.
pub fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut cleaned = pieces.next().unwrap_or_default().to_owned();
    cleaned.extend(pieces.map(without_login));
    cleaned
}

/// `piece` is what follows a `://`, and the result begins with that again.
fn without_login(piece: &str) -> String {
    let (address, after) = piece.split_at(piece.find(char::is_whitespace).unwrap_or(piece.len()));
    let authority = address.split('/').next().unwrap_or_default();
    // A password with a bare slash in it looks like a port that is no number.
    let is_cut_short = authority.contains(':') && url::Url::parse(&format!("http://{authority}")).is_err();
    let login_end = if is_cut_short { address.rfind('@') } else { authority.rfind('@') };
    let address = &address[login_end.map_or(0, |at| at + 1)..];
    format!("://{}{after}", address.split('?').next().unwrap_or_default())
}

/// The person's variables that choose indexes and versions.
pub fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    static NAMES: std::sync::LazyLock<GlobSet> = std::sync::LazyLock::new(|| {
        GlobSet::new(VARIABLES.split(' ').filter_map(|pattern| Glob::new(pattern).ok())).unwrap_or_default()
    });
    std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str()?.to_lowercase().replace('_', "-");
        let is_wanted = key.strip_prefix("pip-").is_some_and(|key| is_listed(PIP, key))
            || key.strip_prefix("uv-").is_some_and(|key| is_listed(UV, key))
            || key.strip_prefix("npm-config-").is_some_and(is_npm_setting)
            || key.strip_prefix("pnpm-config-").is_some_and(is_npm_setting)
            || key.strip_prefix("yarn-").is_some_and(is_yarn_setting)
            || is_listed(GO, name.to_str()?)
            || NAMES.is_match(&name);
        is_wanted.then(|| (name, without_logins(&value.to_string_lossy()).into()))
    })
}

impl Format {
    pub fn redact(self, text: &str) -> Result<String, SettingsError> {
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::Pip => pip(text),
            Self::Npm => Ok(npm(text)),
            Self::PnpmYaml => yaml(text, is_npm_setting),
            Self::YarnYaml => yaml(text, is_yarn_setting),
            Self::Conda => yaml(text, |key| is_listed(CONDA, key)),
            Self::Yarn => Ok(lines_of(text, ' ', is_yarn_setting)),
            Self::Go => Ok(lines_of(text, '=', |key| is_listed(GO, key))),
            Self::Maven => maven(text),
            Self::Uv => toml(text, UV),
            Self::Cargo => toml(text, CARGO),
            Self::Mise => toml(text, MISE),
            Self::RustToolchain if text.contains('[') => toml(text, "toolchain"),
            Self::RustToolchain | Self::Versions => {
                let lines = text.lines().filter_map(|line| line.split('#').next()).filter(|line| !line.is_empty());
                Ok(lines.map(|line| without_logins(line) + "\n").collect())
            }
        }
    }

    /// The names of the settings at the top of a file.
    pub fn names(self, text: &str) -> Vec<String> {
        let text = text.trim_start_matches('\u{feff}');
        let separators: &[char] = match self {
            Self::Uv => return text.parse::<toml::Table>().into_iter().flatten().map(|(name, _)| name).collect(),
            Self::Npm | Self::Go => &['='],
            Self::Yarn => &[' '],
            _ => &['=', ':'],
        };
        // An indented line goes on with a value, and so may one that only ends in `=`, as base64 does.
        let entries = text.lines().filter(|line| !line.starts_with([' ', '\t']) && !line.trim_end().ends_with('='));
        entries.filter_map(|line| Some(line.split_once(separators)?.0.trim().trim_matches('"').to_owned())).collect()
    }

    /// Settings under which the program fails, where with none it would turn to the public index.
    pub fn refusal(self, why: &str) -> String {
        match self {
            // npm skips what it cannot parse.
            Self::Npm => "registry=http://unreadable-npmrc.invalid/\noffline=true\n".to_owned(),
            Self::Yarn => "registry \"http://unreadable-yarnrc.invalid/\"\n".to_owned(),
            Self::Go => "GOPROXY=off\n".to_owned(),
            _ => format!("{why}\n"),
        }
    }
}

/// The dialect of Python's `configparser`, in which a line that is indented further continues a value.
fn pip(text: &str) -> Result<String, SettingsError> {
    let mut copy = String::new();
    // The indent of the setting that a next line may continue, and whether that setting is kept.
    let mut open = None::<(usize, bool)>;
    for (index, whole) in text.lines().enumerate() {
        let line = whole.trim();
        let indent = whole.len() - whole.trim_start().len();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        } else if let Some((_, is_kept)) = open.filter(|(depth, _)| indent > *depth) {
            if is_kept {
                copy += &format!(" {}", without_logins(line));
            }
        } else if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            copy += &format!("\n[{section}]");
            open = None;
        } else {
            let entry = line.split_once(['=', ':']).filter(|(_, value)| !copy.is_empty() && !value.starts_with("//"));
            let (key, value) = entry.ok_or(SettingsError::Syntax(index + 1))?;
            let key = key.trim().trim_start_matches("--").to_lowercase().replace('_', "-");
            let is_kept = is_listed(PIP, &key);
            if is_kept {
                copy += &format!("\n{key} = {}", without_logins(value.trim()));
            }
            open = Some((indent, is_kept));
        }
    }
    Ok(copy + "\n")
}

fn npm(text: &str) -> String {
    let entries = text.lines().map(|line| line.split_once('=').unwrap_or((line, "true")));
    let entries = entries.map(|(key, value)| (key.trim().trim_matches(['"', '\'']), value.trim()));
    entries.filter(|(key, _)| is_npm_setting(key)).map(|(key, value)| npm_line(key, value)).collect()
}

fn npm_line(key: &str, value: &str) -> String {
    let value = value.split([';', '#']).next().unwrap_or_default().trim().trim_matches(['"', '\'']);
    // A variable that opens the value holds the address. One further on may hold a token, and stays unexpanded.
    let opening = value.strip_prefix("${").and_then(|rest| rest.split_once('}'));
    // A command may have written this file, so no other variable can be had through it.
    let opening = opening.filter(|(name, _)| key.ends_with("registry") && name.to_uppercase().contains("REGISTRY"));
    let expanded = opening.and_then(|(name, rest)| Some(std::env::var(name).ok()? + rest));
    let expanded = expanded.filter(|address| address.starts_with("http://") || address.starts_with("https://"));
    format!("{key}={}\n", without_logins(expanded.as_deref().unwrap_or(value)))
}

/// For a format with one setting to a line.
fn lines_of(text: &str, separator: char, is_allowed: impl Fn(&str) -> bool) -> String {
    let entries = text.lines().filter_map(|line| line.trim().split_once(separator));
    let allowed = entries.filter(|(key, _)| is_allowed(key.trim().trim_matches('"')));
    // A `?` would take the closing quote along with the query.
    let clean = |value: &str| Vec::from_iter(value.trim().split('"').map(without_logins)).join("\"");
    allowed.map(|(key, value)| format!("{}{separator}{}\n", key.trim(), clean(value))).collect()
}

fn yaml(text: &str, is_allowed: fn(&str) -> bool) -> Result<String, SettingsError> {
    fn strike(value: &mut Value) {
        match value {
            Value::String(text) => *text = without_logins(text),
            Value::Array(items) => items.iter_mut().for_each(strike),
            Value::Object(members) => {
                let is_struck =
                    |key: &str| STRUCK_KEYS.split(' ').chain(["auth"]).any(|it| as_option(key).contains(it));
                members.retain(|key, value| value.is_object() || !is_struck(key));
                members.values_mut().for_each(strike);
                *members = std::mem::take(members).into_iter().map(|(key, it)| (without_logins(&key), it)).collect();
            }
            _ => {}
        }
    }
    let line_of = |error: serde_yaml::Error| SettingsError::Syntax(error.location().map_or(1, |at| at.line()));
    let settings: Option<Map<String, Value>> = serde_yaml::from_str(text).map_err(line_of)?;
    let mut copy = String::new();
    for (key, mut value) in settings.into_iter().flatten().filter(|(key, _)| is_allowed(&as_option(key))) {
        strike(&mut value);
        // JSON is YAML too.
        copy += &format!("{}: {value}\n", Value::from(key));
    }
    Ok(copy)
}

fn toml(text: &str, allowed: &str) -> Result<String, SettingsError> {
    fn strike(value: &mut toml::Value) {
        match value {
            toml::Value::String(text) => *text = without_logins(text),
            toml::Value::Array(items) => items.iter_mut().for_each(strike),
            toml::Value::Table(table) => {
                // A table's key is a name that the person chose, such as that of a registry called `proxy`.
                let is_struck = |key: &str| STRUCK_KEYS.split(' ').any(|word| key.to_lowercase().contains(word));
                table.retain(|key, value| value.is_table() && !key.ends_with("env") || !is_struck(key));
                // An alias of cargo's may spell out a token.
                table.retain(|_, value| value.is_table() || !value.to_string().contains("--token"));
                for (_, value) in table.iter_mut() {
                    strike(value);
                }
            }
            _ => {}
        }
    }
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        SettingsError::Syntax(before.filter(|byte| *byte == b'\n').count() + 1)
    })?;
    if table.contains_key("include") {
        return Err(SettingsError::Includes);
    }
    table.retain(|key, _| is_listed(allowed, key));
    for (_, value) in table.iter_mut() {
        strike(value);
    }
    Ok(table.to_string())
}

/// Maven takes a proxy only from its settings. These name the variables that `java::point` sets for each command.
fn maven(text: &str) -> Result<String, SettingsError> {
    fn write(node: Node<'_, '_>, addresses: &str, copy: &mut String) {
        let name = node.tag_name().name();
        // Properties are where people keep passphrases, so one stays only if an address needs it or it sets the compiler.
        let is_needed = name.starts_with("maven.compiler.") || addresses.contains(&format!("${{{name}}}"));
        if node.parent().is_some_and(|parent| parent.has_tag_name("properties")) && !is_needed {
            return;
        }
        let text: String = node.children().filter(Node::is_text).filter_map(|child| child.text()).collect();
        let escaped = without_logins(text.trim()).replace('&', "&amp;").replace('<', "&lt;");
        *copy += &format!("<{name}>{escaped}");
        for child in node.children().filter(Node::is_element) {
            write(child, addresses, copy);
        }
        *copy += &format!("</{name}>\n");
    }
    let document = roxmltree::Document::parse(text).map_err(|error| SettingsError::Syntax(error.pos().row as usize))?;
    let addresses = document.descendants().filter(|node| node.has_tag_name("url")).filter_map(|node| node.text());
    let addresses: String = addresses.map(without_logins).collect();
    let mut copy = String::from("<settings>\n");
    for node in document.root_element().children().filter(|node| is_listed(MAVEN, node.tag_name().name())) {
        write(node, &addresses, &mut copy);
    }
    let proxies = ["http", "https"].map(|protocol| {
        format!(
            "<proxy><id>progent-{protocol}</id><protocol>{protocol}</protocol><host>${{env.PROGENT_PROXY_HOST}}</host>\
            <port>{}</port><nonProxyHosts>${{env.PROGENT_DIRECT_HOSTS}}</nonProxyHosts></proxy>\n",
            crate::network::PORT
        )
    });
    Ok(format!("{copy}<proxies>\n{}</proxies>\n</settings>\n", proxies.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_struck_from_every_address_and_nothing_else_is() {
        let table = [
            ("https://me:p@ss@a.example/simple", "https://a.example/simple"),
            ("https://me:p/ss@a.example:8/x?token=t next", "https://a.example:8/x next"),
            ("a=sparse+https://t@a.example/,https://u:p@b.example", "a=sparse+https://a.example/,https://b.example"),
            ("https://a.example:8/feed@Local/@scope", "https://a.example:8/feed@Local/@scope"),
        ];
        table.into_iter().for_each(|(given, wanted)| assert_eq!(without_logins(given), wanted));
    }
}
