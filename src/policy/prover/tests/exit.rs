//! No prover thread is still at work when exit reaches Z3's destructors.
#![allow(unsafe_code, reason = "the standard library has no exit handlers")]
#![allow(clippy::disallowed_methods, reason = "the test starts a program of its own")]

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use z3::Params;
use z3::ast::Bool;

use crate::policy::prover::exit::{BUSY_THREADS, CHECKS};
use crate::policy::prover::smt::Session;
use crate::policy::prover::unknown::{Deadline, Unknown};
use crate::policy::prover::worker;

const CHILD: &str = "PROGENT_TEST_EXIT_DURING";

/// Runs `test` again in a process of its own, where `body` runs and the process then exits.
fn in_child(test: &str, body: impl FnOnce()) {
    /// Registered before the prover's handler, so it runs after it, as Z3's destructors do.
    extern "C" fn report() {
        eprintln!("busy threads at exit: {}", BUSY_THREADS.load(SeqCst));
    }

    if std::env::var_os(CHILD).is_some() {
        unsafe { libc::atexit(report) };
        body();
        std::process::exit(7);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let ran = child.args(["--exact", "--nocapture", &format!("policy::prover::tests::exit::{test}")]).env(CHILD, "1");
    let ran = ran.output().unwrap();
    let stderr = String::from_utf8_lossy(&ran.stderr);
    assert_eq!((ran.status.code(), stderr.trim()), (Some(7), "busy threads at exit: 0"));
}

/// Leaves `job` behind as an overrun proof, once it says that it is under way.
fn overrun(job: impl FnOnce(Sender<()>) + Send + 'static) {
    let (started, under_way) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let held = move || released.recv().map(|()| job(started));
    assert_eq!(worker::run(Deadline::after(Duration::ZERO), held), Err(Unknown::TIMEOUT));
    release.send(()).unwrap();
    under_way.recv().unwrap();
}

#[test]
fn exit_interrupts_an_endless_check() {
    in_child("exit_interrupts_an_endless_check", || {
        overrun(|started| {
            let (mut session, mut unlimited) = (Session::open(), Params::new());
            unlimited.set_u32("rlimit", 0);
            session.solver.set_params(&unlimited);
            // Twenty pigeons do not fit into nineteen holes, which Z3 would take years to show.
            let sits = |pigeon: u32, hole: u32| Bool::new_const(pigeon * 100 + hole);
            for pigeon in 0..20 {
                session.assert(Bool::or(&(0..19).map(|hole| sits(pigeon, hole)).collect::<Vec<_>>()));
                for (other, hole) in (0..pigeon).flat_map(|other| (0..19).map(move |hole| (other, hole))) {
                    session.assert(Bool::and(&[sits(pigeon, hole), sits(other, hole)]).not());
                }
            }
            started.send(()).unwrap();
            eprintln!("the check returned: {:?}", session.check().is_ok());
        });
        while CHECKS.lock().unwrap().is_empty() {
            std::thread::yield_now();
        }
    });
}

#[test]
fn exit_halts_a_search_between_checks() {
    in_child("exit_halts_a_search_between_checks", || {
        overrun(|started| {
            started.send(()).unwrap();
            let deadline = Deadline::after(Duration::from_secs(3600));
            while deadline.check().is_ok() {
                drop(Session::open());
            }
        });
    });
}

#[test]
fn a_thread_that_ends_is_busy_while_its_context_is_deleted() {
    /// First used in a job, like Z3's context.
    struct Local(Sender<()>);

    impl Drop for Local {
        fn drop(&mut self) {
            if BUSY_THREADS.load(SeqCst) == 0 {
                eprintln!("exit would not have waited for this thread");
            }
            self.0.send(()).unwrap();
        }
    }

    thread_local!(static LOCAL: std::cell::Cell<Option<Local>> = const { std::cell::Cell::new(None) });
    in_child("a_thread_that_ends_is_busy_while_its_context_is_deleted", || {
        overrun(|dropped| {
            drop(Session::open());
            LOCAL.set(Some(Local(dropped)));
        });
    });
}
