//! The seccomp filters: one that refuses calls, and one that hands calls to Progent's listener.
#![allow(unsafe_code, reason = "a filter with a listener is installed by a raw call")]

use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::*;

/// Marks a call of the x32 interface, which shares its architecture with x86-64.
const X32: c_int = 0x4000_0000;
/// `fchmodat2`, `setxattrat`, `removexattrat` and `open_tree_attr`, which have these numbers everywhere.
const NEWER_CALLS: [c_long; 4] = [452, 463, 466, 467];
const WRITING: c_int = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
/// With one of these, `O_PATH` gives no handle on a file that the broker has opened.
const NOT_OF_A_FILE: c_int = O_DIRECTORY | O_NOFOLLOW;
/// Bubblewrap opens a hundred paths with this flag, which means nothing beside `O_PATH`. To notify of each would add an
/// eighth to a short command's time. So those opens pass, and the filter that it then installs refuses them to commands.
const SETTING_UP: c_int = O_NOCTTY;

/// Each with the place of its flags among the arguments.
const OPENING: &[(c_long, usize)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];
/// Each with the place of the access that it asks about.
const ASKING: &[(c_long, usize)] = &[
    (SYS_faccessat, 2),
    (SYS_faccessat2, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_access, 1),
];
/// The calls that may change a file whatever their arguments. `execve` tells when bubblewrap's own work is done.
const CHANGING: &[c_long] = &[
    SYS_execve,
    SYS_mkdirat,
    SYS_mknodat,
    SYS_unlinkat,
    SYS_renameat2,
    SYS_linkat,
    SYS_symlinkat,
    SYS_fchmod,
    SYS_fchmodat,
    SYS_fchown,
    SYS_fchownat,
    SYS_utimensat,
    SYS_truncate,
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
    SYS_bind,
    RENAMEAT,
];
/// The `libc` crate does not name it on every architecture that has it.
pub const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
/// Newer architectures have only the forms that end in `at`.
#[cfg(target_arch = "x86_64")]
const OLDER_CHANGING: &[c_long] = &[
    SYS_creat,
    SYS_mkdir,
    SYS_mknod,
    SYS_rmdir,
    SYS_unlink,
    SYS_rename,
    SYS_link,
    SYS_symlink,
    SYS_chmod,
    SYS_chown,
    SYS_lchown,
    SYS_utime,
    SYS_utimes,
    SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CHANGING: &[c_long] = &[];

/// The filter that bubblewrap installs, as it reads it. Nothing on an architecture whose calls are not known here.
///
/// It leaves sockets, shared memory and debuggers alone, which the namespaces already confine.
pub fn refusals() -> Option<Vec<u8>> {
    let forbidden = step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32);
    let absent = step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32);
    let mut steps = Steps(vec![
        // The calls of another architecture have other numbers, and so would pass.
        load(offset_of!(seccomp_data, arch)),
        if_equal(architecture()?, 1, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        load(offset_of!(seccomp_data, nr)),
        if_any(X32, 0, 1),
        absent,
    ]);
    for call in [SYS_setns, SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_userfaultfd, SYS_open_by_handle_at] {
        steps.for_call(call, &[forbidden]);
    }
    // A filter cannot inspect the arguments of these, or the broker does not know them. Programs fall back to older calls.
    for call in [SYS_clone3, SYS_io_uring_setup, SYS_openat2, SYS_open_tree].into_iter().chain(NEWER_CALLS) {
        steps.for_call(call, &[absent]);
    }
    // With a user namespace of its own, a command could drop the mounts that pin folders.
    for call in [SYS_unshare, SYS_clone] {
        steps.for_call(call, &[load_argument(0), if_any(CLONE_NEWUSER, 0, 1), forbidden, ALLOW]);
    }
    // A virtual machine's sockets reach past the network namespace.
    steps.for_call(SYS_socket, &[load_argument(0), if_equal(AF_VSOCK as u32, 0, 1), forbidden, ALLOW]);
    for (call, flags) in OPENING {
        let only_those_that_matter = step(BPF_ALU | BPF_AND | BPF_K, (O_PATH | SETTING_UP | NOT_OF_A_FILE) as u32);
        let if_setting_up = if_equal((O_PATH | SETTING_UP) as u32, 0, 1);
        steps.for_call(*call, &[load_argument(*flags), only_those_that_matter, if_setting_up, forbidden, ALLOW]);
    }
    steps.0.push(ALLOW);
    Some(steps.to_bytes())
}

