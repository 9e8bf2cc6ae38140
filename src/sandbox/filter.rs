//! The seccomp filters: those that refuse calls, and the one that hands calls to Progent's listener.
#![allow(unsafe_code, reason = "seccompiler has no action for notifying, so that filter is installed by a raw call")]

use std::os::fd::{FromRawFd, OwnedFd};

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// Marks a call of the x32 interface, which shares its architecture with x86-64.
const X32: c_long = 0x4000_0000;
/// `fchmodat2`, `setxattrat`, `removexattrat` and `open_tree_attr`, which have these numbers everywhere.
const NEWER_CALLS: [c_long; 4] = [452, 463, 466, 467];
const WRITING: c_int = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
/// With one of these, `O_PATH` gives no handle on a file that the broker has opened.
const NOT_OF_A_FILE: c_int = O_DIRECTORY | O_NOFOLLOW;
/// Bubblewrap opens a hundred paths with this flag, which means nothing beside `O_PATH`. To notify of each would add an
/// eighth to a short command's time. So those opens pass, and the filter that it then installs refuses them to commands.
const SETTING_UP: c_int = O_NOCTTY;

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

/// The filters that bubblewrap installs. They leave sockets, shared memory and debuggers alone, which the namespaces already confine.
pub fn refusals() -> Result<Vec<Vec<u8>>, seccompiler::BackendError> {
    let when =
        |op, value: c_int| SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, op, value as u64)?]);
    // With a user namespace of its own, a command could drop the mounts that pin folders.
    let new_user = || when(SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER);
    let always = [SYS_setns, SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_userfaultfd, SYS_open_by_handle_at];
    let mut refused: Vec<_> = always.into_iter().map(|call| (call, Vec::new())).collect();
    refused.extend([(SYS_unshare, vec![new_user()?]), (SYS_clone, vec![new_user()?])]);
    // A virtual machine's sockets reach past the network namespace.
    refused.push((SYS_socket, vec![when(SeccompCmpOp::Eq, AF_VSOCK)?]));
    let sets_up = |argument| {
        let flags = SeccompCmpOp::MaskedEq((O_PATH | SETTING_UP | NOT_OF_A_FILE) as u64);
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            flags,
            (O_PATH | SETTING_UP) as u64,
        )?])
    };
    refused.push((SYS_openat, vec![sets_up(2)?]));
    #[cfg(target_arch = "x86_64")]
    refused.push((SYS_open, vec![sets_up(1)?]));
    // A filter cannot inspect the arguments of these, or the broker does not know them. Programs fall back to older calls.
    let absent = [SYS_clone3, SYS_io_uring_setup, SYS_openat2, SYS_open_tree].into_iter().chain(NEWER_CALLS);
    let absent = absent.map(|call| (call, Vec::new())).collect();
    let compile = |(mut rules, errno): (Vec<(c_long, Vec<SeccompRule>)>, c_int)| {
        if cfg!(target_arch = "x86_64") {
            rules.extend(rules.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
        }
        let rules = rules.into_iter().collect();
        let arch = std::env::consts::ARCH.try_into()?;
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch)?;
        let program = BpfProgram::try_from(filter)?.into_iter();
        let bytes = program.flat_map(|op| [&op.code.to_ne_bytes()[..], &[op.jt, op.jf], &op.k.to_ne_bytes()].concat());
        Ok(bytes.collect())
    };
    [(refused, EPERM), (absent, ENOSYS)].into_iter().map(compile).collect()
}

/// The filter that notifies, ready to be installed between fork and exec.
///
/// The other filters end a process of another architecture, so this one need not look at that.
pub struct Notifying {
    steps: Vec<sock_filter>,
    follows_writes: bool,
}

impl Notifying {
    /// It always notifies of `connect` and `listen`.
    pub fn new(follows_writes: bool) -> Self {
        let mut filter = Self { steps: vec![step(BPF_LD | BPF_W | BPF_ABS, 0)], follows_writes };
        [SYS_connect, SYS_listen].into_iter().for_each(|call| filter.always(call));
        if follows_writes {
            filter.when_opening(SYS_openat, 2);
            filter.when_asking(SYS_faccessat, 2);
            filter.when_asking(SYS_faccessat2, 2);
            #[cfg(target_arch = "x86_64")]
            {
                filter.when_opening(SYS_open, 1);
                filter.when_asking(SYS_access, 1);
            }
            CHANGING.iter().chain(OLDER_CHANGING).for_each(|call| filter.always(*call));
        }
        filter.steps.push(ALLOW);
        filter
    }

    fn always(&mut self, call: c_long) {
        self.for_call(call, &[NOTIFY]);
    }

    /// An open that may write, or that gives a path-only descriptor which could be of a file that the broker has opened.
    fn when_opening(&mut self, call: c_long, argument: u32) {
        let steps = [
            load_argument(argument),
            if_any(WRITING, 2, 0),
            if_any(O_PATH, 0, 2),
            if_any(NOT_OF_A_FILE | SETTING_UP, 1, 0),
            NOTIFY,
            ALLOW,
        ];
        self.for_call(call, &steps);
    }

    /// Programs ask whether they may write, and the read-only mount would say no.
    fn when_asking(&mut self, call: c_long, argument: u32) {
        self.for_call(call, &[load_argument(argument), if_any(W_OK, 0, 1), NOTIFY, ALLOW]);
    }

    /// Each way through the `steps` must end in a return.
    fn for_call(&mut self, call: c_long, steps: &[sock_filter]) {
        self.steps.push(sock_filter { jf: steps.len() as u8, ..step(BPF_JMP | BPF_JEQ | BPF_K, call as u32) });
        self.steps.extend(steps);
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

/// Its low half, which comes first on each architecture that the other filters know.
fn load_argument(index: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(seccomp_data, args) as u32 + 8 * index)
}

/// Skips `then` steps if any of the bits is set, and `otherwise` steps if none is.
fn if_any(bits: c_int, then: u8, otherwise: u8) -> sock_filter {
    sock_filter { jt: then, jf: otherwise, ..step(BPF_JMP | BPF_JSET | BPF_K, bits as u32) }
}
