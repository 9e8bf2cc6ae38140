//! Takes the new objects of a private copy into a folder of Progent's own, where they wait for the verdict.
//!
//! They are packed, by git in a sandbox unless all are `loose`, and git outside unpacks them as it would a stranger's
//! push. So each has the id of its content, is well-formed, and names only objects that exist.
//!
//! Invariant: objects are only ever added to the real store.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use super::changed::Changed;
use super::copy::{ALTERNATES, PrivateCopy};
use super::folder::{Content, Folder};
use super::id::{Format, Id, is_id};
use super::loose;
use super::parts::{is_object, lfs_object, loose_object, pack_index};
use super::query::SUBMODULE_MODE;
use super::real::Real;
use super::run::{BULK_TIME, Git, as_lines};
use super::shallow::{Boundaries, SHALLOW};
use super::step::Move;
use super::store_files::{ids_in, link};
use super::witness::Witness;
use crate::common::state::{about, hex};
use crate::sandbox::Mounts;
use crate::workspace::programs::{self, input_of, read_all};

/// Where the git that packs a copy's objects finds them.
const PACKED_FROM: &str = "/sandbox/repository";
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
    /// The change to the file `shallow`, without which the objects make no sense.
    pub shallow: Option<Move<Content>>,
}

/// What it takes to have git read a copy's objects in a sandbox.
#[derive(Clone, Copy)]
pub struct Packer<'a> {
    pub witness: &'a dyn Witness,
    pub run_folder: &'a Path,
    /// The stores of all copies.
    pub stores: &'a Mounts,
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
    /// Takes in the objects of the copy, and takes the change to `shallow` out of `changed`.
    pub fn receive(packer: Packer<'_>, copy: &PrivateCopy, changed: &mut Changed, origin: Origin) -> io::Result<Self> {
        let mut quarantine = Self::new(&copy.real, packer.run_folder)?;
        let boundaries = changed.step.files.remove(SHALLOW).map(Boundaries::new);
        if let Some(boundaries) = &boundaries {
            quarantine.set_shallow(&boundaries.claimed())?;
        }
        let mut own = Vec::new();
        for file in &changed.objects {
            let in_store = file.strip_prefix("objects/").unwrap_or_default();
            if loose_object(in_store).is_some() || pack_index(in_store).is_some() {
                own.extend(ids_in(&copy.folder, file, copy.real.format)?.unwrap_or_default());
            } else if let Some(id) = file.strip_prefix("lfs/objects/").and_then(lfs_object) {
                quarantine.receive_lfs(&copy.folder, file, id)?;
            }
        }
        if !own.is_empty() || origin == Origin::Cloned {
            quarantine.transfer(packer, copy, changed, &own, origin)?;
        }
        if let Some(boundaries) = boundaries {
            let kept = boundaries.kept(&quarantine.git, &quarantine.ids)?;
            quarantine.set_shallow(&kept.as_file())?;
            kept.check_history(&quarantine.git)?;
            changed.dropped.extend(kept.left_out());
            quarantine.shallow = kept.into_move();
        }
        Ok(quarantine)
    }

    fn new(real: &Real, run_folder: &Path) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(run_folder)?;
        let objects = folder.path().join("objects");
        fs::create_dir_all(objects.join("info"))?;
        fs::create_dir(objects.join("pack"))?;
        fs::write(folder.path().join(ALTERNATES), real.path().join("objects").as_os_str().as_encoded_bytes())?;
        let git = real.git.clone().with("GIT_OBJECT_DIRECTORY", objects);
        Ok(Self { folder, git, ids: HashSet::new(), shallow: None })
    }

    fn set_shallow(&mut self, shallow: &Content) -> io::Result<()> {
        let file = self.folder.path().join(SHALLOW);
        self.git = self.git.clone().with("GIT_SHALLOW_FILE", &file);
        fs::write(file, shallow.bytes())
    }

    /// Has the copy's `own` objects packed, and unpacks them here.
    fn transfer(
        &mut self,
        packer: Packer<'_>,
        copy: &PrivateCopy,
        changed: &Changed,
        own: &[Id],
        origin: Origin,
    ) -> io::Result<()> {
        let is_promised = changed.objects.iter().any(|file| file.ends_with(".promisor"));
        let allowances = Vec::from_iter(OLD_FLAWS.split_whitespace().map(|flaw| format!("{flaw}=ignore")));
        let strict = match origin {
            Origin::Made => "--strict".to_owned(),
            Origin::Fetched | Origin::Cloned => format!("--strict={}", allowances.join(",")),
        };
        let is_partial = copy.real.is_partial || origin == Origin::Cloned && is_promised;
        let arguments = match (is_partial, is_promised) {
            // A partial clone lacks objects by design, so its links are checked with its refs.
            (true, true) => vec!["index-pack", "--stdin", "--fsck-objects", "--promisor"],
            (true, false) => vec!["index-pack", "--stdin", "--fsck-objects"],
            _ if own.len() < UNPACK_LIMIT && origin != Origin::Cloned => vec!["unpack-objects", "-q", &strict],
            _ => vec!["index-pack", "--stdin", &strict],
        };
        // Git also writes objects that it has already, and a command could do so to pass them off as its own.
        let known = copy.real.git.patient().objects(own)?;
        self.ids = own.iter().zip(known).filter(|(_, known)| known.is_none()).map(|(id, _)| id.clone()).collect();

        let git = self.git.patient();
        let files = Vec::from_iter(changed.objects.iter().filter(|file| file.starts_with("objects/")));
        if origin != Origin::Cloned && files.iter().all(|file| !file.starts_with("objects/pack/")) {
            let pack = loose::pack(&copy.folder, &files, copy.real.format, packer.run_folder)?;
            return git.stream(&arguments, pack, read_all).map(drop);
        }

        // A command's own pack is read only by a git in a sandbox, which writes a new one for ours to check.
        let sealed = seal(copy, &changed.objects, packer.run_folder)?;
        let mut confined = packer.git_on(sealed.path())?;
        confined.args(["pack-objects", "--stdout", "--quiet", "--window=0", "--delta-base-offset"]);
        let wanted = if origin == Origin::Cloned {
            confined.arg("--revs").args(is_promised.then_some("--missing=allow-any"));
            as_lines(roots(changed))
        } else {
            confined.arg("--local");
            as_lines(own)
        };
        unpack_output_of(confined, &wanted, &git, &arguments)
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
        let mut names = Vec::from_iter(names.filter(|name| is_object(name)));
        // Git finds a pack by its index, so that comes last.
        names.sort_by_key(|name| name.ends_with(".idx"));
        for name in &names {
            link(&self.folder.path().join(name), &real.join(name))?;
        }
        Ok(names)
    }
}

