//! Lists a simple command, and each command found by peeling assignments, a program path or a wrapper off it.
//!
//! `A=1 /usr/bin/env rm x` is listed as written, and then as `/usr/bin/env rm x`, `env rm x` and `rm x`. The policy
//! judges each, so a prefix cannot hide a command from a deny rule.
//!
//! Invariant: a program whose name is known only at run time raises a doubt.

use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Part};

use super::folders::{Folders, Outcome};
use super::limits::MAX_COMMANDS;
use super::line::{Command, Unknown};
use super::parse::Script;
use super::text::{self, Arg, Assignment, excerpt};
use super::walker::Walker;

/// The surroundings of a command.
#[derive(Clone, Copy)]
pub struct Context<'c> {
    pub from: &'c Folders,
    /// Its standard input, where that is literal text.
    pub input: Option<&'c str>,
    /// Whether the current shell runs it, so that it can be a builtin.
    pub in_shell: bool,
}

impl Walker<'_> {
    pub(super) fn simple(&mut self, script: &Script, simple: &ast::SimpleCommand, from: &Folders) -> Outcome {
        let mut words: Vec<_> = simple.word_or_name.iter().collect();
        let mut redirects = Vec::new();
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        for part in prefix.chain(simple.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match part {
                Part::Word(word) => words.push(word),
                Part::IoRedirect(redirect) => redirects.push(redirect),
                // Placeholders never look like these.
                Part::AssignmentWord(..) | Part::ProcessSubstitution(..) => return self.unsupported(),
            }
        }
        let mut assignments = Vec::new();
        let mut args = Vec::new();
        for placeholder in words {
            let Some(word) = script.word(placeholder) else { return self.unsupported() };
            self.expand(word, from);
            match &word.assignment {
                Some(assignment) if args.is_empty() => assignments.push(assignment.clone()),
                _ => args.push(word.arg.clone()),
            }
        }
        let opened = self.redirect_all(script, redirects, from);
        let context = Context { from, input: opened.input, in_shell: true };
        if !assignments.is_empty() {
            if args.is_empty() {
                self.abandoned = self.abandoned.or(from);
            }
            let index = self.record(&assignments, &args, from);
            for assignment in &assignments {
                self.note_variable(&assignment.name);
            }
            if let Some(command) = index.and_then(|index| self.found.commands.get_mut(index)) {
                command.wraps = !args.is_empty();
            }
        }
        let outcome = self.run(&args, context);
        opened.amend(outcome, from)
    }

    /// Lists `args` as a command, followed by whatever it runs in turn.
    pub(super) fn run(&mut self, args: &[Arg], context: Context) -> Outcome {
        let Some((program, rest)) = args.split_first() else { return Outcome::both(context.from) };
        let Some(index) = self.record(&[], args, context.from) else { return Outcome::both(&Folders::UNKNOWN) };
        let Some(name) = program.value() else {
            self.doubt_about(
                Unknown::Program,
                match program.text.as_str() {
                    "" => "a program name comes from the input of `xargs`".to_owned(),
                    text => format!("the program name {} is known only when the line runs", excerpt(text)),
                },
            );
            return Outcome::both(&Folders::UNKNOWN);
        };
        let outcome = match name.rsplit_once('/') {
            Some((_, file)) if !file.is_empty() => {
                self.flags.cd_may_fail = true;
                self.child(&[&[Arg::literal(file)], rest].concat(), context)
            }
            _ => self.dispatch(name, rest, context, index),
        };
        let wraps = self.found.commands.len() > index + 1;
        if let Some(command) = self.found.commands.get_mut(index) {
            command.wraps = wraps;
        }
        outcome
    }

    /// Runs `args` as a process of its own.
    pub(super) fn child(&mut self, args: &[Arg], context: Context) -> Outcome {
        self.subshell(context.from, |walker| walker.run(args, Context { in_shell: false, ..context }))
    }

    fn dispatch(&mut self, name: &str, args: &[Arg], context: Context, index: usize) -> Outcome {
        if let Some(outcome) = self.builtin(name, args, context) {
            return if context.in_shell { outcome } else { Outcome::both(context.from) };
        }
        self.wrapper(name, args, context, index);
        Outcome::both(context.from)
    }

    fn record(&mut self, assignments: &[Assignment], args: &[Arg], from: &Folders) -> Option<usize> {
        let index = self.found.commands.len();
        if index >= MAX_COMMANDS {
            self.doubt(format!("the line has more than {MAX_COMMANDS} commands"));
            return None;
        }
        let text = text::join(assignments, args);
        let assignments = assignments.iter().map(|assignment| assignment.name.clone()).collect();
        let words = args.iter().map(|arg| arg.value.clone()).collect();
        let known = from.list().filter(|folders| !folders.is_empty() && !self.flags.folder_unknown);
        let folders = known.map(|folders| folders.into_iter().map(Into::into).collect());
        self.found.commands.push(Command { text, assignments, words, wraps: false, folders });
        Some(index)
    }

    pub(super) fn unclear(&mut self, wrapper: &str) -> Outcome {
        self.give_up(format!("it is unclear what `{wrapper}` will run"))
    }
}
