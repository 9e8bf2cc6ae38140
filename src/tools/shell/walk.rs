//! Visits every part of a parsed line in the order in which it would run, carrying along the folders that the shell may
//! be in.
//!
//! This is abstract interpretation: each method takes the folders before a construct and returns the folders after it.
//! Each part is visited once. Where that is not enough, as for a loop that changes folder, the folder becomes unknown.
//!
//! Invariant: every branch and every function body is visited, whether or not it seems reachable.

use brush_parser::ast::{self, CompoundCommand as Compound};

use super::folders::{Folders, Outcome};
use super::limits::MAX_DEPTH;
use super::line::{Doubt, Line, Unknown};
use super::parse::{Dialect, Script, Word};
use super::walker::Walker;

const MAX_DOUBTS: usize = 16;

/// The redirects that follow a compound command, if any.
type Redirects = Option<ast::RedirectList>;

impl Walker<'_> {
    pub fn line(mut self, line: &str) -> Line {
        self.source(line, "the line", &Folders::at(self.start));
        if self.flags.deferred_redirect && self.flags.has_cd {
            self.doubt_about(
                Unknown::Redirect,
                "a function or trap redirects to a relative path, and the line changes folder",
            );
        }
        if self.flags.evaluates && self.flags.quotes_code {
            self.doubt("quoted text holds a substitution that arithmetic or a subscript could run");
        }
        if self.descriptors.may_reopen_input() {
            self.doubt_about(
                Unknown::Redirect,
                "writing to a standard stream by name may overwrite a file that was opened for reading",
            );
        }
        self.found
    }

    pub fn doubt(&mut self, why: impl Into<String>) {
        self.doubt_about(Unknown::Anything, why);
    }

    pub fn doubt_about(&mut self, about: Unknown, why: impl Into<String>) {
        let doubt = Doubt { about, why: why.into() };
        // Each kind has its own limit, or doubts that the sandbox settles could crowd out one that it does not.
        let alike = self.found.doubts.iter().filter(|known| known.about == about).count();
        if alike < MAX_DOUBTS && !self.found.doubts.contains(&doubt) {
            self.found.doubts.push(doubt);
        }
    }

    /// Raises a doubt about something that could have done anything.
    pub fn give_up(&mut self, why: impl Into<String>) -> Outcome {
        self.doubt(why);
        Outcome::both(&Folders::UNKNOWN)
    }

    pub fn unsupported(&mut self) -> Outcome {
        self.give_up("the line uses syntax that is not supported")
    }

    /// Parses and visits shell text. `what` names it in a doubt.
    pub fn source(&mut self, text: &str, what: &str, from: &Folders) -> Outcome {
        match Script::parse(text, self.depth, self.dialect) {
            Ok(script) => self.script(&script, from),
            Err(why) => self.give_up(format!("{what} cannot be parsed: {why}")),
        }
    }

    pub fn deeper(&mut self, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if self.depth >= MAX_DEPTH {
            return self.give_up(format!("the line nests more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        let outcome = visit(self);
        self.depth -= 1;
        outcome
    }

    /// Visits something whose changes of folder end with it.
    pub fn subshell(&mut self, from: &Folders, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let outer = (self.cd_count, self.abandoned.clone());
        self.deeper(visit);
        (self.cd_count, self.abandoned) = outer;
        Outcome::both(from)
    }

    pub fn unordered(&mut self, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.unordered += 1;
        let outcome = visit(self);
        self.unordered -= 1;
        outcome
    }

    fn concurrent(&mut self, from: &Folders, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.unordered(|walker| walker.subshell(from, visit))
    }

    /// Visits code that the current shell runs at some later point.
    pub fn deferred(&mut self, from: &Folders, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let cd_count = self.cd_count;
        let redirects = self.relative_redirects;
        let first = self.found.commands.len();
        self.unordered(|walker| walker.deeper(visit));
        self.forget_folders(first);
        self.flags.folder_unknown |= self.cd_count != cd_count;
        self.flags.deferred_redirect |= self.relative_redirects != redirects;
        Outcome::both(from)
    }

    fn repeated(&mut self, from: &Folders, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let cd_count = self.cd_count;
        let redirects = self.relative_redirects;
        let first = self.found.commands.len();
        self.unordered(|walker| walker.deeper(visit));
        if self.cd_count == cd_count {
            return Outcome::both(from);
        }
        self.forget_folders(first);
        if self.relative_redirects != redirects {
            self.doubt_about(Unknown::Redirect, "a loop both changes folder and redirects to a relative path");
        }
        Outcome::both(&Folders::UNKNOWN)
    }

    /// The commands from the index `first` on may run again, or later, in another folder.
    fn forget_folders(&mut self, first: usize) {
        for command in self.found.commands.iter_mut().skip(first) {
            command.folders = None;
        }
    }

    /// Visits the substitutions in a word.
    pub fn expand(&mut self, word: &Word, from: &Folders) {
        self.flags.evaluates |= word.evaluates;
        self.flags.quotes_code |= word.quotes_code;
        let may_fail = word.arg.value.is_none() && ["${", "$((", "$["].iter().any(|open| word.arg.text.contains(open));
        if may_fail || word.evaluates {
            self.abandoned = self.abandoned.or(from);
        }
        for script in &word.scripts {
            self.unordered += usize::from(word.is_pipe);
            self.subshell(from, |walker| walker.script(script, from));
            self.unordered -= usize::from(word.is_pipe);
        }
    }

    fn expand_all<'w>(&mut self, script: &Script, words: impl IntoIterator<Item = &'w ast::Word>, from: &Folders) {
        for placeholder in words {
            match script.word(placeholder) {
                Some(word) => self.expand(word, from),
                None => {
                    // This notes the doubt. A word leads to no folder, so the outcome is not needed.
                    self.unsupported();
                }
            }
        }
    }

    fn script(&mut self, script: &Script, from: &Folders) -> Outcome {
        let mut outcome = Outcome::both(from);
        for list in &script.program.complete_commands {
            let outer = std::mem::replace(&mut self.abandoned, Folders::UNREACHABLE);
            outcome = self.list(script, list, &outcome.either());
            outcome.failed = outcome.failed.or(&std::mem::replace(&mut self.abandoned, outer));
        }
        outcome
    }

    fn list(&mut self, script: &Script, list: &ast::CompoundList, from: &Folders) -> Outcome {
        let mut outcome = Outcome::both(from);
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let from = &outcome.either();
            outcome = match separator {
                ast::SeparatorOperator::Sequence => self.chain(script, chain, from),
                ast::SeparatorOperator::Async => self.concurrent(from, |walker| walker.chain(script, chain, from)),
            };
        }
        outcome
    }

    fn chain(&mut self, script: &Script, chain: &ast::AndOrList, from: &Folders) -> Outcome {
        let mut outcome = self.pipeline(script, &chain.first, from);
        for link in &chain.additional {
            outcome = match link {
                ast::AndOr::And(pipeline) => {
                    let next = self.pipeline(script, pipeline, &outcome.ok);
                    Outcome { ok: next.ok, failed: next.failed.or(&outcome.failed) }
                }
                ast::AndOr::Or(pipeline) => {
                    // A `cd` that should not fail may still have its failure handled, and then that is judged too.
                    let unreachable = outcome.failed.list().is_some_and(|folders| folders.is_empty());
                    let next = self.pipeline(script, pipeline, if unreachable { from } else { &outcome.failed });
                    Outcome { ok: next.ok.or(&outcome.ok), failed: next.failed }
                }
            };
        }
        outcome
    }

    fn pipeline(&mut self, script: &Script, pipeline: &ast::Pipeline, from: &Folders) -> Outcome {
        let mut outcome = Outcome::both(from);
        if let [only] = pipeline.seq.as_slice() {
            outcome = self.command(script, only, from);
        } else {
            for (index, command) in pipeline.seq.iter().enumerate() {
                // Some other shells run the last command of a pipe themselves.
                if self.dialect == Dialect::Other && index + 1 == pipeline.seq.len() {
                    let last = self.unordered(|walker| walker.command(script, command, from));
                    outcome = Outcome::both(&last.either().or(from));
                } else {
                    self.concurrent(from, |walker| walker.command(script, command, from));
                }
            }
        }
        if pipeline.bang { Outcome { ok: outcome.failed, failed: outcome.ok } } else { outcome }
    }

    fn command(&mut self, script: &Script, command: &ast::Command, from: &Folders) -> Outcome {
        match command {
            ast::Command::Simple(simple) => self.simple(script, simple, from),
            ast::Command::Compound(compound, redirects) => self.redirected(script, compound, redirects, from),
            ast::Command::Function(function) => {
                let name = script.word(&function.fname).and_then(|word| word.arg.value());
                self.flags.folder_unknown |=
                    matches!(name, None | Some("cd" | "pushd" | "popd" | "exit" | "builtin" | "command"));
                let ast::FunctionBody(body, redirects) = &function.body;
                self.deferred(from, |walker| walker.redirected(script, body, redirects, from))
            }
            ast::Command::ExtendedTest(test, redirects) => {
                let ast::ExtendedTestExpr::UnaryTest(_, word) = &test.expr else { return self.unsupported() };
                self.redirect_all(script, redirects.iter().flat_map(|list| &list.0), from);
                self.expand_all(script, [word], from);
                Outcome::both(from)
            }
        }
    }

    fn redirected(&mut self, script: &Script, compound: &Compound, redirects: &Redirects, from: &Folders) -> Outcome {
        let opened = self.redirect_all(script, redirects.iter().flat_map(|list| &list.0), from);
        let outcome = self.compound(script, compound, from);
        opened.amend(outcome, from)
    }

    fn compound(&mut self, script: &Script, compound: &Compound, from: &Folders) -> Outcome {
        match compound {
            Compound::BraceGroup(group) => self.deeper(|walker| walker.list(script, &group.list, from)),
            Compound::Subshell(subshell) => self.subshell(from, |walker| walker.list(script, &subshell.list, from)),
            Compound::Coprocess(coproc) => {
                self.expand_all(script, &coproc.name, from);
                self.concurrent(from, |walker| walker.command(script, &coproc.body, from))
            }
            Compound::IfClause(clause) => self.deeper(|walker| walker.branches(script, clause, from)),
            Compound::CaseClause(clause) => self.deeper(|walker| walker.cases(script, clause, from)),
            Compound::ForClause(clause) => {
                self.expand_all(script, clause.values.iter().flatten(), from);
                self.repeated(from, |walker| walker.list(script, &clause.body.list, from))
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => self.repeated(from, |walker| {
                let tested = walker.list(script, &clause.0, from).either();
                walker.list(script, &clause.1.list, &tested)
            }),
            // The tokens never spell these.
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) => self.unsupported(),
        }
    }

    fn branches(&mut self, script: &Script, clause: &ast::IfClauseCommand, from: &Folders) -> Outcome {
        let others = clause.elses.iter().flatten().map(|branch| (branch.condition.as_ref(), &branch.body));
        let mut untaken = from.clone();
        let mut after = Folders::UNREACHABLE;
        for (condition, body) in std::iter::once((Some(&clause.condition), &clause.then)).chain(others) {
            let tested = match condition {
                Some(condition) => self.list(script, condition, &untaken),
                None => Outcome { ok: untaken, failed: Folders::UNREACHABLE },
            };
            after = after.or(&self.list(script, body, &tested.ok).either());
            untaken = tested.failed;
        }
        Outcome::both(&after.or(&untaken))
    }

    fn cases(&mut self, script: &Script, clause: &ast::CaseClauseCommand, from: &Folders) -> Outcome {
        self.expand_all(script, [&clause.value], from);
        let mut entry = from.clone();
        let mut after = from.clone();
        for case in &clause.cases {
            self.expand_all(script, &case.patterns, &entry);
            let Some(body) = &case.cmd else { continue };
            let end = self.list(script, body, &entry).either();
            after = after.or(&end);
            if !matches!(case.post_action, ast::CaseItemPostAction::ExitCase) {
                entry = entry.or(&end);
            }
        }
        Outcome::both(&after)
    }
}
