//! A file's stamp: the metadata that tells, without reading the file, whether it may have changed.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use cap_std::fs::{Metadata, MetadataExt};
use rustix::fs::{Statx, StatxFlags, StatxTimestamp};
use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970.
pub type Time = i64;

pub fn time(moment: SystemTime) -> Time {
    moment.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as Time)
}

pub fn now() -> Time {
    time(SystemTime::now())
}

pub fn from_parts(seconds: i64, nanoseconds: i64) -> Time {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

/// How far a file's time may lag behind the clock. Whole seconds mark a coarse file system.
pub fn tick(stamped: Time) -> Time {
    if stamped % 1_000_000_000 == 0 { 2_100_000_000 } else { 25_000_000 }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: Time,
    /// The change time (`ctime`), which no program can set back.
    pub changed: Time,
    /// Zero where the file system does not tell.
    pub born: Time,
}

/// As a list, since the fields' names would be a fifth of a snapshot.
impl Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        (self.inode, self.size, self.modified, self.changed, self.born).serialize(output)
    }
}

impl Stamp {
    pub fn of(meta: &Metadata) -> Self {
        let modified = from_parts(meta.mtime(), meta.mtime_nsec());
        let changed = from_parts(meta.ctime(), meta.ctime_nsec());
        let born = meta.created().map_or(0, |born| time(born.into_std()));
        Self { inode: meta.ino(), size: meta.len(), modified, changed, born }
    }

    pub fn of_statx(found: &Statx) -> Self {
        let time = |time: StatxTimestamp| from_parts(time.tv_sec, time.tv_nsec.into());
        let has_birth = StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::BTIME);
        Self {
            inode: found.stx_ino,
            size: found.stx_size,
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
            born: if has_birth { time(found.stx_btime) } else { 0 },
        }
    }

    /// Of whatever has this name, if anything does. A symlink is not followed.
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self::of(&Metadata::from_just_metadata(path.symlink_metadata().ok()?)))
    }

    /// Whether the stamp vouches for what was read at `read_at`. A file that was read within a tick of its last
    /// change could have changed again and kept the same stamp.
    pub fn is_settled(&self, read_at: Time) -> bool {
        self.changed.saturating_add(tick(self.changed)) < read_at
    }
}
