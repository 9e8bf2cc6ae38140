//! Brings the prover's threads to a halt when the process exits.
//!
//! `exit` destroys Z3's global tables while other threads still run, and a thread that is inside Z3 then kills the
//! process with a signal. Exit handlers run in reverse order, so one that is registered after Z3 was loaded comes
//! before those destructors, in any program that contains this library. It interrupts Z3, and waits until each busy
//! thread has finished or parked. Idle threads cost it nothing.
//!
//! Invariant: a thread is counted as busy for as long as it may be inside Z3, and a parked thread never enters Z3
//! again.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use z3::{Context, ContextHandle};

use crate::common::state::lock;

/// Threads halt within milliseconds. This only keeps one that never does from hanging the process.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

static EXITING: AtomicBool = AtomicBool::new(false);
/// How many threads may be inside Z3.
pub(super) static BUSY_THREADS: AtomicUsize = AtomicUsize::new(0);
/// The contexts in which a check is running.
pub(super) static CHECKS: Mutex<Vec<&'static ContextHandle<'static>>> = Mutex::new(Vec::new());
/// The process that registered the handler.
static PROCESS: OnceLock<u32> = OnceLock::new();

thread_local! {
    /// A thread's locals are dropped in the reverse order of their first use. This one is used before Z3's context, so
    /// a thread that ends while busy is counted until that context has been deleted.
    static BUSY: RefCell<Option<Busy>> = const { RefCell::new(None) };
}

/// One of [`BUSY_THREADS`].
struct Busy;

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY_THREADS.fetch_sub(1, SeqCst);
    }
}

/// Registers the exit handler, once. It must precede the first thread.
#[allow(unsafe_code, reason = "the standard library has no exit handlers")]
pub(super) fn register_handler() {
    PROCESS.get_or_init(|| {
        // SAFETY: the handler takes no arguments and does not unwind.
        unsafe { libc::atexit(halt_threads) };
        std::process::id()
    });
}

extern "C" fn halt_threads() {
    // The child of a fork inherits the handler and the count, but none of the threads.
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    EXITING.store(true, SeqCst);
    let started = Instant::now();
    while BUSY_THREADS.load(SeqCst) > 0 && started.elapsed() < WAIT_LIMIT {
        // Repeated, because Z3 forgets an interrupt that comes just before a check starts.
        for context in lock(&CHECKS).iter() {
            context.interrupt();
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// From here on this thread may use Z3, and exit waits for it.
pub(super) fn mark_busy() {
    // Counted before `EXITING` is read, so that either the handler sees this thread or this thread sees the handler.
    BUSY_THREADS.fetch_add(1, SeqCst);
    BUSY.set(Some(Busy));
    park_if_exiting();
}

pub(super) fn mark_idle() {
    BUSY.set(None);
}

/// Never returns to a busy thread once the process is exiting. Unwinding instead would call Z3 to free its terms.
pub(super) fn park_if_exiting() {
    if EXITING.load(SeqCst) && BUSY.take().is_some() {
        loop {
            std::thread::park();
        }
    }
}

/// Runs a check in this thread's context, which exit may interrupt. No result of an interrupted check is returned.
#[allow(unsafe_code, reason = "the handle that lets another thread interrupt Z3 borrows this thread's context")]
pub(super) fn interruptible<T>(check: impl FnOnce() -> T) -> T {
    struct Registration<'a>(&'a ContextHandle<'a>);

    impl Drop for Registration<'_> {
        fn drop(&mut self) {
            lock(&CHECKS).retain(|handle| !std::ptr::addr_eq(*handle, self.0));
        }
    }

    park_if_exiting();
    let context = Context::thread_local();
    let handle = context.handle();
    let registration = Registration(&handle);
    // SAFETY: the reference is used only under the lock, and `registration` removes it before `handle` and `context`
    // go.
    lock(&CHECKS).push(unsafe { std::mem::transmute::<&ContextHandle<'_>, &'static ContextHandle<'static>>(&handle) });
    let result = check();
    drop(registration);
    park_if_exiting();
    result
}
