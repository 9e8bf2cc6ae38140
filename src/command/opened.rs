//! Notices when a command opens a hidden file, so that a build that read a stand-in does not pass for a good one.
//!
//! inotify watches inodes, so it reports the opening of a stand-in through the sandbox's mount of it.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

const MAX_NAMED: usize = 5;

#[derive(Default)]
pub struct OpenedFiles {
    /// Made for the first stand-in. Without it commands run all the same, and only the note is missing.
    watcher: Option<OwnedFd>,
    names: HashMap<i32, PathBuf>,
}

impl OpenedFiles {
    pub fn watch(&mut self, stand_in: &Path, name: &Path) {
        if self.watcher.is_none() {
            self.watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        }
        if let Some(watcher) = &self.watcher
            && let Ok(watch) = inotify::add_watch(watcher, stand_in, WatchFlags::OPEN)
        {
            self.names.insert(watch, name.to_owned());
        }
    }

    /// What to say of the files that were opened since the last time, if any were. Some may be `excused`.
    pub fn take_note(&mut self, excused: impl FnOnce(&[&PathBuf]) -> Vec<PathBuf>) -> Option<String> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(self.watcher.as_ref()?, &mut buffer);
        let mut opened = BTreeSet::new();
        while let Ok(event) = events.next() {
            opened.extend(self.names.get(&event.wd()));
        }
        if opened.is_empty() {
            return None;
        }
        for name in excused(&Vec::from_iter(opened.iter().copied())) {
            opened.remove(&name);
        }
        let opened = Vec::from_iter(opened.iter().map(|name| name.display().to_string()));
        let more =
            if opened.len() > MAX_NAMED { format!(" and {} more", opened.len() - MAX_NAMED) } else { String::new() };
        let first = opened.first()?;
        let names = Vec::from_iter(opened.iter().take(MAX_NAMED).cloned()).join(", ");
        Some(format!(
            "the command opened {names}{more}, which the policy hides, and read a placeholder; what it made of that may \
             be wrong. The user can let commands read it with /reveal {first}, or with sandbox.reveal in the config"
        ))
    }
}
