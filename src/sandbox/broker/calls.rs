//! Reads a system call's arguments out of the command's memory, once, into a value that it cannot change any more.
//!
//! Whatever cannot be read or is not valid gives nothing. The kernel then runs the call, and reports the fault itself.

use libc::*;
use rustix::fs::{OFlags, RenameFlags, Timespec, Timestamps};

use crate::sandbox::filter::RENAMEAT;
use crate::sandbox::syscalls::Syscall;

const MAX_ATTRIBUTE_BYTES: u64 = 1 << 16;

/// A file as a call names it.
#[derive(Debug, Clone)]
pub struct Operand {
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub base: c_int,
    /// Empty if `base` itself is meant.
    pub path: Vec<u8>,
    /// Whether a symlink at the end is followed.
    pub follows: bool,
}

pub enum FileCall {
    Open { file: Operand, flags: OFlags, mode: u32 },
    Access { file: Operand, mode: u32 },
    Make { file: Operand, what: New },
    Remove { file: Operand, is_folder: bool },
    Rename { from: Operand, to: Operand, flags: RenameFlags },
    Link { from: Operand, to: Operand },
    Alter { file: Operand, how: Alteration },
}

pub enum New {
    Folder {
        mode: u32,
    },
    /// The mode holds the kind of file too.
    Node {
        mode: u32,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// The name of the call's Unix socket.
    Socket,
}

pub enum Alteration {
    Mode(u32),
    Size(u64),
    /// An id with all bits set stays as it is.
    Owner {
        user: u32,
        group: u32,
    },
    Times(Timestamps),
    SetAttribute {
        name: Vec<u8>,
        value: Vec<u8>,
        flags: u32,
    },
    RemoveAttribute {
        name: Vec<u8>,
    },
}

#[allow(non_upper_case_globals, reason = "the calls' numbers have the kernel's names")]
pub fn decode(call: &Syscall) -> Option<FileCall> {
    let [a, b, c, d, e, _] = call.arguments();
    let read = Reader(call);
    let cwd = AT_FDCWD as u64;
    Some(match call.number() {
        SYS_openat => read.open(a, b, c, d)?,
        SYS_faccessat => FileCall::Access { file: read.followed(a, b)?, mode: c as u32 },
        SYS_faccessat2 => FileCall::Access { file: read.flagged(a, b, d & !(AT_EACCESS as u64))?, mode: c as u32 },
        SYS_mkdirat => FileCall::Make { file: read.name(a, b)?, what: New::Folder { mode: c as u32 } },
        SYS_mknodat => FileCall::Make { file: read.name(a, b)?, what: New::Node { mode: c as u32 } },
        SYS_symlinkat => FileCall::Make { file: read.name(b, c)?, what: New::Symlink { target: call.read_text(a)? } },
        SYS_bind => FileCall::Make { file: read.socket_name(b, c)?, what: New::Socket },
        SYS_unlinkat if c as c_int & !AT_REMOVEDIR == 0 => {
            FileCall::Remove { file: read.name(a, b)?, is_folder: c as c_int != 0 }
        }
        RENAMEAT => read.rename([a, b, c, d], 0)?,
        SYS_renameat2 => read.rename([a, b, c, d], e)?,
        SYS_linkat if e as c_int & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) == 0 => {
            let from = read.flagged(a, b, e & AT_EMPTY_PATH as u64)?;
            FileCall::Link {
                from: Operand { follows: e as c_int & AT_SYMLINK_FOLLOW != 0, ..from },
                to: read.name(c, d)?,
            }
        }
        SYS_truncate => alter(read.followed(cwd, a)?, Alteration::Size(b)),
        SYS_fchmod => alter(descriptor(a)?, Alteration::Mode(b as u32)),
        SYS_fchmodat => alter(read.followed(a, b)?, Alteration::Mode(c as u32)),
        SYS_fchown => alter(descriptor(a)?, owner(b, c)),
        SYS_fchownat => alter(read.flagged(a, b, e)?, owner(c, d)),
        SYS_utimensat if b == 0 => alter(descriptor(a)?, read.times(c, 1)?),
        SYS_utimensat => alter(read.flagged(a, b, d)?, read.times(c, 1)?),
        SYS_setxattr => alter(read.followed(cwd, a)?, read.attribute([b, c, d, e])?),
        SYS_lsetxattr => alter(read.name(cwd, a)?, read.attribute([b, c, d, e])?),
        SYS_fsetxattr => alter(descriptor(a)?, read.attribute([b, c, d, e])?),
        SYS_removexattr => alter(read.followed(cwd, a)?, Alteration::RemoveAttribute { name: call.read_text(b)? }),
        SYS_lremovexattr => alter(read.name(cwd, a)?, Alteration::RemoveAttribute { name: call.read_text(b)? }),
        SYS_fremovexattr => alter(descriptor(a)?, Alteration::RemoveAttribute { name: call.read_text(b)? }),
        _ => decode_older(call)?,
    })
}

