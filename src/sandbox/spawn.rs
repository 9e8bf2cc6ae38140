//! Starts bubblewrap inside the sandbox's namespaces without copying Progent's memory.
//!
//! The standard library forks whenever code must run before `exec`, and a fork of this process adds about a tenth
//! to a short command. Here the child borrows our memory until it has called `exec`, as with `posix_spawn`.
//!
//! Invariant: the child only makes system calls, and if one of them fails, the program is not run.
#![allow(unsafe_code, reason = "posix_spawn cannot enter a namespace, and clone has no safe wrapper")]

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::ptr::{null, null_mut};

use rustix::process::Pid;

const STACK_BYTES: usize = 64 << 10;

struct Child<'a> {
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    streams: &'a [OwnedFd; 3],
    namespaces: &'a [OwnedFd],
    prepare: &'a dyn Fn() -> io::Result<()>,
    failure: Option<io::Error>,
}

/// Takes from `command` its program's path, its arguments and the variables set on it, and nothing else.
/// `prepare` runs in the child, and may neither allocate nor lock.
pub fn spawn(
    command: &Command,
    streams: &[OwnedFd; 3],
    namespaces: &[OwnedFd],
    prepare: &dyn Fn() -> io::Result<()>,
) -> io::Result<Pid> {
    let joined = |parts: &[&OsStr]| CString::new(parts.join(OsStr::new("=")).into_encoded_bytes());
    let arguments = [command.get_program()].into_iter().chain(command.get_args()).map(|word| joined(&[word]));
    let variables = command.get_envs().filter_map(|(name, value)| Some(joined(&[name, value?])));
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    let variables = variables.collect::<Result<Vec<_>, _>>()?;
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([null()]).collect();
    // The strings that these point into are only shadowed, and so live until the function returns.
    let arguments = pointers(&arguments);
    let variables = pointers(&variables);
    let mut child = Child { arguments, variables, streams, namespaces, prepare, failure: None };
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: this thread sleeps until the child has called `exec` or ended, so the child has `child` and `stack` to
    // itself. Signals are blocked meanwhile, or one of our handlers could run in the child, on our memory.
    let started = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let pid = libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut child).cast());
        let started = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        started?
    };
    let Some(failure) = child.failure else { return Ok(started) };
    rustix::process::waitpid(Some(started), rustix::process::WaitOptions::empty())?;
    Err(failure)
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Child`, and does not run until this process is done with it.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    child.failure = child.exec().err();
    127
}

impl Child<'_> {
    /// Returns only if it fails.
    fn exec(&self) -> io::Result<()> {
        rustix::stdio::dup2_stdin(&self.streams[0])?;
        rustix::stdio::dup2_stdout(&self.streams[1])?;
        rustix::stdio::dup2_stderr(&self.streams[2])?;
        for namespace in self.namespaces {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }
        (self.prepare)()?;
        let mut none = MaybeUninit::uninit();
        // SAFETY: the child has its own table of handlers, and both lists end in a null pointer.
        unsafe {
            for signal in 1..=libc::SIGSYS {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigemptyset(none.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), null_mut());
            libc::execve(self.arguments[0], self.arguments.as_ptr(), self.variables.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}
