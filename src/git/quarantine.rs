//! Takes the new objects of a private copy into a folder of Progent's own, where they wait for the verdict.
//!
//! Git in a sandbox packs them, and git outside unpacks them as it would a stranger's push. So each has the id of its
//! content, is well-formed, and names only objects that exist.
//!
//! Invariant: objects are only ever added to the real store.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use super::copy::PrivateCopy;
use super::folder::{Content, Folder};
use super::id::{Format, Id};
use super::parts::{lfs_object, loose_object, pack_index};
use super::run::{BULK_TIME, Git, as_lines};
use super::store::{ids_in, link};
use crate::common::state::hex;
use crate::workspace::programs::{self, input_of, read_all};

/// From this many objects on, they are kept as a pack. Git's own limit is the same.
const UNPACK_LIMIT: usize = 100;
/// The flaws that old, well-known histories have, and that git itself fetches without a word.
const OLD_FLAWS: &str = "zeroPaddedFilemode badFilemode badTimezone badEmail missingEmail badDate badDateOverflow \
    zeroPaddedDate missingSpaceBeforeDate missingSpaceBeforeEmail missingNameBeforeEmail badName missingTaggerEntry \
    badTagName multipleAuthors";

pub struct Quarantine {
    folder: tempfile::TempDir,
    /// It sees the real repository with these objects.
    pub git: Git,
    /// The objects that the real repository does not have yet.
    pub ids: HashSet<Id>,
}

/// Where a copy's objects come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Made,
    Fetched,
    /// The repository is new, and takes all that its refs reach.
    Cloned,
}

impl Quarantine {
    /// `shallow` is the list of commits without parents that is to hold.
    pub fn new(copy: &PrivateCopy, run_folder: &Path, shallow: Option<&Content>) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(run_folder)?;
        let objects = folder.path().join("objects");
        ["info", "pack"].iter().try_for_each(|inside| fs::create_dir_all(objects.join(inside)))?;
        fs::write(objects.join("info/alternates"), copy.real.path().join("objects").as_os_str().as_encoded_bytes())?;
        let git = copy.real.git.clone().with("GIT_OBJECT_DIRECTORY", objects);
        let mut quarantine = Self { folder, git, ids: HashSet::new() };
        shallow.map_or(Ok(()), |shallow| quarantine.set_shallow(shallow))?;
        Ok(quarantine)
    }

    pub fn set_shallow(&mut self, shallow: &Content) -> io::Result<()> {
        let file = self.folder.path().join("shallow");
        self.git = self.git.clone().with("GIT_SHALLOW_FILE", &file);
        fs::write(file, shallow.bytes())
    }

    /// Takes in the objects of the copy's `files`. `confined` is a git in a sandbox that holds the copy.
    pub fn receive(
        &mut self,
        copy: &PrivateCopy,
        files: &[String],
        origin: Origin,
        confined: impl FnOnce() -> io::Result<Command>,
    ) -> io::Result<()> {
        let mut own = Vec::new();
        for file in files {
            let in_store = file.strip_prefix("objects/").unwrap_or_default();
            if loose_object(in_store).is_some() || pack_index(in_store).is_some() {
                own.extend(ids_in(&copy.folder, file, copy.real.format)?.unwrap_or_default());
            } else if let Some(id) = file.strip_prefix("lfs/objects/").and_then(lfs_object) {
                self.receive_lfs(&copy.folder, file, id)?;
            }
        }
        if own.is_empty() && origin != Origin::Cloned {
            return Ok(());
        }
        // Git would wait for ever at a pipe.
        if let Some(file) = files.iter().find(|file| !copy.folder.dir.is_file(file)) {
            return Err(io::Error::other(format!("{file} is no regular file")));
        }
        let mut confined = confined()?;
        confined.args(["pack-objects", "--stdout", "--quiet", "--window=0", "--delta-base-offset"]);
        let wanted = if origin == Origin::Cloned {
            confined.args(["--all", "--missing=allow-promisor"]);
            String::new()
        } else {
            confined.arg("--local");
            as_lines(&own)
        };
        let allowances = OLD_FLAWS.split_whitespace().map(|flaw| format!("{flaw}=ignore"));
        let strict = match origin {
            Origin::Made => "--strict".to_owned(),
            _ => format!("--strict={}", Vec::from_iter(allowances).join(",")),
        };
        let is_promised = files.iter().any(|file| file.ends_with(".promisor"));
        let arguments = match (copy.real.is_partial || origin == Origin::Cloned && is_promised, is_promised) {
            // A partial clone lacks objects by design, so its links are checked with its refs.
            (true, true) => vec!["index-pack", "--stdin", "--fsck-objects", "--promisor"],
            (true, false) => vec!["index-pack", "--stdin", "--fsck-objects"],
            _ if own.len() < UNPACK_LIMIT && origin != Origin::Cloned => vec!["unpack-objects", "-q", &strict],
            _ => vec!["index-pack", "--stdin", &strict],
        };
        let git = self.git.patient();
        let mut unpacked = Ok(Vec::new());
        let packed = programs::run(confined, input_of(wanted.as_bytes())?, BULK_TIME, |pack| {
            // Git also writes objects that it has already, and a command could do so to pass them off as its own.
            let known = copy.real.git.patient().objects(&own)?;
            self.ids = own.iter().zip(known).filter(|(_, known)| known.is_none()).map(|(id, _)| id.clone()).collect();
            unpacked = git.stream(&arguments, pack, read_all);
            Ok(())
        });
        // When one side fails, so does the other, and only one of them can say why.
        match (packed, unpacked) {
            (Err(error), _) if !error.to_string().is_empty() => Err(error),
            (packed, unpacked) => unpacked.and(packed),
        }
    }

    fn receive_lfs(&self, copy: &Folder, file: &str, id: &str) -> io::Result<()> {
        let path = self.folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        io::copy(&mut copy.open_file(file)?, &mut File::create(&path)?)?;
        // Our copy is what is checked, since a background command could still change its own.
        let mut hasher = Format::Sha256.hasher();
        io::copy(&mut File::open(&path)?, &mut hasher)?;
        if hex(&hasher.finish()) == id { Ok(()) } else { Err(io::Error::other(format!("{file} is damaged"))) }
    }

    /// Adds the objects to the real git folder, and gives the paths of their files.
    pub fn release(&self, real: &Path) -> io::Result<Vec<String>> {
        let mut walk = ignore::WalkBuilder::new(self.folder.path());
        let files = walk.standard_filters(false).build().flatten().map(ignore::DirEntry::into_path);
        let names = files.filter_map(|file| Some(file.strip_prefix(self.folder.path()).ok()?.to_str()?.to_owned()));
        let mut names = Vec::from_iter(names.filter(|name| super::copy::is_object(name)));
        // Git finds a pack by its index, so that comes last.
        names.sort_by_key(|name| name.ends_with(".idx"));
        for name in &names {
            link(&self.folder.path().join(name), &real.join(name))?;
        }
        Ok(names)
    }
}
