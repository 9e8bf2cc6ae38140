//! Decides what a private copy holds for one file of the real git folder, and writes that.
//!
//! Logins and keys are taken out, and a file that the policy hides, or that quotes such a file, gets a stand-in.

use std::io;
use std::path::{Path, PathBuf};

use super::copy::{ALTERNATES, Conditions, Given, PrivateCopy};
use super::folder::{Bytes, Content};
use super::id::STAND_IN;
use super::masking::SPARSE_SETTINGS;
use super::parts::{Part, is_mail, is_object, split};
use super::store::{as_judged, place_of};
use crate::common::secret_values::SecretValues;
use crate::workspace::credentials::without_logins;

impl PrivateCopy {
    /// Brings the file `name` up to date, or removes it if commands are not to have it.
    pub(super) fn give(&mut self, name: &str, part: Part, conditions: &Conditions<'_>) -> io::Result<()> {
        let path = Path::new(name);
        let is_shown = match part {
            Part::Objects if name == ALTERNATES => return self.put(path, Some(self.alternates(conditions)?)),
            Part::Objects if self.linked_lfs.contains(name) => {
                let target = place_of(self.real.path()).join(name).into_os_string();
                return self.put(path, Some(Content::Link(Bytes(target.into_encoded_bytes()))));
            }
            // It has not been carried back yet, or is not worth a privilege that the command lacked.
            Part::Objects if is_object(name) => return Ok(()),
            Part::Module if self.mount_points.iter().any(|inner| inner.starts_with(path)) => return Ok(()),
            Part::Private => return Ok(()),
            Part::Objects | Part::Module | Part::Index => false,
            Part::Other => conditions.included.contains(&self.real.path().join(name)),
            // The state of another checkout is that checkout's business.
            Part::Progress => self.location.checkouts.contains_key(split(name).0),
            _ => true,
        };
        let real = if is_shown { self.real.read(name)? } else { None };
        if self.files.get(name).is_some_and(|given| given.real == real) {
            return Ok(());
        }
        let copy = self.for_commands(name, part, real.as_ref(), conditions);
        self.put(path, copy.clone())?;
        if part == Part::Reflog {
            self.reflog_lengths.insert(name.to_owned(), copy.map_or(0, |reflog| reflog.bytes().len()));
        } else if copy.is_some() {
            self.files.insert(name.to_owned(), Given { copy, real });
        } else {
            self.files.remove(name);
        }
        Ok(())
    }

    /// What commands find in the place of a real file: a stand-in, or its content without secrets.
    fn for_commands(
        &self,
        name: &str,
        part: Part,
        real: Option<&Content>,
        conditions: &Conditions<'_>,
    ) -> Option<Content> {
        if let Some(real) = real {
            if conditions.layers.hides_in_git(&as_judged(conditions.workspace, &self.real.path().join(name))) {
                return Some(Content::file(STAND_IN));
            }
            if is_mail(name) && self.quotes_hidden_file(split(name).0, real, conditions) {
                // A rebase needs only the first line, which names the commit.
                let text = real.text();
                let first_line = text.lines().next().filter(|line| line.starts_with("From ")).unwrap_or_default();
                return Some(Content::file(format!("{first_line}\n\n{STAND_IN}")));
            }
        }
        self.as_shown(name, part, real).map(|shown| without_keys(shown, conditions.secrets))
    }

    /// A patch that git cannot read may be about any file.
    fn quotes_hidden_file(&self, checkout: &str, mail: &Content, conditions: &Conditions<'_>) -> bool {
        let top = self.location.checkouts.get(checkout).map_or(conditions.workspace, PathBuf::as_path);
        let Ok(paths) = self.real.git.paths_in_mail(mail.bytes()) else { return true };
        paths.iter().any(|path| conditions.layers.hides(&as_judged(conditions.workspace, &top.join(path))))
    }

    /// A real file without its logins, and with the settings and patterns that only the copy needs.
    fn as_shown(&self, name: &str, part: Part, real: Option<&Content>) -> Option<Content> {
        if let Some((checkout, patterns)) = &self.sparse
            && name == format!("{checkout}info/sparse-checkout")
        {
            return Some(Content::file(patterns.as_str()));
        } else if part == Part::Exclude {
            let rules = real.filter(|real| !real.is_link()).map(Content::bytes).unwrap_or_default();
            return Some(Content::file([self.ignore_rules.as_bytes(), rules].concat()));
        }
        let real = real?;
        if real.is_link() || part == Part::Hook || name.contains("rebase-") {
            return Some(real.clone());
        }
        let mut bytes = without_logins(real.bytes()).unwrap_or_else(|| real.bytes().to_vec());
        if name == "config" {
            // The copy keeps its refs in files, whatever the real folder does.
            let lines = bytes.split_inclusive(|byte| *byte == b'\n');
            let kept = lines.filter(|line| !line.trim_ascii().to_ascii_lowercase().starts_with(b"refstorage"));
            bytes = Vec::from_iter(kept).concat();
            if self.sparse.is_some() {
                bytes.extend(SPARSE_SETTINGS.bytes());
            }
        }
        Some(Content::File(Bytes(bytes)))
    }

    /// The store, and those that the real folder borrows from and that have a copy in their place or are out of sight.
    fn alternates(&self, conditions: &Conditions<'_>) -> io::Result<Content> {
        let objects = self.real.path().join("objects");
        let listed = self.real.folder.read(ALTERNATES)?.map(|content| content.text().into_owned()).unwrap_or_default();
        let others = listed.lines().filter_map(|line| objects.join(line).canonicalize().ok());
        let others = others.filter(|store| *store != objects && !conditions.merged.contains(store));
        let all = [place_of(self.real.path()).join("objects")].into_iter().chain(others);
        Ok(Content::file(String::from_iter(all.map(|store| format!("{}\n", store.display())))))
    }
}

/// A key may stand anywhere in git's own files, as in a hook or a paused patch.
fn without_keys(content: Content, secrets: &SecretValues) -> Content {
    if !secrets.is_key_in(content.bytes()) {
        return content;
    }
    let struck = Bytes(secrets.without_keys(content.text().to_string()).into_bytes());
    if matches!(content, Content::Executable(_)) { Content::Executable(struck) } else { Content::File(struck) }
}
