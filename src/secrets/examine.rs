//! Reads a file and says what it holds, once for each version of it.
//!
//! Invariant: a file that a command could read and that cannot be examined counts as a secret.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, CWD, FileType, OFlags, Statx, StatxFlags};

use super::kinds::{self, Credential};
use crate::common::secret_values::SecretValues;
use crate::common::state::lock;
use crate::workspace::credentials::{may_hold_logins, without_logins};
use crate::workspace::modes::open_unreadable;
use crate::workspace::stamp::{Stamp, now};
use crate::workspace::{MAX_FILE_BYTES, open_in};

/// A larger file is not examined, and the file tools do not read it either.
pub const MAX_EXAMINED_BYTES: u64 = MAX_FILE_BYTES as u64;
const MAX_SMALL_BYTES: u64 = 64 << 10;
/// As for git, a file with no zero byte this far is text.
const SNIFF_BYTES: usize = 8000;
/// A shorter value would be struck from ordinary output too.
const MIN_STRUCK_BYTES: usize = 8;
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// Where a file is read from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A name in an open folder. A symlink is not followed.
    Named(BorrowedFd<'a>, &'a Path),
    Open(&'a File),
}

/// What to look for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Everything,
    /// A file that is not text, or is larger than settings and scripts are, is left alone.
    EverythingInSmallText,
    KeysInText,
    /// As `KeysInText`, in one of git's own files, which are shown without their logins.
    KeysBesideLogins,
}

/// What is in a file, before it is known whether that is a secret.
#[derive(Clone)]
pub enum Finding {
    Nothing,
    Key,
    Credentials { found: Arc<[Credential]>, inode: u64 },
}

pub struct Examiner {
    values: SecretValues,
    /// By device and inode.
    examined: Mutex<HashMap<(u32, u32, u64), Examined>>,
}

struct Examined {
    stamp: Stamp,
    search: Search,
    finding: Finding,
}

impl<'a> Source<'a> {
    pub fn at(absolute: &'a Path) -> Self {
        Self::Named(CWD, absolute)
    }

    fn status(self) -> io::Result<Statx> {
        Ok(match self {
            Self::Named(folder, name) => {
                rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS)
            }
            Self::Open(file) => rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS),
        }?)
    }

    /// Gives no content for a file that is not text, if `text_only`.
    fn read(self, size: usize, text_only: bool) -> io::Result<Vec<u8>> {
        let file = match self {
            Self::Named(folder, name) => &match open_in(folder, name, OFlags::empty()) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    open_unreadable(&open_in(folder, name, OFlags::PATH)?.into())?
                }
                opened => opened?,
            },
            Self::Open(file) => file,
        };
        let mut content = Vec::new();
        let mut wanted = if text_only { size.min(SNIFF_BYTES) } else { size };
        while content.len() < wanted {
            let start = content.len();
            content.resize(wanted, 0);
            // A command may get this descriptor, so its position must stay at the start.
            let read = file.read_at(&mut content[start..], start as u64)?;
            content.truncate(start + read);
            if text_only && start == 0 && !is_text(&content) {
                return Ok(Vec::new());
            }
            wanted = if read == 0 { start } else { size };
        }
        Ok(content)
    }
}

impl Examiner {
    pub fn new(values: SecretValues) -> Self {
        Self { values, examined: Mutex::default() }
    }

