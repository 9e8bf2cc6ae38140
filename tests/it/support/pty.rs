//! Runs a program on a real terminal, types at it, and reads the screen as a person would see it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use super::happens;

const COLUMNS: u16 = 100;
const ROWS: u16 = 40;
const SCROLLBACK: usize = 10_000;

pub struct Pty {
    child: Child,
    master: File,
    captured: Arc<Mutex<Captured>>,
    reader: JoinHandle<()>,
}

struct Captured {
    raw: Vec<u8>,
    terminal: vt100::Parser,
}

impl Pty {
    /// Starts `command` with a controlling terminal. `TERM` is xterm's and `NO_COLOR` is unset, unless it sets them.
    pub fn spawn(mut command: Command) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).unwrap();
        pty::unlockpt(&master).unwrap();
        termios::tcsetwinsize(&master, Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let slave = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        if !command.get_envs().any(|(name, _)| name == "TERM") {
            command.env("TERM", "xterm-256color");
        }
        if !command.get_envs().any(|(name, _)| name == "NO_COLOR") {
            command.env_remove("NO_COLOR");
        }
        #[allow(unsafe_code, reason = "two system calls that neither allocate nor lock are safe after a fork")]
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            });
        }
        let child = command.spawn().unwrap();

        let master = File::from(master);
        let terminal = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), SCROLLBACK);
        let captured = Arc::new(Mutex::new(Captured { raw: Vec::new(), terminal }));
        let (mut output, shared) = (master.try_clone().unwrap(), Arc::clone(&captured));
        let reader = thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                let mut captured = shared.lock().unwrap();
                captured.raw.extend_from_slice(&chunk[..length]);
                captured.terminal.process(&chunk[..length]);
            }
        });
        Self { child, master, captured, reader }
    }

    /// Types `keys`. Enter is `\r`.
    pub fn send(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Pastes `text` as a terminal does: between marks only if the program has asked for them.
    pub fn paste(&self, text: &str) {
        let marked = self.captured.lock().unwrap().terminal.screen().bracketed_paste();
        let text = text.replace('\n', "\r");
        self.send(&if marked { format!("\x1b[200~{text}\x1b[201~") } else { text });
    }

    /// Waits until `wanted` is anywhere in [`Self::text`].
    #[track_caller]
    pub fn wait_for(&self, wanted: &str) {
        self.wait_until(&format!("{wanted:?}"), |text| text.contains(wanted));
    }

    /// Waits until [`Self::text`] satisfies `ready`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, ready: impl Fn(&str) -> bool) {
        assert!(happens(|| ready(&self.text())), "gave up waiting for {what}; the screen:\n{}", self.text());
    }

    /// The scrollback and the screen, a row a line, with no trailing blanks.
    pub fn text(&self) -> String {
        let mut captured = self.captured.lock().unwrap();
        let screen = captured.terminal.screen_mut();
        screen.set_scrollback(SCROLLBACK);
        let mut rows = Vec::new();
        while let above @ 1.. = screen.scrollback() {
            let page = above.min(ROWS.into());
            rows.extend(screen.rows(0, COLUMNS).take(page));
            screen.set_scrollback(above - page);
        }
        rows.extend(screen.rows(0, COLUMNS));
        Vec::from_iter(rows.iter().map(|row| row.trim_end())).join("\n").trim_end().to_owned()
    }

    /// Everything that the program wrote, escape codes included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.captured.lock().unwrap().raw).into_owned()
    }

    /// Waits for the program to end and for its last output. Death by a signal gives 128 plus its number.
    #[track_caller]
    pub fn wait_exit(&mut self) -> i32 {
        let ended = happens(|| self.child.try_wait().unwrap().is_some() && self.reader.is_finished());
        assert!(ended, "the program or a child of it still has the terminal; the screen:\n{}", self.text());
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
