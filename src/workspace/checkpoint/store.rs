//! The checkpoints' folder: contents by digest, the last snapshot as a stat cache, and a folder a conversation.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use super::snapshot::{Entry, Line, Request, Snapshot, VERSION};
use crate::common::state::{
    List, about, check_version, hex, hex_digest, make_private_dir, open_private, write_private,
};

pub const MAX_REQUESTS: usize = 200;
const MAX_CONVERSATIONS: usize = 50;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_AGE: Duration = DAY.saturating_mul(30);

/// A larger file is copied as a stream.
const IN_MEMORY_BYTES: u64 = 1 << 20;
const DRAFT: &str = "draft-";

/// Holds the folder's lock, so that no other program prunes a content between its being stored and being named.
pub struct Store {
    folder: PathBuf,
    _lock: File,
}

/// Where one conversation's checkpoints are.
pub struct ConversationCheckpoints(PathBuf);

impl ConversationCheckpoints {
    pub fn requests(&self) -> List<Request> {
        List::at(self.0.join("requests.json"))
    }

    /// Whether another program's command may be running: it keeps touching its journal meanwhile.
    pub fn is_busy(&self) -> bool {
        let age =
            self.open_request().metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < Duration::from_millis(500)) && self.is_in_use()
    }

    /// It is there from the start of an undo to its end.
    pub fn undo_marker(&self) -> PathBuf {
        self.0.join("undoing")
    }

    pub fn open_request(&self) -> PathBuf {
        self.0.join("open.jsonl")
    }

    /// Whether a running program is in the middle of a request here.
    pub fn is_in_use(&self) -> bool {
        File::open(self.open_request()).is_ok_and(|file| file.try_lock().is_err())
    }

    /// The first snapshot and the log of the request that has not ended, if there is one.
    pub fn read_open_request(&self) -> io::Result<Option<(Snapshot, Vec<Line>)>> {
        let bytes = match fs::read(self.open_request()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(about(&self.open_request()))?,
        };
        let mut lines = bytes.split(|byte| *byte == b'\n');
        // A power cut can leave the snapshot torn, and then there is nothing to go back to.
        let start = serde_json::from_slice(lines.next().unwrap_or_default()).ok();
        Ok(start.map(|start| (start, lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())))
    }
}

impl Store {
    pub fn lock(folder: &Path) -> io::Result<Self> {
        let lock = open_private(&folder.join("lock"))?;
        lock.lock()?;
        let marker = folder.join("version");
        let found = fs::read_to_string(&marker).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        check_version(found, VERSION).map_err(about(folder))?;
        // An earlier release must not take a snapshot that points into git for one whose contents are all here.
        if found < VERSION {
            write_private(&marker, format!("{VERSION}\n").as_bytes())?;
        }
        Ok(Self { folder: folder.to_owned(), _lock: lock })
    }

    pub fn conversation(&self, id: &str) -> ConversationCheckpoints {
        ConversationCheckpoints(self.folder.join("conversations").join(&hex_digest(id.as_bytes())[..16]))
    }

    pub fn conversations(folder: &Path) -> io::Result<Vec<ConversationCheckpoints>> {
        Ok(children(&folder.join("conversations"))?.into_iter().map(ConversationCheckpoints).collect())
    }

    pub fn object(&self, digest: &str) -> PathBuf {
        self.folder.join("objects").join(digest)
    }

    /// Whether a copy is there as it was written. Its time is set to zero then, so that any later write shows.
    pub fn has(&self, digest: &str, size: u64) -> bool {
        self.object(digest).metadata().is_ok_and(|copy| copy.len() == size && copy.modified().ok() == Some(UNIX_EPOCH))
    }

    /// Saves a content and gives its digest, or nothing if it holds one of the `keys`. A damaged copy is replaced.
    pub fn put(&self, source: &mut impl Read, keys: &[String]) -> io::Result<Option<String>> {
        let mut head = Vec::new();
        source.take(IN_MEMORY_BYTES).read_to_end(&mut head)?;
        let objects = self.folder.join("objects");
        let draft = || {
            tempfile::Builder::new().prefix(DRAFT).tempfile_in(&objects).or_else(|_| {
                make_private_dir(&objects).and_then(|()| tempfile::Builder::new().prefix(DRAFT).tempfile_in(&objects))
            })
        };
        let mut copy = None;
        let found = if (head.len() as u64) < IN_MEMORY_BYTES {
            digest_of(&head[..], keys)?
        } else {
            let copy = copy.insert(draft()?);
            copy.write_all(&head)?;
            io::copy(source, copy.as_file_mut())?;
            digest_of(copy.reopen()?, keys)?
        };
        let Some((digest, size)) = found else { return Ok(None) };
        if !self.has(&digest, size) {
            let copy = copy.map_or_else(|| draft().and_then(|mut copy| copy.write_all(&head).map(|()| copy)), Ok)?;
            copy.as_file().set_modified(UNIX_EPOCH)?;
            copy.persist(self.object(&digest))?;
        }
        Ok(Some(digest))
    }