    /// `file` is the absolute path of what `source` reads.
    pub fn examine(&self, file: &Path, source: Source<'_>, search: Search) -> Finding {
        let is_for_keys = matches!(search, Search::KeysInText | Search::KeysBesideLogins);
        if is_for_keys && self.values.keys().is_empty() {
            return Finding::Nothing;
        }
        // What has no status cannot be opened either.
        let Ok(status) = source.status() else { return Finding::Nothing };
        let is_regular = FileType::from_raw_mode(status.stx_mode.into()) == FileType::RegularFile;
        let most = if search == Search::EverythingInSmallText { MAX_SMALL_BYTES } else { MAX_EXAMINED_BYTES };
        if !is_regular || !(1..=most).contains(&status.stx_size) {
            return Finding::Nothing;
        }
        let id = (status.stx_dev_major, status.stx_dev_minor, status.stx_ino);
        let stamp = Stamp::of_statx(&status);
        if let Some(known) = lock(&self.examined).get(&id).filter(|it| it.stamp == stamp && it.search == search) {
            return known.finding.clone();
        }
        let read_at = now();
        let is_own = status.stx_uid == rustix::process::geteuid().as_raw();
        let finding = match source.read(status.stx_size as usize, search != Search::Everything) {
            Ok(content) => self.find(file, &content, search, status.stx_ino),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Finding::Nothing,
            // A command has our user, so it can neither read this file nor change its mode.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_own => return Finding::Nothing,
            Err(error) => {
                tracing::debug!(?file, %error, "a file cannot be examined, so it counts as a secret");
                return Finding::Credentials {
                    found: [Credential::new("unreadable", b"")].into(),
                    inode: status.stx_ino,
                };
            }
        };
        // A file that was written just now could change again and keep its stamp.
        if stamp.is_settled(read_at) {
            lock(&self.examined).insert(id, Examined { stamp, search, finding: finding.clone() });
        }
        finding
    }

    fn find(&self, file: &Path, content: &[u8], search: Search, inode: u64) -> Finding {
        if self.values.is_key_in(&as_single_bytes(content)) {
            let shown = (search == Search::KeysBesideLogins).then(|| without_logins(content)).flatten();
            return if shown.is_none_or(|it| self.values.is_key_in(&it)) { Finding::Key } else { Finding::Nothing };
        } else if matches!(search, Search::KeysInText | Search::KeysBesideLogins) {
            return Finding::Nothing;
        }
        let mut found = credentials_in(file, content);
        if is_gits_own(file) && without_logins(content).is_some() {
            found.insert(0, Credential::new("git_login", content));
        }
        if found.is_empty() { Finding::Nothing } else { Finding::Credentials { found: found.into(), inode } }
    }
}

/// Programs and archives carry made-up credentials that nobody could take out, so only text is searched.
pub fn credentials_in(file: &Path, content: &[u8]) -> Vec<Credential> {
    if !is_text(content) {
        return Vec::new();
    }
    let text = as_single_bytes(content);
    kinds::find(&text, kinds::is_prose_or_code(file))
        .into_iter()
        .map(|(kind, value)| Credential::new(kind, value))
        .collect()
}

/// What to strike from results if a command may read the file. A private key is struck line by line.
pub fn credential_values(file: &Path, content: &[u8]) -> Vec<String> {
    let text = as_single_bytes(content);
    let mut values = Vec::new();
    for (_, value) in kinds::find(&text, kinds::is_prose_or_code(file)) {
        let lines = String::from_utf8_lossy(value).replace("\\n", "\n");
        values.extend(lines.split_whitespace().filter(|line| line.len() >= MIN_STRUCK_BYTES).map(str::to_owned));
    }
    values
}

fn is_utf_16(content: &[u8]) -> bool {
    UTF_16_MARKS.iter().any(|mark| content.starts_with(mark))
}

fn is_text(content: &[u8]) -> bool {
    is_utf_16(content) || memchr::memchr(0, &content[..content.len().min(SNIFF_BYTES)]).is_none()
}

/// Credentials are ASCII, which UTF-16 writes with a zero beside each byte.
fn as_single_bytes(content: &[u8]) -> Cow<'_, [u8]> {
    if is_utf_16(content) { content[2..].iter().copied().filter(|byte| *byte != 0).collect() } else { content.into() }
}

/// Whether git may keep a login in the file, as in the config of a bare repository.
fn is_gits_own(file: &Path) -> bool {
    let is_git_folder = |folder: &Path| folder.join("HEAD").is_file() && folder.join("refs").is_dir();
    may_hold_logins(file) && file.ancestors().skip(1).any(is_git_folder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::lease::{Exclusive, patiently};

    #[test]
    fn a_file_that_is_leased_for_a_moment_is_no_secret() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("INSTALLER");
        std::fs::write(&file, "pip\n").unwrap();
        let lease = Exclusive::take(File::open(&file).unwrap()).unwrap();
        let holder = std::thread::spawn(move || patiently(|| lease.is_wanted().then_some(())));

        let finding = Examiner::new(SecretValues::default()).examine(&file, Source::at(&file), Search::Everything);
        assert!(matches!(finding, Finding::Nothing));
        holder.join().unwrap();
    }
}
