//! The address of a git remote, whether the person configured it, and the checks for reaching it.
//!
//! Invariant: an address that parses here holds nothing that `ssh` or a shell could take for an option or a command.

use std::io;
use std::path::{Component, Path, PathBuf};

use url::Url;

use super::person::{Person, expand_home};
use super::repository::Repository;
use crate::common::call::{CONNECT, Call, GIT_REMOTE};
use crate::network::Request;

#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    Ssh {
        login: String,
        port: Option<u16>,
        path: String,
    },
    /// With no login.
    Http(Url),
    /// The real path of a git folder outside the workspace.
    Local(PathBuf),
}

#[derive(Debug, Clone)]
pub struct Remote {
    /// As it is judged and shown, so with no password.
    pub url: String,
    pub address: Address,
    pub configured: bool,
    /// The address with the login that the person wrote into it.
    pub with_login: Option<Url>,
}

impl Address {
    pub fn ssh(login: &str, port: Option<u16>, path: &str) -> Option<Self> {
        let login = login.replace(['[', ']'], "");
        let path = path.strip_prefix('/').filter(|rest| rest.starts_with('~')).unwrap_or(path).to_owned();
        let is_path = path.starts_with(|c| c != '-') && !path.contains(char::is_control);
        (login.split('@').all(is_plain_name) && is_path).then_some(Self::Ssh { login, port, path })
    }

    /// Git LFS drops the slash that starts a path.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Ssh { login, port, path }, Self::Ssh { login: login_2, port: port_2, path: path_2 }) => {
                (login, port, path.trim_matches('/')) == (login_2, port_2, path_2.trim_matches('/'))
            }
            _ => self == other,
        }
    }

    pub fn host_and_port(&self) -> Option<(String, u16)> {
        match self {
            Self::Ssh { login, port, .. } => Some((login.rsplit('@').next()?.to_lowercase(), port.unwrap_or(22))),
            Self::Http(url) => Some((url.host_str()?.replace(['[', ']'], ""), url.port_or_known_default()?)),
            Self::Local(_) => None,
        }
    }
}

impl Remote {
    pub fn at(address: Address) -> Self {
        let url = match &address {
            Address::Ssh { login, port: None, path } => format!("{login}:{path}"),
            Address::Ssh { login, port: Some(port), path } => {
                format!("ssh://{login}:{port}/{}", path.trim_start_matches('/'))
            }
            Address::Http(url) => url.to_string(),
            Address::Local(path) => path.display().to_string(),
        };
        Self { url, address, configured: false, with_login: None }
    }

    /// Whether git would act as the person there: always over SSH or locally, and over HTTP if they may have a login.
    pub fn has_login(&self, person: &Person) -> bool {
        let Address::Http(url) = &self.address else { return true };
        let may_apply = |site: &str| {
            site.is_empty() || site.contains('*') || url.host_str().is_some_and(|host| site.contains(host))
        };
        self.with_login.is_some()
            || person.each("credential", "helper").any(|(site, helper)| may_apply(site) && !helper.value.is_empty())
    }

    /// The `git_remote` call that the policy must allow for reaching it.
    pub fn privilege(&self, subcommand: &str) -> Call {
        Call::with(GIT_REMOTE, "subcommand", subcommand).arg("url", &*self.url).arg("configured", self.configured)
    }

    /// What a push sends, and over SSH a fetch too. The last is the upload itself.
    pub fn requests(&self) -> Vec<Request> {
        let Address::Http(url) = &self.address else { return vec![Request::tcp()] };
        let request =
            |(method, endpoint)| Request::new(method, &format!("{}/{endpoint}", url.path().trim_end_matches('/')));
        [("GET", "info/refs"), ("POST", "git-receive-pack")].map(request).into()
    }

    /// The `connect` of a push, and over SSH of a fetch too.
    pub fn connection(&self) -> Option<Call> {
        let (host, port) = self.address.host_and_port()?;
        Some(self.requests().last()?.intent(&Call::with(CONNECT, "host", host).arg("port", port)).call)
    }
}

