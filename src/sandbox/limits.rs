//! Bounds a command's memory, processes and disk space, with no need for privileges or a cgroup.
//!
//! The supervisor measures what the command really uses, so address space that is only reserved costs nothing. The
//! sandbox's own `/proc` lists the command's processes, however they detach themselves.
//!
//! Invariant: a command is stopped for what it used itself, and not because the rest of the machine is busy.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Deserializer};

use crate::workspace::stamp::{Time, now};

const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];
/// Measuring takes at most one part in this many of the time.
const PAUSE_FACTOR: u32 = 10;

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Four fifths of the machine's memory, if none is given.
    memory: Option<Size>,
    /// Threads count, as they do for the kernel.
    processes: std::num::NonZeroU32,
    disk: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: None, processes: std::num::NonZeroU32::MIN.saturating_add(8191), disk: Size(100 << 30) }
    }
}

/// A number of bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size(u64);

impl Size {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
        let unit = UNITS.iter().find_map(|(unit, shift)| Some((text.strip_suffix(*unit)?, *shift)));
        let (number, shift) = unit.unwrap_or((text, 0));
        let bytes = number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64;
        (bytes.is_finite() && bytes >= 1.0).then_some(Self(bytes as u64))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        Self::parse(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).ok_or_else(|| {
            serde::de::Error::custom(format!(
                "{value} is not a size; write one such as 8G or 512M, or a number of bytes"
            ))
        })
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match UNITS.iter().find(|(_, shift)| self.0 >> shift > 0) {
            Some((unit, shift)) => {
                write!(f, "{}{unit}", (self.0 as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0)
            }
            None => write!(f, "{} bytes", self.0),
        }
    }
}

/// The limit that a command went past.
#[derive(Debug, thiserror::Error)]
pub enum Exceeded {
    #[error("stopped at the memory limit of {0}; the user can raise sandbox.limits.memory in the config")]
    Memory(Size),
    #[error(
        "stopped at the limit of {0} processes and threads; the user can raise sandbox.limits.processes in the config, \
         up to half of `ulimit -u`"
    )]
    Processes(u64),
    #[error(
        "stopped at the disk limit of {0}; the user can raise sandbox.limits.disk in the config, up to nine tenths of \
         the free space"
    )]
    Disk(Size),
}

impl Limits {
    /// Leaves half of the person's own allowance to Progent and their other programs.
    fn processes(&self) -> u64 {
        u64::from(self.processes.get()).min(getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX) / 2)
    }

    /// Has the kernel hold back a command that grows too fast to be stopped between two measurements.
    /// The result runs just before `exec`, so it makes system calls only.
    pub fn backstops(&self) -> impl Fn() -> std::io::Result<()> + use<> {
        // The kernel counts all of this run's commands together, so its limit lies well above that of one.
        let allowance = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
        let most = Some((self.processes() * 2 + 4096).min(allowance / 4 * 3));
        move || {
            // If memory runs out all the same, the kernel kills the command before the person's programs.
            if let Ok(score) = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
                // The command may run without that, and nothing can be logged just before `exec`.
                let _ = rustix::io::write(score, b"1000");
            }
            Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
        }
    }
}

/// Measures one command.
pub struct Meter {
    limits: Limits,
    began: Time,
    next: Instant,
    disks: Vec<Disk>,
}

/// The writable folders on one file system. They are walked only once its free space has fallen far enough.
struct Disk {
    device: u64,
    folders: Vec<PathBuf>,
    allowed: u64,
    free: u64,
    /// The most that the command can have written: all that the file system has lost, less what proved to be others'.
    suspected: u64,
}

impl Meter {
    /// For a command that is about to start, and may write in `folders`.
    pub fn new(limits: Limits, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut disks: Vec<Disk> = Vec::new();
        for folder in folders {
            let Ok(device) = folder.metadata().map(|found| found.dev()) else { continue };
            if let Some(disk) = disks.iter_mut().find(|disk| disk.device == device) {
                disk.folders.push(folder);
            } else if let Some(free) = free_space(&folder) {
                // On a full disk, the command that makes room must still run.
                let allowed = limits.disk.0.min((free / 10 * 9).max(1 << 20));
                disks.push(Disk { device, folders: vec![folder], allowed, free, suspected: 0 });
            }
        }
        // The clock that stamps files lags by up to a few milliseconds.
        Self { limits, began: now() - 10_000_000, next: Instant::now(), disks }
    }

    /// `root` is the sandbox's root folder, as seen from outside.
    pub fn check(&mut self, root: &Path) -> Result<(), Exceeded> {
        let started = Instant::now();
        let proc = root.join("proc");
        // Until bubblewrap has changed its root this is the machine's `/proc`, which knows Progent as `self`.
        if started < self.next || proc.join("self").read_link().is_ok() {
            return Ok(());
        }
        let entries = proc.read_dir().into_iter().flatten().flatten();
        let is_process = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        // The first process is bubblewrap's own.
        let processes =
            Vec::from_iter(entries.filter(|it| is_process(it) && it.file_name() != "1").map(|entry| entry.path()));
        self.check_processes(root, &processes)?;
        self.check_disks(&processes)?;
        self.next = Instant::now() + (started.elapsed() * PAUSE_FACTOR).min(std::time::Duration::from_secs(1));
        Ok(())
    }

