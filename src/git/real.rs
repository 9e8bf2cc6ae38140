//! Reads a real git folder, whichever way it stores its refs and its index.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::folder::{Content, Folder};
use super::id::{Format, Id};
use super::index::Index;
use super::parts::{Part, ref_of, split};
use super::refs::{self, Refs, checkouts};
use super::run::Git;
use super::settings::Settings;
use crate::workspace::stamp::Stamp;

pub struct Real {
    pub folder: Folder,
    pub git: Git,
    pub format: Format,
    pub is_reftable: bool,
    pub is_bare: bool,
    /// It may lack objects that a remote has promised.
    pub is_partial: bool,
    /// By checkout.
    indexes: HashMap<String, ReadIndex>,
}

#[derive(Clone)]
pub struct ReadIndex {
    pub index: Arc<Index>,
    /// Nothing if there is no file yet.
    pub stamp: Option<Stamp>,
}

impl Real {
    pub fn open(git: &Git, path: &Path) -> io::Result<Self> {
        let folder = Folder::open(path)?;
        let settings = Settings::parse(git, &folder.bytes("config")?.unwrap_or_default())?;
        let has_promisor = settings.remotes().iter().any(|remote| settings.is_on(&format!("remote.{remote}.promisor")));
        Ok(Self {
            folder,
            git: git.on(path),
            format: settings.format(),
            is_reftable: settings.get("extensions.refstorage") == Some("reftable"),
            is_bare: settings.is_on("core.bare"),
            is_partial: has_promisor || settings.get("extensions.partialclone").is_some(),
            indexes: HashMap::new(),
        })
    }

    /// Makes an empty repository in the empty folder at `path`.
    pub fn create(git: &Git, path: &Path, format: Format) -> io::Result<Self> {
        let folder = Folder::open(path)?;
        for inside in ["objects/info", "objects/pack", "refs"] {
            folder.dir.create_dir_all(inside)?;
        }
        folder.dir.write("HEAD", "ref: refs/heads/main\n")?;
        let extension = "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n";
        folder.dir.write("config", if format == Format::Sha256 { extension } else { "" })?;
        Self::open(git, path)
    }

    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// A git that has the checkout's `HEAD` and index.
    pub fn git_in(&self, checkout: &str) -> Git {
        self.git.on(&self.path().join(checkout))
    }

    /// Whether the file at this absolute path holds the blob. With no blob, whether it is missing.
    pub fn is_on_disk(&self, file: &Path, blob: Option<&Id>) -> bool {
        Content::at(file).is_ok_and(|content| self.format.holds(blob, content.as_ref().map(Content::bytes)))
    }

    pub fn settings(&self) -> io::Result<Settings> {
        Settings::parse(&self.git, &self.folder.bytes("config")?.unwrap_or_default())
    }

    pub fn refs(&self) -> io::Result<Refs> {
        if !self.is_reftable {
            return Ok(refs::read(&self.folder)?.refs);
        }
        let mut all = Refs::new();
        for checkout in checkouts(&self.folder)? {
            let git = self.git_in(&checkout);
            let format = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)";
            let listed = git.lines(&["for-each-ref", "--include-root-refs", format], "")?;
            for (name, value) in listed.iter().filter_map(|line| line.split_once(' ')) {
                let owner = if refs::Kind::of(name).is_lasting() { "" } else { &checkout };
                all.insert(format!("{owner}{name}"), value.to_owned());
            }
            // A branch with no commit yet is not listed.
            let branch = git.answer(&["symbolic-ref", "HEAD"]);
            all.extend(branch.map(|branch| (format!("{checkout}HEAD"), format!("ref: {branch}"))));
        }
        Ok(all)
    }

    /// Those of the named refs that exist.
    pub fn some_refs<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> io::Result<Refs> {
        if !self.is_reftable {
            return Ok(refs::read_some(&self.folder, names)?.refs);
        }
        let mut table = self.refs()?;
        Ok(names.into_iter().filter_map(|name| table.remove_entry(name)).collect())
    }

    /// A file of the git folder. A reftable's reflogs are given as files too.
    pub fn read(&self, path: &str) -> io::Result<Option<Content>> {
        if !self.is_reftable || !matches!(Part::of(path), Part::Reflog | Part::Stashes) {
            return self.folder.read(path);
        }
        let name = ref_of(path);
        let (checkout, name) = split(&name);
        let arguments =
            ["log", "-g", "--no-show-signature", "--date=raw", "--format=%H%x09%gn <%ge>%x09%gd%x09%gs", name, "--"];
        // It fails if there is no such ref.
        let listed = self.git_in(checkout).lines(&arguments, "").unwrap_or_default();
        let mut old = "0".repeat(self.format.length() * 2);
        let mut text = String::new();
        for line in listed.iter().rev() {
            let [new, who, selector, message] = Vec::from_iter(line.splitn(4, '\t'))[..] else { continue };
            let time = selector.rsplit('{').next().unwrap_or_default().trim_end_matches('}');
            text += &format!("{old} {new} {who} {time}\t{message}\n");
            new.clone_into(&mut old);
        }
        Ok((!text.is_empty()).then(|| Content::file(text)))
    }

    pub fn index(&mut self, checkout: &str) -> io::Result<ReadIndex> {
        let name = format!("{checkout}index");
        let stamp = Stamp::at(&self.path().join(&name));
        if let Some(known) = self.indexes.get(checkout).filter(|known| known.stamp == stamp) {
            return Ok(known.clone());
        }
        let index = match self.folder.bytes(&name)? {
            None => Index::empty(self.format),
            Some(bytes) => match Index::parse(bytes, self.format) {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => self.expanded(checkout)?,
                parsed => parsed?,
            },
        };
        Ok(self.remember_index(checkout, Arc::new(index), stamp))
    }

    pub fn remember_index(&mut self, checkout: &str, index: Arc<Index>, stamp: Option<Stamp>) -> ReadIndex {
        let read = ReadIndex { index, stamp };
        self.indexes.insert(checkout.to_owned(), read.clone());
        read
    }

    /// Has git rewrite a copy of a split or sparse index as a plain one.
    fn expanded(&self, checkout: &str) -> io::Result<Index> {
        let draft = tempfile::tempdir()?;
        let file = draft.path().join("index");
        io::copy(&mut self.folder.open_file(format!("{checkout}index"))?, &mut std::fs::File::create(&file)?)?;
        // In a working tree with no files, git has nothing to run a filter on.
        let git = self.git_in(checkout).with("GIT_INDEX_FILE", &file).with("GIT_WORK_TREE", draft.path());
        git.output(&["-c", "index.sparse=false", "update-index", "--no-split-index", "--force-write-index"], "")?;
        Index::parse(std::fs::read(file)?, self.format)
    }
}
