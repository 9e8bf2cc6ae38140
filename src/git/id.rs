//! The ids of git's objects, and the placeholders that stand for hidden content.

use std::io::{self, Write};

use sha2::Digest;

use crate::common::state::{hex, hex_digest};

/// An object's id in hexadecimal.
pub type Id = String;

/// What a command reads in the place of a hidden file.
pub const STAND_IN: &str = "# hidden by Progent's policy\n";

/// What a command reads in the place of a hidden blob. The zero byte makes it binary, so that git merges no two of them.
pub fn placeholder(id: &str) -> Vec<u8> {
    format!("{STAND_IN}# blob {id}\n\0").into_bytes()
}

pub fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// The id that a ref holds, unless it is missing or symbolic.
pub fn id_in(value: &Option<String>) -> Option<&Id> {
    value.as_ref().filter(|value| is_id(value))
}

/// Git writes such an id for what does not exist.
pub fn is_null(id: &str) -> bool {
    id.bytes().all(|digit| digit == b'0')
}

/// A repository's object format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Sha1,
    Sha256,
}

impl Format {
    pub fn of(id: &str) -> Self {
        if id.len() == 64 { Self::Sha256 } else { Self::Sha1 }
    }

    /// The length of an id in bytes.
    pub fn length(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    pub fn hasher(self) -> Hasher {
        match self {
            Self::Sha1 => Hasher::Sha1(sha1::Sha1::new()),
            Self::Sha256 => Hasher::Sha256(sha2::Sha256::new()),
        }
    }

    /// Gives the id of the blob of this size that is then written to it.
    pub fn blob_hasher(self, size: u64) -> Hasher {
        let mut hasher = self.hasher();
        hasher.add(format!("blob {size}\0").as_bytes());
        hasher
    }

    pub fn blob(self, content: &[u8]) -> Id {
        let mut hasher = self.blob_hasher(content.len() as u64);
        hasher.add(content);
        hex(&hasher.finish())
    }

    /// The id of the pointer that Git LFS commits for a content.
    pub fn lfs_pointer(self, sha256: &str, size: u64) -> Id {
        self.blob(format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n").as_bytes())
    }

    /// The ids that a file's content has in git: as it is, as a pointer of Git LFS, and with Unix line ends.
    ///
    /// They are worked out here because no filter may run outside the sandbox.
    pub fn forms(self, content: &[u8]) -> Vec<Id> {
        let mut ids = vec![self.blob(content), self.lfs_pointer(&hex_digest(content), content.len() as u64)];
        if content.contains(&b'\r') {
            let lines = content.split_inclusive(|byte| *byte == b'\n');
            let parts = lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]));
            ids.push(self.blob(&Vec::from_iter(parts).concat()));
        }
        ids
    }

    /// Whether the blob is this content in one of its forms. Nothing stands for a file that is not there.
    pub fn holds(self, blob: Option<&Id>, content: Option<&[u8]>) -> bool {
        match (blob, content) {
            (Some(blob), Some(content)) => self.forms(content).contains(blob),
            (blob, content) => blob.is_none() && content.is_none(),
        }
    }
}

pub enum Hasher {
    Sha1(sha1::Sha1),
    Sha256(sha2::Sha256),
}

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha1(hasher) => hasher.update(bytes),
            Self::Sha256(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self {
            Self::Sha1(hasher) => hasher.finalize().to_vec(),
            Self::Sha256(hasher) => hasher.finalize().to_vec(),
        }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
