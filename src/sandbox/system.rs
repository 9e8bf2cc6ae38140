//! What a command sees outside the workspace: system folders, the person's toolchains, and a few variables.
//!
//! Folders and variables come from allow-lists, and from what the programs on the person's `PATH` need.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use crate::workspace::programs::Environment;
use crate::workspace::programs::Program;

pub const SYSTEM: [&str; 10] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix", "/snap"];

/// Folders that hold whole toolchains and no credentials, with the variable that finds each from another home.
const MANAGERS: [(&str, &str); 15] = [
    (".rustup", "RUSTUP_HOME"),
    (".pyenv", "PYENV_ROOT"),
    (".rbenv", "RBENV_ROOT"),
    (".nvm", "NVM_DIR"),
    (".volta", "VOLTA_HOME"),
    (".asdf", "ASDF_DATA_DIR"),
    (".sdkman", "SDKMAN_DIR"),
    (".local/share/mise", "MISE_DATA_DIR"),
    (".local/share/uv/python", "UV_PYTHON_INSTALL_DIR"),
    ("sdk/go", "GOROOT"),
    (".jdk", "JAVA_HOME"),
    (".jenv", "JENV_ROOT"),
    (".nodenv", "NODENV_ROOT"),
    (".goenv", "GOENV_ROOT"),
    (".asdf", "ASDF_DIR"),
];

/// What the programs in a `bin` folder need from beside it.
const SIBLINGS: [&str; 7] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "Cellar"];

/// Variables that name a certificate file or folder.
const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT \
    GIT_SSL_CAINFO CARGO_HTTP_CAINFO";
const HARMLESS: &str = "LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME RUSTUP_TOOLCHAIN RUST_BACKTRACE \
    PYTHONDONTWRITEBYTECODE CC CXX PKG_CONFIG_PATH";

/// Nothing waits for a key or opens a pager or an editor. Without `SHELL`, bash would look the user up each time.
/// Nor does a package manager look for a newer version of itself, which would be a question about a host.
const UNATTENDED: [(&str, &str); 11] = [
    ("npm_config_update_notifier", "false"),
    ("pnpm_config_update_notifier", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("SHELL", "/bin/bash"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PYTHONUNBUFFERED", "1"),
];

/// The variables of every command: an allow-list of the person's, those `chosen` for tools, and those in `also`.
///
/// The workspace's virtual environment comes first on `PATH`.
pub fn environment(chosen: Environment, also: &[String], root: &Path) -> Environment {
    let inherited = |name: &str| Some((OsString::from(name), std::env::var_os(name)?));
    let names = HARMLESS.split(' ').chain(CERTIFICATES.split(' ')).chain(MANAGERS.map(|(_, name)| name));
    let mut all: Environment = UNATTENDED.map(|(name, value)| (name.into(), value.into())).into();
    all.extend(managers().map(|(path, name)| (name.into(), path.into())));
    all.extend(chosen);
    all.extend(names.chain(also.iter().map(String::as_str)).filter_map(inherited));
    let mut path: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    if let Some(environment) = virtual_environment(root) {
        path.insert(0, environment.join("bin"));
        all.insert("VIRTUAL_ENV".into(), environment.into());
    }
    if all.contains_key(std::ffi::OsStr::new("MISE_DATA_DIR")) {
        // The person's record of trusted projects stays outside, and mise would refuse the project's own versions.
        all.insert("MISE_TRUSTED_CONFIG_PATHS".into(), root.into());
    }
    all.extend(std::env::join_paths(path).map(|path| ("PATH".into(), path)));
    all
}

/// The variables of a sandbox in which Progent runs git by itself.
pub fn bare_environment(root: &Path) -> Environment {
    let path = std::env::join_paths(search_path(root)).unwrap_or_default();
    [("PATH".into(), path), ("HOME".into(), "/tmp".into())].into()
}

pub fn virtual_environment(root: &Path) -> Option<PathBuf> {
    [".venv", "venv"].into_iter().map(|name| root.join(name)).find(|folder| folder.join("pyvenv.cfg").is_file())
}

/// A command with no sandbox around it. It still gets no key.
///
/// Bash is a vetted program and reads no start-up file. It starts `words` as the given variables have it.
pub fn unconfined(
    bash: &Program,
    words: &[String],
    environment: Environment,
    folder: &Path,
) -> std::io::Result<tokio::process::Command> {
    // Otherwise it could read them from our own environment under /proc.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let names = "HOME TMPDIR CARGO_HOME http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY".split(' ');
    let mut command = tokio::process::Command::from(bash.command());
    match words {
        [first, rest @ ..] if first == "bash" => command.args(rest),
        _ => command.args(["--norc", "-c", "exec \"$@\"", "bash"]).args(words),
    };
    command.current_dir(folder).env_clear().envs(environment);
    command.envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))));
    Ok(command)
}