    fn check_processes(&mut self, root: &Path, processes: &[PathBuf]) -> Result<(), Exceeded> {
        let most = self.limits.processes();
        let mut threads = 0;
        let mut resident = Vec::new();
        for process in processes {
            let status = text_of(&process.join("status"));
            threads += sum(&status, &["Threads:"]);
            if threads > most || processes.len() as u64 > most {
                return Err(Exceeded::Processes(most));
            }
            resident.push(Resident {
                process,
                private: sum(&status, &["RssAnon:", "VmSwap:"]),
                shared: sum(&status, &["RssShmem:"]),
            });
        }
        let machine = || Size(sum(&text_of(Path::new("/proc/meminfo")), &["MemTotal:"]) * 1024 / 5 * 4);
        let limit = *self.limits.memory.get_or_insert_with(machine);
        // Files in `/dev/shm` take memory whether or not a process maps them.
        let in_files = rustix::fs::statvfs(root.join("dev")).map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize);
        if memory_used(&resident, in_files) <= limit.0 {
            return Ok(());
        }
        // Forked processes share pages. Counting those once is slow, so it is done only now.
        for Resident { process, private, shared } in &mut resident {
            let shares = text_of(&process.join("smaps_rollup"));
            if shares.contains("Pss_Anon:") || !process.exists() {
                *private = sum(&shares, &["Pss_Anon:", "SwapPss:"]);
                *shared = sum(&shares, &["Pss_Shmem:"]);
            }
        }
        if memory_used(&resident, in_files) > limit.0 { Err(Exceeded::Memory(limit)) } else { Ok(()) }
    }

    /// Also for when the command has ended, and has no `processes` left.
    pub fn check_disks(&mut self, processes: &[PathBuf]) -> Result<(), Exceeded> {
        for disk in &mut self.disks {
            let free = disk.folders.iter().find_map(|folder| free_space(folder)).unwrap_or(disk.free);
            disk.suspected += std::mem::replace(&mut disk.free, free).saturating_sub(free);
            if disk.suspected <= disk.allowed {
                continue;
            }
            // A file that was removed while open takes space, and lies in no folder.
            let open = processes.iter().filter_map(|process| process.join("fd").read_dir().ok()).flatten().flatten();
            let open = open.filter_map(|entry| entry.path().metadata().ok());
            let removed = open.filter(|file| file.nlink() == 0 && file.dev() == disk.device);
            let files = disk.folders.iter().flat_map(|folder| files_in(folder)).chain(removed);
            disk.suspected = disk.suspected.min(space_written(files, self.began));
            if disk.suspected > disk.allowed {
                return Err(Exceeded::Disk(Size(disk.allowed)));
            }
        }
        Ok(())
    }

    /// Whether much of what took the command past the disk limit lies in `folder`.
    pub fn has_filled(&self, folder: &Path) -> bool {
        let disk = self.disks.iter().find(|disk| disk.folders.iter().any(|known| known == folder));
        disk.is_some_and(|disk| {
            disk.suspected > disk.allowed && space_written(files_in(folder), self.began) > disk.allowed / 4
        })
    }
}

/// The memory of one process, in KiB.
struct Resident<'a> {
    /// Its folder in the sandbox's `/proc`.
    process: &'a Path,
    private: u64,
    shared: u64,
}

/// In bytes. Shared memory may be the same as that `in_files`, so only the larger of the two counts.
fn memory_used(resident: &[Resident<'_>], in_files: u64) -> u64 {
    let private: u64 = resident.iter().map(|it| it.private * 1024).sum();
    let shared: u64 = resident.iter().map(|it| it.shared * 1024).sum();
    private + shared.max(in_files)
}

pub fn free_space(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn files_in(folder: &Path) -> impl Iterator<Item = Metadata> + use<> {
    let walk = ignore::WalkBuilder::new(folder).standard_filters(false).same_file_system(true).build();
    walk.filter_map(|entry| entry.ok()?.metadata().ok())
}

/// The space that the files take which have changed `since`. A command can set any time of a file but this one.
fn space_written(files: impl Iterator<Item = Metadata>, since: Time) -> u64 {
    let mut seen = std::collections::HashSet::new();
    let is_new = |file: &Metadata| Time::from(file.ctime()) * 1_000_000_000 + Time::from(file.ctime_nsec()) >= since;
    files.filter(|file| is_new(file) && seen.insert(file.ino())).map(|file| file.blocks() * 512).sum()
}

/// Empty if the process has gone. Its name may be any bytes, which must not hide the rest.
fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// Adds up the numbers on the lines that start with one of `labels`.
fn sum(text: &str, labels: &[&str]) -> u64 {
    let values = text.lines().filter_map(|line| labels.iter().find_map(|label| line.strip_prefix(label)));
    values.filter_map(|value| value.split_whitespace().next()?.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [("8G", 8 << 30), ("512m", 512 << 20), ("1.5 GiB", 3 << 29), ("2KB", 2048), ("77", 77)] {
            assert_eq!(Size::parse(text), Some(Size(bytes)), "{text}");
        }
        assert_eq!(["", "0", "-1G", "lots", "inf", "8X"].map(Size::parse), [None; 6]);
    }
}