impl Packer<'_> {
    fn git_on(&self, repository: &Path) -> io::Result<Command> {
        let mut mounts = self.stores.clone();
        mounts.show_as(repository, Path::new(PACKED_FROM));
        let mut git = self.witness.confined_git(mounts)?;
        git.env("GIT_DIR", PACKED_FROM).env("GIT_WORK_TREE", PACKED_FROM);
        Ok(git)
    }
}

/// Makes a repository that holds nothing of the copy but its `objects` and what is needed to read them.
///
/// No command can reach it, so git finds neither a setting there nor a pipe at which it would wait for ever.
fn seal(copy: &PrivateCopy, objects: &[String], run_folder: &Path) -> io::Result<tempfile::TempDir> {
    let draft = tempfile::tempdir_in(run_folder)?;
    let sealed = Real::create(&copy.real.git, draft.path(), copy.real.format)?.folder.dir;
    for file in objects.iter().map(Path::new).filter(|file| file.starts_with("objects")) {
        sealed.create_dir_all(file.parent().unwrap_or(file))?;
        copy.folder.dir.hard_link(file, &sealed, file).map_err(about(file))?;
        if !sealed.symlink_metadata(file)?.is_file() {
            return Err(io::Error::other(format!("{} is no regular file", file.display())));
        }
    }
    for file in [ALTERNATES, SHALLOW] {
        if let Some(bytes) = copy.folder.bytes(file)? {
            sealed.write(file, bytes)?;
        }
    }
    Ok(draft)
}

/// The objects that the refs and the index of a new repository name.
fn roots(changed: &Changed) -> Vec<Id> {
    let refs = changed.step.refs.values().chain(changed.tracking.values());
    let tips = refs.filter_map(|moved| moved.new.clone()).filter(|value| is_id(value));
    let entries = changed.step.entries.values().flatten().flat_map(|change| &change.new);
    let on_disk = entries.filter(|entry| entry.mode != SUBMODULE_MODE && !entry.skips_worktree());
    tips.chain(on_disk.map(|entry| entry.id())).collect()
}

/// Runs the `packing` command on the `wanted` objects, and has `git` take in its output with these `arguments`.
fn unpack_output_of(packing: std::process::Command, wanted: &str, git: &Git, arguments: &[&str]) -> io::Result<()> {
    let mut unpacked = Ok(Vec::new());
    let packed = programs::run(packing, input_of(wanted.as_bytes())?, BULK_TIME, |pack| {
        unpacked = git.stream(arguments, pack, read_all);
        Ok(())
    });
    // When one side fails, so does the other, and only one of them can say why.
    match (packed, unpacked) {
        (Err(error), _) if !error.to_string().is_empty() => Err(error),
        (packed, unpacked) => unpacked.and(packed),
    }
}