/// The folder of each version manager that the person has, with the variable that names it.
fn managers() -> impl Iterator<Item = (PathBuf, &'static str)> {
    MANAGERS.into_iter().filter_map(|(usual, name)| {
        let at_home = || std::env::home_dir().map(|home| home.join(usual)).filter(|path| path.is_dir());
        let path = std::env::var_os(name).map(PathBuf::from).or_else(at_home).or_else(|| manager_on_path(usual))?;
        path.is_dir().then_some((path, name))
    })
}

/// The folder named `usual` above one on `PATH`. Shown whole, it takes one mount and not one for each of its folders.
fn manager_on_path(usual: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let mut folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.find_map(|folder| folder.ancestors().find(|above| above.ends_with(usual)).map(Path::to_owned))
}

/// A folder of gems that also holds the key for publishing them is shown only in parts.
fn gem_folders() -> Vec<PathBuf> {
    let lists = ["GEM_HOME", "GEM_PATH"].map(|name| std::env::var_os(name).unwrap_or_default());
    let mut shown = Vec::new();
    for folder in lists.iter().flat_map(std::env::split_paths) {
        if folder.join("credentials").exists() {
            shown.extend(["bin", "bundler", "extensions", "gems", "specifications"].map(|part| folder.join(part)));
        } else {
            shown.push(folder);
        }
    }
    shown
}

/// The folders on the person's `PATH` that lie outside the workspace.
pub fn search_path(workspace: &Path) -> Vec<PathBuf> {
    let outside = |folder: &PathBuf| {
        folder.is_absolute()
            && folder.canonicalize().is_ok_and(|real| !real.starts_with(workspace))
            && !folder.starts_with(workspace)
    };
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).filter(outside).collect()
}

/// Where a toolchain's program lies. Only [`crate::workspace::programs`] finds one that may be run.
pub fn find_program(name: &str, workspace: &Path) -> Option<PathBuf> {
    search_path(workspace).into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// What to show read-only so that the programs on `PATH` work, with what their settings have `named`.
/// Never the home folder or one that holds it.
pub fn toolchains(workspace: &Path, named: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let is_system = |path: &Path| SYSTEM.iter().any(|system| path.starts_with(system));
    let mut shown: BTreeSet<PathBuf> = managers().map(|(path, _)| path).collect();
    shown.extend(CERTIFICATES.split(' ').filter_map(std::env::var_os).map(PathBuf::from));
    shown.extend(named.iter().cloned().chain(gem_folders()));
    let mut folders = search_path(workspace);
    // Installers such as pipx put only a link on PATH.
    let entries =
        folders.iter().filter(|folder| !is_system(folder)).flat_map(|f| f.read_dir().into_iter().flatten().flatten());
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    for target in links.filter_map(|link| link.path().canonicalize().ok()).filter(|t| t.is_file()).collect::<Vec<_>>() {
        folders.extend(target.parent().filter(|folder| folder.ends_with("bin")).map(Path::to_owned));
        shown.insert(target);
    }
    // Go needs all of the folder that it was unpacked into, wherever that is.
    let go = find_program("go", workspace).and_then(|go| go.canonicalize().ok());
    let go_root = go.as_deref().and_then(|go| go.ancestors().nth(2)).filter(|root| root.join("src/runtime").is_dir());
    shown.extend(go_root.map(Path::to_owned));
    for folder in folders {
        if let Some(prefix) = folder.parent().filter(|prefix| folder.ends_with("bin") && *prefix != home) {
            // Other programs keep their data, logins included, in ~/.local/share.
            shown.extend(SIBLINGS.map(|name| prefix.join(name)).into_iter().filter(|p| !p.ends_with(".local/share")));
        }
        shown.insert(folder);
    }
    let mut outermost: Vec<PathBuf> = Vec::new();
    for path in shown {
        let fit = path.canonicalize().is_ok_and(|real| {
            !home.starts_with(&real) && !workspace.starts_with(&real) && !real.starts_with(workspace)
        });
        if fit
            && path.is_absolute()
            && !is_system(&path)
            && !outermost.last().is_some_and(|outer| path.starts_with(outer))
        {
            outermost.push(path);
        }
    }
    outermost
}

/// What the system keeps from other users, which a command run as root could otherwise read.
pub fn secrets() -> Vec<PathBuf> {
    if !rustix::process::geteuid().is_root() {
        return Vec::new();
    }
    let entries =
        ["/etc", "/etc/ssh", "/etc/ssl"].into_iter().flat_map(|f| std::fs::read_dir(f).into_iter().flatten().flatten());
    let private = |entry: &std::fs::DirEntry| entry.metadata().is_ok_and(|m| m.mode() & 0o004 == 0 && m.len() > 0);
    entries.filter(private).map(|entry| entry.path()).collect()
}
