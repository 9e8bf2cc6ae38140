//! Lists the files that redirects open.
//!
//! The gate judges each as a read or a write of that file, so that `> file` cannot get round the rules for the file
//! tools. A relative target is listed once for each folder that the shell may be in.
//!
//! Invariant: a target or a folder that the text does not settle raises a doubt.

use std::path::Path;

use brush_parser::ast;

use super::folders::{Folders, Outcome};
use super::limits::MAX_COMMANDS;
use super::line::{Redirect, Unknown};
use super::parse::{Redirection, RedirectionKind as Kind, Script};
use super::text::{self, excerpt};
use super::walker::Walker;

/// What the redirects of one command mean for running it.
#[derive(Default)]
pub struct Redirected<'s> {
    /// Its standard input, where that is literal text.
    pub input: Option<&'s str>,
    may_fail: bool,
}

impl Redirected<'_> {
    /// A command whose redirect fails does not run at all.
    pub fn amend(&self, outcome: Outcome, from: &Folders) -> Outcome {
        if self.may_fail { Outcome { failed: outcome.failed.or(from), ..outcome } } else { outcome }
    }
}

impl Walker<'_> {
    pub(super) fn redirect_all<'s, 'r>(
        &mut self,
        script: &'s Script,
        placeholders: impl IntoIterator<Item = &'r ast::IoRedirect>,
        from: &Folders,
    ) -> Redirected<'s> {
        let mut opened = Redirected::default();
        for placeholder in placeholders {
            let Some(redirection) = script.redirection(placeholder) else {
                self.unsupported();
                continue;
            };
            let Redirection { kind, target, .. } = redirection;
            let writes = matches!(kind, Kind::Write | Kind::CopyOutput);
            let descriptor = redirection.descriptor.unwrap_or(u32::from(writes));
            let value = target.arg.value();
            if descriptor == 0 {
                opened.input = value.filter(|_| *kind == Kind::Here);
            }
            let copies = matches!(kind, Kind::CopyInput | Kind::CopyOutput);
            let copies_output = copies && matches!(value, Some("1" | "2"));
            opened.may_fail |= !copies_output && value != Some("/dev/null");
            self.descriptors.output_may_be_input |=
                matches!(descriptor, 1 | 2) && !copies_output && (copies || !writes);
            self.expand(target, from);
            self.redirect(redirection, from);
        }
        opened
    }

    fn redirect(&mut self, Redirection { kind, target, .. }: &Redirection, from: &Folders) {
        if *kind == Kind::Here || target.is_pipe {
            return;
        }
        let Some(path) = target.arg.value() else {
            return self.doubt_about(
                Unknown::Redirect,
                format!("only the shell can work out the redirect to {}", excerpt(&target.arg.text)),
            );
        };
        if matches!(kind, Kind::CopyInput | Kind::CopyOutput) {
            let number = path.strip_suffix('-').unwrap_or(path);
            if number.chars().all(|c| c.is_ascii_digit()) {
                // With a descriptor closed, a later `cd x 2>&1` fails.
                self.flags.cd_may_fail |= number != path;
                return;
            }
            if text::word(path) != path {
                self.doubt(format!("bash expands {} a second time after `>&`", excerpt(path)));
            }
        }
        if matches!(kind, Kind::Read | Kind::ReadWrite | Kind::CopyInput) {
            self.open(path, false, from);
        }
        if matches!(kind, Kind::Write | Kind::ReadWrite | Kind::CopyOutput) {
            self.open(path, true, from);
        }
    }

    /// Lists `target` under each folder that may be in force.
    pub(super) fn open(&mut self, target: &str, write: bool, from: &Folders) {
        match target {
            "/dev/null" => return,
            "/dev/stdin" => return self.descriptors.writes_stdin |= write,
            "/dev/stdout" | "/dev/stderr" => return self.descriptors.writes_output |= write,
            _ => self.descriptors.reads_file |= !write,
        }
        let mut folders = Vec::new();
        if Path::new(target).is_relative() {
            self.relative_redirects += 1;
            let known = from.list();
            if known.is_none() || self.flags.folder_unknown {
                self.doubt_about(
                    Unknown::Redirect,
                    format!("it is unclear which folder the redirect to {} starts from", excerpt(target)),
                );
            }
            let Some(known) = known else { return };
            folders = known;
        }
        // Code that seems unreachable is judged all the same.
        if folders.is_empty() {
            folders.push(self.start);
        }
        for folder in folders {
            if self.found.redirects.len() >= MAX_COMMANDS {
                return self.doubt(format!("the line has more than {MAX_COMMANDS} redirects"));
            }
            let redirect = Redirect { write, path: folder.join(target) };
            let same = |other: &Redirect| other.write == write && other.path.as_os_str() == redirect.path.as_os_str();
            if !self.found.redirects.iter().any(same) {
                self.found.redirects.push(redirect);
            }
        }
    }
}
