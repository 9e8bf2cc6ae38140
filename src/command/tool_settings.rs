//! Gives commands the person's settings for package and version managers, as copies that `redact` has cleaned.
//!
//! The copies lie in the sandbox's home, and links lead to them from the folders above the workspace, so they cost no
//! mount. The originals are read once, before any command has run.
//!
//! Invariant: settings that cannot be read make their program fail. It never falls back to the public index.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions};

use super::dropped::Dropped;
use super::redact::{self, Format, SettingsError, without_logins};
use super::{index_logins, pnpm};
use crate::network::IndexLogin;
use crate::sandbox::system::{self, Environment};
use crate::sandbox::{HOME, Mounts};

/// The files that programs look for in each folder above the current one, and in the home folder.
const INHERITED: [(&str, Format); 5] = [
    (
        ".tool-versions .python-version .ruby-version .node-version .nvmrc .java-version .go-version .sdkmanrc .asdfrc",
        Format::Versions,
    ),
    ("rust-toolchain rust-toolchain.toml", Format::RustToolchain),
    ("mise.toml .mise.toml mise.local.toml .mise.local.toml .config/mise.toml .config/mise/config.toml", Format::Mise),
    (".cargo/config .cargo/config.toml", Format::Cargo),
    ("uv.toml", Format::Uv),
];
const AT_HOME: [(&str, Format); 10] = [
    (".pip/pip.conf .config/pip/pip.conf", Format::Pip),
    (".config/uv/uv.toml", Format::Uv),
    (".config/uv/.python-version", Format::Versions),
    (".npmrc .config/pnpm/rc .config/pnpm/auth.ini", Format::Npm),
    (pnpm::YAML, Format::PnpmYaml),
    (".yarnrc", Format::Yarn),
    (".yarnrc.yml", Format::YarnYaml),
    (".condarc .mambarc", Format::Conda),
    (".config/go/env", Format::Go),
    (MAVEN_SETTINGS, Format::Maven),
];
const MAVEN_SETTINGS: &str = ".m2/settings.xml";
/// Variables that name a file of settings.
const NAMED: [(&str, Format); 5] = [
    ("GOENV", Format::Go),
    ("PIP_CONFIG_FILE", Format::Pip),
    ("UV_CONFIG_FILE", Format::Uv),
    ("NPM_CONFIG_USERCONFIG npm_config_userconfig NPM_CONFIG_GLOBALCONFIG npm_config_globalconfig", Format::Npm),
    ("MISE_GLOBAL_CONFIG_FILE", Format::Mise),
];
/// Commands see these as they are, unless they hold a credential.
const SYSTEM_WIDE: [(&str, Format); 4] = [
    ("/etc/pip.conf /etc/xdg/pip/pip.conf", Format::Pip),
    ("/etc/uv/uv.toml /etc/xdg/uv/uv.toml", Format::Uv),
    ("/etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc", Format::Npm),
    ("/etc/maven/settings.xml", Format::Maven),
];
/// Settings whose value may be a local index or a certificate, which commands must then see.
const PATH_SETTINGS: [&str; 11] = [
    "goproxy",
    "find-links",
    "index-url",
    "url",
    "constraint",
    "cert",
    "cafile",
    "cainfo",
    "directory",
    "local-registry",
    "index",
];
/// The copies made by the last start, so that one goes when its original has.
const MANIFEST: &str = "copied-settings-v1.json";

/// What pip, uv, npm, cargo and Maven print when an index wants a login.
const LOGIN_WANTED: [&str; 9] = [
    "User for ",
    "401 Unauthorized",
    "401 Client Error",
    "E401",
    "ENEEDAUTH",
    "got 401",
    "status code: 401",
    "no token found",
    "authenticated registries require",
];

#[derive(Clone, Default)]
pub struct ToolSettings {
    /// By path in the sandbox's home.
    copies: Vec<(PathBuf, String)>,
    /// Originals above the workspace, each with its copy.
    links: Vec<(PathBuf, PathBuf)>,
    variables: Environment,
    faults: Vec<String>,
    /// The local indexes and certificates that the settings name.
    pub paths: BTreeSet<PathBuf>,
    /// What the copies lack, for the proxy to add.
    pub logins: Vec<IndexLogin>,
    pub dropped: Dropped,
    /// The path at which pnpm must find its store.
    pub pnpm_store: Option<PathBuf>,
}

