//! Packs loose objects, which is all that most commands make. Starting a sandbox for git to do it takes longer than a commit.
//!
//! Invariant: the pack holds only what the files hold. It has no delta, which could quote a hidden blob of the real store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::folder::Folder;
use super::id::Format;
use crate::common::state::about;

/// A pack numbers them from 1.
const KINDS: [&str; 4] = ["commit", "tree", "blob", "tag"];
/// Of `KIND SIZE` and the zero byte that an object starts with.
const MAX_HEADER_BYTES: u64 = 32;

/// Gives a pack of the `files` of the git folder, as a file in `scratch` that has no name.
pub fn pack(folder: &Folder, files: &[&String], format: Format, scratch: &Path) -> io::Result<File> {
    let mut pack = tempfile::tempfile_in(scratch)?;
    let mut writer = BufWriter::new(&pack);
    writer.write_all([*b"PACK", 2_u32.to_be_bytes(), (files.len() as u32).to_be_bytes()].as_flattened())?;
    for file in files {
        folder.open_file(file).and_then(|object| add(object, &mut writer)).map_err(about(Path::new(file)))?;
    }
    writer.into_inner()?;

    let mut checksum = format.hasher();
    pack.rewind()?;
    io::copy(&mut pack, &mut checksum)?;
    pack.write_all(&checksum.finish())?;
    pack.rewind()?;
    Ok(pack)
}

fn add(object: File, pack: &mut impl Write) -> io::Result<()> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the object is damaged");
    let mut object = BufReader::new(ZlibDecoder::new(object));
    let mut header = Vec::new();
    (&mut object).take(MAX_HEADER_BYTES).read_until(0, &mut header)?;
    let (kind, size) = kind_and_size(&header).ok_or_else(damaged)?;

    // The first byte has the kind and four bits of the size. Each further one has seven.
    let mut byte = kind << 4 | (size & 0x0f) as u8;
    let mut rest = size >> 4;
    while rest != 0 {
        pack.write_all(&[byte | 0x80])?;
        byte = (rest & 0x7f) as u8;
        rest >>= 7;
    }
    pack.write_all(&[byte])?;

    let mut compressed = ZlibEncoder::new(pack, Compression::default());
    if io::copy(&mut object.take(size), &mut compressed)? != size {
        return Err(damaged());
    }
    compressed.try_finish()
}

fn kind_and_size(header: &[u8]) -> Option<(u8, u64)> {
    let (kind, size) = str::from_utf8(header).ok()?.strip_suffix('\0')?.split_once(' ')?;
    Some((KINDS.iter().position(|known| *known == kind)? as u8 + 1, size.parse().ok()?))
}