    /// A content, checked against its digest.
    pub fn open(&self, digest: &str) -> io::Result<File> {
        let is_whole = |file| digest_of(file, &[]).is_ok_and(|found| found.is_some_and(|(real, _)| real == digest));
        if !File::open(self.object(digest)).is_ok_and(is_whole) {
            drop(fs::remove_file(self.object(digest)));
            return Err(io::Error::other("its stored copy is missing or damaged"));
        }
        File::open(self.object(digest))
    }

    /// How many more bytes may be copied: half of the free space, so that checkpoints never fill the disk.
    pub fn room(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 2)
    }

    /// Losing it only costs time.
    pub fn cache(&self) -> Snapshot {
        let text = fs::read_to_string(self.folder.join("cache.json")).unwrap_or_default();
        serde_json::from_str(text.lines().next().unwrap_or_default()).unwrap_or_default()
    }

    /// The first line of the file `snapshot` becomes the cache.
    pub fn set_cache(&self, snapshot: &Path) -> io::Result<()> {
        let cache = self.folder.join("cache.json");
        drop(fs::remove_file(&cache));
        fs::hard_link(snapshot, &cache).or_else(|_| fs::copy(snapshot, &cache).map(drop))
    }

    /// Drops old conversations. Then, or if `forgot` a request, or once a day, drops the contents that nothing names.
    pub fn prune(&self, mut forgot: bool) -> io::Result<()> {
        let age = |path: &Path| {
            let modified = path.metadata().and_then(|meta| meta.modified());
            modified.ok().and_then(|then| SystemTime::now().duration_since(then).ok()).unwrap_or_default()
        };
        let mut conversations = children(&self.folder.join("conversations"))?;
        conversations.sort_by_cached_key(|saved| age(saved));
        let mut kept = Vec::new();
        for saved in conversations.into_iter().map(ConversationCheckpoints) {
            if (kept.len() < MAX_CONVERSATIONS && age(&saved.0) < MAX_AGE) || saved.is_in_use() {
                kept.push(saved);
            } else {
                fs::remove_dir_all(&saved.0).map_err(about(&saved.0))?;
                forgot = true;
            }
        }
        // It is written anew after each garbage collection, and so tells when the last one was.
        let marker = self.folder.join("version");
        if forgot || age(&marker) > DAY {
            self.collect_garbage(&kept)?;
            write_private(&marker, format!("{VERSION}\n").as_bytes())?;
        }
        Ok(())
    }

    fn collect_garbage(&self, conversations: &[ConversationCheckpoints]) -> io::Result<()> {
        let mut named = HashSet::new();
        let mut name = |entry: Entry| named.extend(entry.digest().map(std::ffi::OsString::from));
        self.cache().entries.into_values().for_each(&mut name);
        for saved in conversations {
            let requests = saved.requests().read()?;
            let changes = requests.into_iter().flat_map(|request| request.changes.by_path.into_values());
            changes.flat_map(|change| [change.before, change.after]).flatten().for_each(&mut name);
            let Some((start, lines)) = saved.read_open_request()? else { continue };
            let logged = lines.into_iter().flat_map(|line| match line {
                Line::Named(_, entry) => [entry, None],
                Line::Changed(_, change) => [change.before, change.after],
                _ => [None, None],
            });
            start.entries.into_values().chain(logged.flatten()).for_each(&mut name);
        }
        let objects = children(&self.folder.join("objects"))?.into_iter();
        objects.filter(|path| path.file_name().is_some_and(|name| !named.contains(name))).try_for_each(fs::remove_file)
    }
}

/// Drops the checkpoints in `folder` that are past their age or number, as the end of a request does.
pub fn remove_expired(folder: &Path) -> io::Result<()> {
    Store::lock(folder)?.prune(false)
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.map_err(about(folder))?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// The digest and size of a content, or nothing if it holds one of the `keys`.
fn digest_of(source: impl Read, keys: &[String]) -> io::Result<Option<(String, u64)>> {
    let (mut source, mut hasher, mut window, mut size) = (source.take(0), Sha256::new(), Vec::new(), 0);
    loop {
        // The end of the last piece stays, since a key may lie across two.
        window.drain(..window.len().saturating_sub(keys.iter().map(String::len).max().unwrap_or(0)));
        let kept = window.len();
        source.set_limit(IN_MEMORY_BYTES);
        if source.read_to_end(&mut window)? == 0 {
            return Ok(Some((hex(&hasher.finalize()), size)));
        } else if keys.iter().any(|key| memchr::memmem::find(&window, key.as_bytes()).is_some()) {
            return Ok(None);
        }
        hasher.update(&window[kept..]);
        size += (window.len() - kept) as u64;
    }
}