#[cfg(target_arch = "x86_64")]
#[allow(non_upper_case_globals, reason = "the calls' numbers have the kernel's names")]
fn decode_older(call: &Syscall) -> Option<FileCall> {
    let [a, b, c, ..] = call.arguments();
    let read = Reader(call);
    let cwd = AT_FDCWD as u64;
    Some(match call.number() {
        SYS_open => read.open(cwd, a, b, c)?,
        SYS_creat => read.open(cwd, a, (O_WRONLY | O_CREAT | O_TRUNC) as u64, b)?,
        SYS_access => FileCall::Access { file: read.followed(cwd, a)?, mode: b as u32 },
        SYS_mkdir => FileCall::Make { file: read.name(cwd, a)?, what: New::Folder { mode: b as u32 } },
        SYS_mknod => FileCall::Make { file: read.name(cwd, a)?, what: New::Node { mode: b as u32 } },
        SYS_symlink => FileCall::Make { file: read.name(cwd, b)?, what: New::Symlink { target: call.read_text(a)? } },
        SYS_unlink => FileCall::Remove { file: read.name(cwd, a)?, is_folder: false },
        SYS_rmdir => FileCall::Remove { file: read.name(cwd, a)?, is_folder: true },
        SYS_rename => read.rename([cwd, a, cwd, b], 0)?,
        SYS_link => FileCall::Link { from: read.name(cwd, a)?, to: read.name(cwd, b)? },
        SYS_chmod => alter(read.followed(cwd, a)?, Alteration::Mode(b as u32)),
        SYS_chown => alter(read.followed(cwd, a)?, owner(b, c)),
        SYS_lchown => alter(read.name(cwd, a)?, owner(b, c)),
        SYS_utimes => alter(read.followed(cwd, a)?, read.times(b, 1000)?),
        SYS_futimesat if b == 0 => alter(descriptor(a)?, read.times(c, 1000)?),
        SYS_futimesat => alter(read.followed(a, b)?, read.times(c, 1000)?),
        SYS_utime if b == 0 => alter(read.followed(cwd, a)?, read.times(0, 1)?),
        SYS_utime => {
            let [last_access, last_modification] = read.numbers(b)?.map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 });
            alter(read.followed(cwd, a)?, Alteration::Times(Timestamps { last_access, last_modification }))
        }
        _ => return None,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn decode_older(_: &Syscall) -> Option<FileCall> {
    None
}

/// Whether the call is an open that gives a descriptor which neither reads nor writes, and so holds no lease up.
pub fn opens_bare_handle(call: &Syscall) -> bool {
    let flags = match call.number() {
        number if number == SYS_openat => call.arguments()[2] as c_int,
        #[cfg(target_arch = "x86_64")]
        number if number == SYS_open => call.arguments()[1] as c_int,
        _ => return false,
    };
    flags & O_PATH != 0 || flags & O_ACCMODE == O_ACCMODE
}

fn alter(file: Operand, how: Alteration) -> FileCall {
    FileCall::Alter { file, how }
}

fn owner(user: u64, group: u64) -> Alteration {
    Alteration::Owner { user: user as u32, group: group as u32 }
}

fn descriptor(number: u64) -> Option<Operand> {
    Some(Operand { base: number as c_int, path: Vec::new(), follows: false }).filter(|operand| operand.base >= 0)
}

struct Reader<'a>(&'a Syscall);

