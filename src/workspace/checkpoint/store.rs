//! The checkpoints' folder: contents by digest, the last snapshot as a stat cache, and a folder a conversation.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::snapshot::{Entry, Line, Request, Snapshot, VERSION};
use crate::common::state::{List, about, check_version, hex_digest, open_private, write_private};

pub const MAX_REQUESTS: usize = 200;
const MAX_CONVERSATIONS: usize = 50;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_AGE: Duration = DAY.saturating_mul(30);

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
        match fs::read_to_string(&marker).map(|text| text.trim().parse()) {
            Ok(Ok(found)) => check_version(found, VERSION).map_err(about(folder))?,
            _ => write_private(&marker, format!("{VERSION}\n").as_bytes())?,
        }
        Ok(Self { folder: folder.to_owned(), _lock: lock })
    }

    pub fn conversation(&self, id: &str) -> ConversationCheckpoints {
        ConversationCheckpoints(self.folder.join("conversations").join(&hex_digest(id.as_bytes())[..16]))
    }

    /// Gives the digest.
    pub fn put(&self, bytes: &[u8]) -> io::Result<String> {
        let digest = hex_digest(bytes);
        let path = self.folder.join("objects").join(&digest);
        if !path.metadata().is_ok_and(|stored| stored.len() == bytes.len() as u64) {
            write_private(&path, bytes)?;
        }
        Ok(digest)
    }

    pub fn get(&self, digest: &str) -> io::Result<Vec<u8>> {
        let bytes = fs::read(self.folder.join("objects").join(digest)).ok();
        let whole = bytes.filter(|bytes| hex_digest(bytes) == digest);
        whole.ok_or_else(|| io::Error::other("its stored copy is missing or damaged"))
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
            let logged = lines.into_iter().filter_map(|line| if let Line::Named(_, old) = line { old } else { None });
            start.entries.into_values().chain(logged).for_each(&mut name);
        }
        let objects = children(&self.folder.join("objects"))?.into_iter();
        objects.filter(|path| path.file_name().is_some_and(|name| !named.contains(name))).try_for_each(fs::remove_file)
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.map_err(about(folder))?.map(|entry| Ok(entry?.path())).collect(),
    }
}