fn each(table: &'static [(&str, Format)]) -> impl Iterator<Item = (&'static str, Format)> {
    table.iter().flat_map(|(names, format)| names.split(' ').map(|name| (name, *format)))
}

/// Where the person keeps what is usually at `name` in their home.
fn original(name: &str) -> PathBuf {
    let moved = [(".config/mise/", "MISE_CONFIG_DIR"), (".config/", "XDG_CONFIG_HOME"), (".cargo/", "CARGO_HOME")];
    let moved = moved.into_iter().find_map(|(usual, variable)| {
        let folder = std::env::var_os(variable).filter(|folder| !folder.is_empty())?;
        Some(Path::new(&folder).join(name.strip_prefix(usual)?))
    });
    let maven_option = || {
        let words = shlex::split(&std::env::var("MAVEN_ARGS").ok().filter(|_| name == MAVEN_SETTINGS)?)?;
        let mut words = words.iter().flat_map(|word| word.splitn(2, '='));
        words.find(|word| ["-s", "--settings"].contains(word)).and(words.next()).map(PathBuf::from)
    };
    moved.or_else(maven_option).unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(name))
}

impl ToolSettings {
    /// Reads the person's settings for the workspace at `root`. Commands get the variables in `pass_env` as they are.
    pub fn read_all(root: &Path, pass_env: &[String]) -> Self {
        let mut settings = Self::default();
        let passed = system::environment(redact::variables().collect(), pass_env, root);
        settings.dropped.note_variables(|name| passed.contains_key(OsStr::new(name)));
        for (name, value) in redact::variables() {
            settings.note_paths(&format!("{}={}", name.display(), value.display()));
            settings.note_logins(index_logins::in_paths(&value.to_string_lossy()), &name.display());
            let original = std::env::var(&name).unwrap_or_default();
            settings.note_logins(index_logins::in_addresses(&original, &value.to_string_lossy()), &name.display());
        }
        for (name, format) in each(&INHERITED).chain(each(&AT_HOME)) {
            settings.copy_own(&original(name), name.into(), format, root);
        }
        if !original(MAVEN_SETTINGS).is_file() {
            settings.copies.extend(Format::Maven.redact("<settings/>").map(|text| (MAVEN_SETTINGS.into(), text)));
        }
        settings.choose_pnpm_store(root);
        for (variable, format) in each(&NAMED) {
            let Some(file) = std::env::var_os(variable).map(PathBuf::from) else { continue };
            let copy = Path::new(".config/named").join(variable).with_extension(file.extension().unwrap_or_default());
            let is_copied = settings.copy_own(&file, copy.clone(), format, root);
            settings
                .variables
                .insert(variable.into(), if is_copied { Path::new(HOME).join(copy) } else { file }.into());
        }
        settings.copy_those_above(root);
        tracing::debug!(
            copies = settings.copies.len(),
            logins = settings.logins.len(),
            "the tools' settings were read"
        );
        settings
    }

    /// Copies the files that programs would find in the folders above the workspace.
    fn copy_those_above(&mut self, root: &Path) {
        // Anyone can write to /tmp, and commands have their own.
        for (depth, folder) in root.ancestors().enumerate().skip(1).filter(|(_, folder)| *folder != Path::new("/tmp")) {
            for (name, format) in each(&INHERITED) {
                let file = folder.join(name);
                let copy = PathBuf::from(format!(".config/above/{depth}/{name}"));
                let is_own = file == original(name);
                // Cargo would read the person's own settings twice, and double their lists.
                if !file.is_file() || file.starts_with(root) || is_own && format == Format::Cargo {
                    continue;
                }
                // The folder may belong to a repository, whose link must not fetch some other file of the person's.
                let is_sibling = |real: PathBuf| each(&INHERITED).any(|(name, _)| real == folder.join(name));
                let text = self.read(&file, format, is_own || file.canonicalize().is_ok_and(is_sibling));
                self.copies.push((copy.clone(), text));
                self.links.push((file, Path::new(HOME).join(copy)));
            }
        }
    }