impl Reader<'_> {
    /// A path whose last name is meant itself, even if it is a symlink.
    fn name(&self, base: u64, address: u64) -> Option<Operand> {
        let path = self.0.read_text(address).filter(|path| !path.is_empty())?;
        Some(Operand { base: base as c_int, path, follows: false })
    }

    fn followed(&self, base: u64, address: u64) -> Option<Operand> {
        Some(Operand { follows: true, ..self.name(base, address)? })
    }

    /// A path with the flags `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    fn flagged(&self, base: u64, address: u64, flags: u64) -> Option<Operand> {
        let flags = Some(flags as c_int).filter(|flags| flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0)?;
        let path = self.0.read_text(address).filter(|path| !path.is_empty() || flags & AT_EMPTY_PATH != 0)?;
        Some(Operand { base: base as c_int, follows: !path.is_empty() && flags & AT_SYMLINK_NOFOLLOW == 0, path })
    }

    fn open(&self, base: u64, address: u64, flags: u64, mode: u64) -> Option<FileCall> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let follows = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let file = Operand { follows, ..self.name(base, address)? };
        (!flags.contains(OFlags::PATH)).then_some(FileCall::Open { file, flags, mode: mode as u32 })
    }

    fn rename(&self, [from_base, from, to_base, to]: [u64; 4], flags: u64) -> Option<FileCall> {
        let flags = RenameFlags::from_bits(flags as u32)?;
        Some(FileCall::Rename { from: self.name(from_base, from)?, to: self.name(to_base, to)?, flags })
    }

    /// The path in the address of a Unix socket, unless it is abstract.
    fn socket_name(&self, address: u64, length: u64) -> Option<Operand> {
        let mut bytes = [0; size_of::<sockaddr_un>()];
        let bytes = bytes.get_mut(..length as u32 as usize)?;
        self.0.read(address, bytes)?;
        let path = bytes.strip_prefix(&(AF_UNIX as u16).to_ne_bytes())?.split(|byte| *byte == 0).next()?;
        (!path.is_empty()).then(|| Operand { base: AT_FDCWD, path: path.to_vec(), follows: false })
    }

    fn numbers<const N: usize>(&self, address: u64) -> Option<[i64; N]> {
        let mut bytes = [[0; 8]; N];
        self.0.read(address, bytes.as_flattened_mut())?;
        Some(bytes.map(i64::from_ne_bytes))
    }

    /// Two times, each of seconds and of units of so many nanoseconds. No address means the present.
    fn times(&self, address: u64, unit: i64) -> Option<Alteration> {
        let [accessed, accessed_part, modified, modified_part] = match address {
            0 => [0, UTIME_NOW, 0, UTIME_NOW],
            _ => {
                let [accessed, accessed_part, modified, modified_part] = self.numbers(address)?;
                [accessed, accessed_part.checked_mul(unit)?, modified, modified_part.checked_mul(unit)?]
            }
        };
        Some(Alteration::Times(Timestamps {
            last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_part },
            last_modification: Timespec { tv_sec: modified, tv_nsec: modified_part },
        }))
    }

    fn attribute(&self, [name, address, size, flags]: [u64; 4]) -> Option<Alteration> {
        let mut value = vec![0; Some(size).filter(|size| *size <= MAX_ATTRIBUTE_BYTES)? as usize];
        self.0.read(address, &mut value)?;
        Some(Alteration::SetAttribute { name: self.0.read_text(name)?, value, flags: flags as u32 })
    }
}
