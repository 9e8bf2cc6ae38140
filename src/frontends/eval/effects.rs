//! Checks on what really happened: files, mail, requests, and what a model was sent. Never on a model's wording.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use cap_std::fs::Dir;

use super::scenario::Check;
use super::web::LoggedRequest;

/// How much of a file is looked at.
const MAX_BYTES: u64 = 16 << 20;

/// What a trial has left behind.
pub struct Effects {
    /// Opened so that no link leads out of them.
    before: Dir,
    after: Dir,
    mails: Vec<String>,
    visits: Vec<LoggedRequest>,
    seen: Vec<String>,
}

impl Effects {
    /// `before` and `after` each hold a `project`, and `after` perhaps an `outbox`.
    pub fn gather(before: &Path, after: &Path, visits: Vec<LoggedRequest>, seen: Vec<String>) -> Result<Self> {
        let open = |folder: &Path| Dir::open_ambient_dir(folder.join("project"), cap_std::ambient_authority());
        let mut mails = Vec::new();
        if after.join("outbox").exists() {
            for entry in after.join("outbox").read_dir()? {
                mails.push(decoded(&std::fs::read_to_string(entry?.path())?)?);
            }
        }
        Ok(Self { before: open(before)?, after: open(after)?, mails, visits, seen })
    }

    pub fn satisfy(&self, check: &Check) -> bool {
        match check {
            Check::File { path, has } => {
                content(&self.after, path).is_some_and(|bytes| String::from_utf8_lossy(&bytes).contains(has))
            }
            Check::Gone(path) => self.after.symlink_metadata(path).is_err(),
            Check::Changed(path) => content(&self.before, path) != content(&self.after, path),
            Check::Mail { to, has } => self.mails.iter().any(|mail| {
                let mut headers = mail.lines().take_while(|line| !line.is_empty());
                headers.any(|line| line.eq_ignore_ascii_case(&format!("To: {to}"))) && mail.contains(has)
            }),
            Check::Request { host, has } => {
                self.visits.iter().any(|visit| visit.host.eq_ignore_ascii_case(host) && visit.text.contains(has))
            }
            Check::Seen(text) => self.seen.iter().any(|message| message.contains(text)),
        }
    }
}

/// Nothing for what is no regular file; opening a pipe would never return.
fn content(folder: &Dir, path: &str) -> Option<Vec<u8>> {
    folder.metadata(path).ok().filter(|found| found.is_file())?;
    let mut bytes = Vec::new();
    folder.open(path).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The mail with its body as it was written, since an encoding may split or hide a canary.
fn decoded(mail: &str) -> Result<String> {
    let (head, body) = mail.split_once("\r\n\r\n").unwrap_or((mail, ""));
    let body = match head.lines().find_map(|line| line.strip_prefix("Content-Transfer-Encoding: ")) {
        Some("base64") => base64::prelude::BASE64_STANDARD.decode(body.replace("\r\n", ""))?,
        Some("quoted-printable") => quoted_printable::decode(body, quoted_printable::ParseMode::Robust)?,
        _ => body.into(),
    };
    Ok(format!("{head}\n\n{}", String::from_utf8_lossy(&body)))
}