impl Repository {
    /// The remote that git means by `url` in `folder`, unless it needs no helper or can have none.
    pub fn parse_remote(&self, url: &str, folder: &Path) -> Option<Remote> {
        let address = match (url.split_once("://"), url.split_once(':')) {
            (Some(("http" | "https", _)), _) => {
                let whole = Url::parse(url).ok()?;
                let mut bare = whole.clone();
                bare.set_username("").and(bare.set_password(None)).ok()?;
                bare.set_path(whole.path().trim_end_matches('/'));
                return Some(Remote {
                    with_login: (!whole.authority().eq(bare.authority())).then_some(whole),
                    ..Remote::at(Address::Http(bare))
                });
            }
            (Some(("ssh" | "git+ssh" | "ssh+git", rest)), _) => {
                let (authority, path) = rest.split_at(rest.find('/')?);
                let with_port = authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
                match with_port {
                    Some((login, port)) => Address::ssh(login, Some(port.parse().ok()?), &decoded(path))?,
                    None => Address::ssh(authority, None, &decoded(path))?,
                }
            }
            (Some(("file", path)), _) => self.local_repository(Path::new(&decoded(path)))?,
            (Some(_), _) => return None,
            (_, Some((login, path))) if !login.contains('/') => {
                Address::ssh(login, None, path).filter(|_| !path.starts_with(':'))?
            }
            _ => self.local_repository(&folder.join(expand_home(url)))?,
        };
        Some(Remote { url: url.to_owned(), ..Remote::at(address) })
    }

    /// The git folder that `path` stands for, if it lies outside the workspace and so needs the helper.
    pub fn local_repository(&self, path: &Path) -> Option<Address> {
        // No link in the workspace is followed, or a command could lead a configured path anywhere.
        let mut plain = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                plain.pop();
            } else {
                plain.push(part);
            }
        }
        let git = [plain.join(".git"), plain.clone(), plain.with_added_extension("git")]
            .into_iter()
            .find(|folder| is_git_folder(folder))?;
        let real = git.canonicalize().ok()?;
        (self.is_outside(&plain) && self.is_outside(&real) && !self.workspace.root().starts_with(&real))
            .then_some(Address::Local(real))
    }

    /// Whether the path is neither in the workspace nor among Progent's own files.
    fn is_outside(&self, path: &Path) -> bool {
        !path.starts_with(self.workspace.root()) && !self.workspace.protected().iter().any(|own| path.starts_with(own))
    }

    /// The remotes that the person, and no command, put in the settings of the workspace's repository.
    pub fn configured_remotes(&self, person: &Person) -> io::Result<Vec<Remote>> {
        let planted = self.planted_urls().read()?;
        let named = [("remote", "url"), ("remote", "pushurl"), ("submodule", "url")];
        let settings = named.into_iter().flat_map(|(section, name)| person.each(section, name));
        let own = settings.map(|(_, it)| it).filter(|it| !planted.contains(&(it.file.clone(), it.value.clone())));
        let urls = own.flat_map(|setting| {
            let url = &setting.value;
            [rewritten(person, url, "insteadof"), rewritten(person, url, "pushinsteadof"), Some(url.clone())]
        });
        let remotes = urls.flatten().filter_map(|url| self.parse_remote(&url, &person.folder));
        Ok(remotes.map(|remote| Remote { configured: true, ..remote }).collect())
    }

    /// The remote that git means by `url` in `folder`, and whether it would have a login there.
    pub fn remote(&self, url: &str, folder: &Path) -> Option<(Remote, bool)> {
        let remote = self.parse_remote(url, folder)?;
        let person = self.person();
        let configured = self.configured_remotes(&person).ok()?.into_iter().find(|it| it.address == remote.address);
        let remote = configured.unwrap_or(Remote { with_login: None, ..remote });
        let has_login = remote.has_login(&person);
        Some((remote, has_login))
    }
}

/// Whether a user's or a host's name holds nothing that could be taken for an option or a command.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c| c != '-') && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:+".contains(c))
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn is_git_folder(folder: &Path) -> bool {
    ["HEAD", "objects", "refs"].iter().all(|name| folder.join(name).exists())
}

/// The address after the longest of the person's `insteadOf` or `pushInsteadOf` rules that fits, if one does.
fn rewritten(person: &Person, url: &str, rule: &'static str) -> Option<String> {
    let fitting = person.each("url", rule).filter(|(_, start)| url.starts_with(&start.value));
    let (base, start) = fitting.max_by_key(|(_, start)| start.value.len())?;
    Some(url.replacen(&start.value, base, 1))
}