    fn choose_pnpm_store(&mut self, root: &Path) {
        // A command may have written a file in the workspace, and must not choose where something is mounted.
        let files = [pnpm::YAML, ".npmrc", pnpm::RC].map(original).into_iter().filter_map(|it| it.canonicalize().ok());
        let texts = Vec::from_iter(files.filter(|file| !file.starts_with(root)).flat_map(std::fs::read_to_string));
        self.pnpm_store = pnpm::store(root, &texts);
        let Some(store) = &self.pnpm_store else { return };
        for name in [pnpm::RC, pnpm::YAML] {
            match self.copies.iter_mut().find(|(copy, _)| copy == Path::new(name)) {
                Some((_, text)) => *text += &pnpm::setting(name, store),
                None => self.copies.push((name.into(), pnpm::setting(name, store))),
            }
        }
    }

    /// Puts the copies into the sandbox's `home`.
    pub fn install(&self, home: &Path) -> io::Result<()> {
        let manifest = home.with_file_name(MANIFEST);
        let home = Dir::open_ambient_dir(home, cap_std::ambient_authority())?;
        let earlier: Vec<PathBuf> =
            serde_json::from_slice(&std::fs::read(&manifest).unwrap_or_default()).unwrap_or_default();
        let names: Vec<&PathBuf> = self.copies.iter().map(|(name, _)| name).collect();
        for name in earlier.iter().filter(|name| !names.contains(name)) {
            if let Err(error) = home.remove_file(name) {
                tracing::debug!(?name, %error, "an old copy of settings was not removed");
            }
        }
        std::fs::write(manifest, serde_json::to_vec(&names)?)?;
        self.copies.iter().try_for_each(|(name, text)| write_copy(&home, name, text))
    }

    /// Says whether there was such a file.
    fn copy_own(&mut self, file: &Path, copy: PathBuf, format: Format, root: &Path) -> bool {
        if !file.is_file() {
            return false;
        }
        // A command may have written what lies in the workspace, so that chooses no file to copy, mount or login.
        let on_the_way = file.ancestors().flat_map(crate::workspace::places);
        let in_workspace = Vec::from_iter(on_the_way.filter(|place| place.starts_with(root)));
        let text = self.read(file, format, !in_workspace.iter().any(|place| place.is_symlink()));
        if in_workspace.is_empty() {
            self.note_paths(&text);
            let read = |file: &Path| std::fs::read_to_string(file).unwrap_or_default();
            let cargo_tokens = || read(&original(".cargo/credentials.toml")) + &read(&original(".cargo/credentials"));
            self.note_logins(index_logins::in_settings(format, &read(file), &text, cargo_tokens), &file.display());
        }
        self.copies.push((copy, text));
        true
    }

    fn read(&mut self, file: &Path, format: Format, is_trusted: bool) -> String {
        let bytes =
            if is_trusted { std::fs::read(file).map_err(SettingsError::from) } else { Err(SettingsError::Link) };
        let text = bytes.and_then(|bytes| match bytes.contains(&0) {
            // UTF-16, of which no line would be recognised.
            true => Err(SettingsError::Syntax(1)),
            false => {
                let original = String::from_utf8_lossy(&bytes);
                format.redact(&original).inspect(|copy| self.dropped.note_file(format, &original, copy))
            }
        });
        let text = text.unwrap_or_else(|error| {
            let why = format!(
                "Progent cannot pass on the settings in {} ({error}), so their program fails in the sandbox. Mend the \
                file and restart Progent, or use run_outside",
                file.display()
            );
            tracing::debug!(?file, %error, "settings cannot be passed on, so their program will fail");
            let refusal = format.refusal(&why);
            self.faults.push(why);
            refusal
        });
        if matches!(format, Format::Mise | Format::RustToolchain | Format::Versions) {
            return text;
        }
        self.note_logins(index_logins::in_paths(&text), &file.display());
        index_logins::with_stand_ins(&text)
    }

    fn note_logins(&mut self, logins: Vec<IndexLogin>, source: &dyn std::fmt::Display) {
        self.logins.extend(logins.into_iter().map(|login| IndexLogin { source: source.to_string(), ..login }));
    }

    fn note_paths(&mut self, text: &str) {
        for (key, value) in text.lines().filter_map(|line| line.split_once(['=', '>'])) {
            let key = key.trim().to_lowercase().replace('_', "-");
            if PATH_SETTINGS.iter().any(|setting| key.ends_with(setting)) {
                let words = value.split([' ', '"', '\'', ',', '<', '|']).map(|word| word.trim_start_matches("file://"));
                self.paths.extend(words.map(PathBuf::from).filter(|path| path.is_absolute()));
            }
        }
    }

