//! The paths that agents have made in this workspace and that the log does not name: their build output, and the
//! markers and manifests that vouch for it.
//!
//! The list outlasts a conversation, since a command must not exempt itself for a later one either. Each line after the
//! version adds a path with `+`, or takes it away with `-`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::state::{open_private, write_private};

const HEADER: &str = "version 1\n";

pub struct Made {
    file: PathBuf,
    paths: HashSet<String>,
    /// The inode of the file, and how much of it has been read.
    read: (u64, u64),
    unwritten: String,
}

impl Made {
    pub fn new(store: &Path) -> Self {
        Self { file: store.join("made"), paths: HashSet::new(), read: (0, 0), unwritten: String::new() }
    }

    /// Takes in what other programs have added.
    pub fn refresh(&mut self) -> io::Result<()> {
        self.flush()?;
        let mut file = match File::open(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let inode = file.metadata()?.ino();
        if inode != self.read.0 {
            self.read = (inode, 0);
            self.paths.clear();
        }
        let mut text = Vec::new();
        file.seek(SeekFrom::Start(self.read.1))?;
        file.read_to_end(&mut text)?;
        text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1));
        self.read.1 += text.len() as u64;
        for line in text.split(|byte| *byte == b'\n') {
            match line.split_first().map(|(sign, path)| (sign, serde_json::from_slice::<String>(path))) {
                Some((b'+', Ok(path))) => {
                    self.paths.insert(path);
                }
                Some((b'-', Ok(path))) => {
                    self.paths.remove(&path);
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn has(&self, path: &str) -> bool {
        self.paths.contains(path)
    }

    pub fn set(&mut self, path: &str, is_made: bool) {
        let is_news = if is_made { self.paths.insert(path.to_owned()) } else { self.paths.remove(path) };
        if is_news {
            self.unwritten += &line(if is_made { '+' } else { '-' }, path);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut file = open_private(&self.file)?;
        // A line of its own, even if a kill tore the last one.
        let start = if file.metadata()?.len() == 0 { HEADER } else { "\n" };
        file.write_all([start, &self.unwritten].concat().as_bytes())?;
        self.unwritten.clear();
        Ok(())
    }

    /// Rewrites the file without its history. Nobody else may be using the store.
    pub fn compact(&mut self) -> io::Result<()> {
        self.refresh()?;
        if self.read.1 == 0 {
            return Ok(());
        }
        let lines = self.paths.iter().map(|path| line('+', path));
        write_private(&self.file, String::from_iter([HEADER.to_owned()].into_iter().chain(lines)).as_bytes())
    }
}

fn line(sign: char, path: &str) -> String {
    format!("{sign}{}\n", serde_json::Value::from(path))
}