/// The kernel's `AUDIT_ARCH` number.
fn architecture() -> Option<u32> {
    match std::env::consts::ARCH {
        "x86_64" => Some(0xc000_003e),
        "aarch64" => Some(0xc000_00b7),
        "riscv64" => Some(0xc000_00f3),
        _ => None,
    }
}

/// The filter that notifies, ready to be installed between fork and exec.
///
/// The other filter ends a process of another architecture, so this one need not look at that.
pub struct Notifying {
    steps: Vec<sock_filter>,
    follows_writes: bool,
}

impl Notifying {
    /// It always notifies of `connect` and `listen`.
    pub fn new(follows_writes: bool, follows_reads: bool) -> Self {
        let mut steps = Steps(vec![load(offset_of!(seccomp_data, nr))]);
        steps.for_call(SYS_connect, &[NOTIFY]);
        steps.for_call(SYS_listen, &[NOTIFY]);
        if follows_writes {
            // An open that may write, or that gives a path-only descriptor which could be of a file that the broker opened.
            for (call, flags) in OPENING {
                let of_a_read = if follows_reads { if_any(O_DIRECTORY, 1, 0) } else { ALLOW };
                let tests =
                    [if_any(WRITING, 3, 0), if_any(O_PATH, 0, 1), if_any(NOT_OF_A_FILE | SETTING_UP, 2, 1), of_a_read];
                steps.for_call(*call, &[&[load_argument(*flags)], &tests[..], &[NOTIFY, ALLOW]].concat());
            }
            // Programs ask whether they may write, and the read-only mount would say no.
            for (call, mode) in ASKING {
                steps.for_call(*call, &[load_argument(*mode), if_any(W_OK, 0, 1), NOTIFY, ALLOW]);
            }
            for call in CHANGING.iter().chain(OLDER_CHANGING) {
                steps.for_call(*call, &[NOTIFY]);
            }
        }
        steps.0.push(ALLOW);
        Self { steps: steps.0, follows_writes }
    }

    /// Gives the listener. The kernel allows one for each process, and some container runtimes have taken it.
    pub fn install(&self) -> Option<OwnedFd> {
        let program = sock_fprog { len: self.steps.len() as u16, filter: self.steps.as_ptr().cast_mut() };
        let install = |flag: c_ulong| {
            let flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | flag;
            // SAFETY: the call only reads the program, and returns a new descriptor that nothing else owns.
            match unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) } {
                -1 => None,
                descriptor => Some(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
            }
        };
        // Without this flag, from Linux 5.19, a signal would have a write repeated that the broker has already made.
        install(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|| if self.follows_writes { None } else { install(0) })
    }
}

const NOTIFY: sock_filter = step(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
const ALLOW: sock_filter = step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

const fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

struct Steps(Vec<sock_filter>);

impl Steps {
    /// The program as the kernel lays it out.
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for step in &self.0 {
            bytes.extend(step.code.to_ne_bytes());
            bytes.extend([step.jt, step.jf]);
            bytes.extend(step.k.to_ne_bytes());
        }
        bytes
    }

    /// The call's number must be loaded, and each way through the `steps` must end in a return.
    fn for_call(&mut self, call: c_long, steps: &[sock_filter]) {
        self.0.push(if_equal(call as u32, 0, steps.len() as u8));
        self.0.extend(steps);
    }
}

fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Its low half, which comes first on each architecture that is known here.
fn load_argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + 8 * index)
}

/// Skips `then` steps if what is loaded has this value, and `otherwise` steps if not.
fn if_equal(value: u32, then: u8, otherwise: u8) -> sock_filter {
    sock_filter { jt: then, jf: otherwise, ..step(BPF_JMP | BPF_JEQ | BPF_K, value) }
}

/// Skips `then` steps if any of the bits is set, and `otherwise` steps if none is.
fn if_any(bits: c_int, then: u8, otherwise: u8) -> sock_filter {
    sock_filter { jt: then, jf: otherwise, ..step(BPF_JMP | BPF_JSET | BPF_K, bits as u32) }
}