    /// Adds the links above the workspace, but for those in a folder that is `shown` with the original in it.
    pub fn link(&self, mounts: &mut Mounts, shown: &[&Path]) {
        let is_shown = |file: &Path| shown.iter().chain(&system::SYSTEM.map(Path::new)).any(|it| file.starts_with(it));
        for (file, copy) in self.links.iter().filter(|(file, _)| !is_shown(file)) {
            mounts.link(file, copy);
        }
    }

    /// Lays a copy, kept in `scratch`, over each of the system's files that holds a credential or is private.
    pub fn cover_system_files(&mut self, mounts: &mut Mounts, scratch: &Path) -> io::Result<()> {
        for (index, (file, format)) in each(&SYSTEM_WIDE).enumerate() {
            let (Ok(real), Ok(bytes)) = (Path::new(file).canonicalize(), std::fs::read(file)) else { continue };
            let text = String::from_utf8_lossy(&bytes);
            self.note_paths(&text);
            let has_credential = match roxmltree::Document::parse(&text) {
                // Maven's stock file has examples of passwords in its comments.
                Ok(xml) => xml.descendants().filter(|node| !node.is_comment()).any(|node| {
                    ["server", "password"].contains(&node.tag_name().name()) || node.text().is_some_and(has_login)
                }),
                Err(_) => has_login(&text) || ["_auth", "password"].iter().any(|key| text.contains(key)),
            };
            if has_credential || real.metadata()?.mode() & 0o004 == 0 {
                let copy = scratch.join(format!("settings-{index}"));
                std::fs::write(&copy, self.read(&real, format, true))?;
                mounts.show_as(&copy, &real);
            }
        }
        Ok(())
    }

    /// Readies a command. A copy is put back if it has gone, as it has after `rm -r ~/.m2`.
    pub fn apply(&self, home: &Path, environment: &mut Environment) -> io::Result<()> {
        environment.extend(self.variables.clone());
        super::java::point(environment);
        let home = Dir::open_ambient_dir(home, cap_std::ambient_authority())?;
        let mut missing = self.copies.iter().filter(|(name, _)| !home.is_file(name));
        missing.try_for_each(|(name, text)| write_copy(&home, name, text))
    }

    /// Every setting that may name an index.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        let variables = redact::variables().map(|(_, value)| value.to_string_lossy().into_owned());
        self.copies.iter().map(|(_, text)| text.clone()).chain(variables)
    }

    /// What to add to the result of a command that printed `output`.
    pub fn notes(&self, output: &str, ok: bool) -> Vec<String> {
        let login = LOGIN_WANTED.iter().any(|message| output.contains(message)).then(|| {
            "A server seems to want a login (401). Commands get the user's package indexes without their credentials, \
            which Progent adds only to downloads over https, and only if the user agrees. \
            Do not switch to another index: use run_outside if you have that tool, or else the user can run it with \
            !command"
                .to_owned()
        });
        self.faults.iter().filter(|_| !ok).cloned().chain(login).collect()
    }
}

/// Commands own this home, so a link or anything else that is in the way is removed and never followed.
fn write_copy(home: &Dir, name: &Path, text: &str) -> io::Result<()> {
    let folders: Vec<&Path> = name.ancestors().skip(1).filter(|folder| *folder != Path::new("")).collect();
    for folder in folders.into_iter().rev() {
        // This fails in the usual case, where a folder or nothing has the name.
        drop(home.remove_file(folder));
        home.create_dir_all(folder)?;
    }
    // Renamed into place, so that a command of another run never finds the file missing or half written.
    let draft = name.with_extension(fastrand::u64(..).to_string());
    home.open_with(&draft, OpenOptions::new().write(true).create_new(true))?.write_all(text.as_bytes())?;
    if home.symlink_metadata(name).is_ok_and(|found| found.is_dir()) {
        home.remove_dir_all(name)?;
    }
    home.rename(&draft, home, name)
}

fn has_login(text: &str) -> bool {
    without_logins(text) != text || !index_logins::in_paths(text).is_empty()
}
