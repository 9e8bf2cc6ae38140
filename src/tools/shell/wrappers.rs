//! Follows wrappers, which are programs such as `env`, `xargs` and `sh -c` that run another command.
//!
//! A table gives each wrapper's options, which tells where the inner command starts. That command is then listed as
//! well, so a rule that allows the wrapper does not allow whatever it is given to run.
//!
//! Invariant: if a known wrapper is used in a way that is not understood, there is a doubt. A program that is not in
//! these tables is judged only by its own text.

use super::builtins::is_stream;
use super::folders::{Folders, Outcome};
use super::options::{FLAG, OPTIONAL, Options, Syntax, VALUED};
use super::parse::Dialect;
use super::simple::Context;
use super::text::{Arg, assigned_name};
use super::walker::Walker;

const SHELLS: &[&str] = &["sh", "bash", "rbash", "dash", "ash", "ksh", "mksh", "zsh"];
const FIND_ACTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir"];
/// Programs that run a command in a way that is not followed here.
const OPAQUE: &[&str] =
    &["chroot", "csh", "fish", "nsenter", "parallel", "runuser", "script", "setpriv", "su", "tcsh", "unshare"];
/// Wrappers that take options, then so many operands, then the command.
#[rustfmt::skip]
const PLAIN: &[(&str, usize, Syntax)] = &[
    ("busybox", 0, Syntax { short: "", long: &[("list", FLAG)] }),
    ("chrt", 1, Syntax { short: "bfiorRv", long: &[] }),
    ("doas", 0, Syntax { short: "nu:", long: &[] }),
    ("ionice", 0, Syntax { short: "tc:n:", long: &[("class", 'c'), ("classdata", 'n'), ("ignore", 't')] }),
    ("nice", 0, Syntax { short: "n:0123456789", long: &[("adjustment", 'n')] }),
    ("nohup", 0, Syntax { short: "", long: &[] }),
    ("setsid", 0, Syntax { short: "cfw", long: &[("ctty", 'c'), ("fork", 'f'), ("wait", 'w')] }),
    ("stdbuf", 0, Syntax { short: "i:o:e:", long: &[("input", 'i'), ("output", 'o'), ("error", 'e')] }),
    ("taskset", 1, Syntax { short: "ac", long: &[("all-tasks", 'a'), ("cpu-list", 'c')] }),
    ("timeout", 1, Syntax { short: "fpvk:s:", long: &[
        ("foreground", 'f'), ("kill-after", 'k'), ("preserve-status", 'p'), ("signal", 's'), ("verbose", 'v'),
    ] }),
];
#[rustfmt::skip]
const ENV: Syntax = Syntax { short: "0iva:u:C:S:", long: &[
    ("argv0", 'a'), ("block-signal", OPTIONAL), ("chdir", 'C'), ("debug", 'v'), ("default-signal", OPTIONAL),
    ("ignore-environment", 'i'), ("ignore-signal", OPTIONAL), ("null", '0'), ("split-string", 'S'), ("unset", 'u'),
] };
#[rustfmt::skip]
const SUDO: Syntax = Syntax { short: "AbEHkKnPSvVC:D:g:p:T:u:", long: &[
    ("background", 'b'), ("chdir", 'D'), ("group", 'g'), ("non-interactive", 'n'), ("preserve-env", OPTIONAL),
    ("prompt", 'p'), ("set-home", 'H'), ("stdin", 'S'), ("user", 'u'),
] };
#[rustfmt::skip]
const TIME: Syntax = Syntax { short: "apqvf:o:", long: &[
    ("append", 'a'), ("format", 'f'), ("output", 'o'), ("portability", 'p'), ("quiet", 'q'), ("verbose", 'v'),
] };
#[rustfmt::skip]
const XARGS: Syntax = Syntax { short: "0oprtxa:d:E:I:L:n:P:s:e::i::l::", long: &[
    ("arg-file", 'a'), ("delimiter", 'd'), ("eof", 'e'), ("exit", 'x'), ("interactive", 'p'), ("max-args", 'n'),
    ("max-chars", 's'), ("max-lines", 'l'), ("max-procs", 'P'), ("no-run-if-empty", 'r'), ("null", '0'),
    ("open-tty", 'o'), ("process-slot-var", VALUED), ("replace", 'i'), ("verbose", 't'),
] };
#[rustfmt::skip]
const FLOCK: Syntax = Syntax { short: "enosuxFE:w:", long: &[
    ("close", 'o'), ("exclusive", 'x'), ("nonblock", 'n'), ("shared", 's'), ("timeout", 'w'), ("wait", 'w'),
] };
const WATCH: Syntax =
    Syntax { short: "bcegptwxd::n:", long: &[("differences", 'd'), ("exec", 'x'), ("interval", 'n')] };

impl Walker<'_> {
    /// Lists what `name` runs, if it is a wrapper. `index` is its own place in the list.
    pub(super) fn wrapper(&mut self, name: &str, args: &[Arg], context: Context, index: usize) {
        let followed = match name {
            "env" => self.env(args, context, index),
            "sudo" => SUDO.parse(args).map(|options| self.with_environment(&options, "D", context, index)),
            "time" => self.time(args, context),
            "xargs" => self.xargs(args, context),
            "find" => self.find(args, context),
            "flock" => self.flock(args, context),
            "watch" => self.watch(args, context),
            _ if SHELLS.contains(&name) => self.shell(name, args, context),
            _ if OPAQUE.contains(&name) => None,
            _ => match PLAIN.iter().find(|(wrapper, ..)| *wrapper == name) {
                Some((_, operands, syntax)) => self.plain(syntax, *operands, args, context),
                None => return,
            },
        };
        if followed.is_none() {
            self.unclear(name);
        }
    }

    fn plain(&mut self, syntax: &Syntax, operands: usize, args: &[Arg], context: Context) -> Option<()> {
        let rest = syntax.parse(args)?.rest;
        let (operands, command) = rest.split_at(operands.min(rest.len()));
        self.child(command, context);
        // An unknown operand could be an option, and then the command starts elsewhere.
        operands.iter().all(|operand| operand.value.is_some()).then_some(())
    }

    fn env(&mut self, args: &[Arg], context: Context, index: usize) -> Option<()> {
        let mut options = ENV.parse_until(args, Some('S'))?;
        let spliced;
        if let Some(string) = options.value("S") {
            spliced = [&split_string(string.value()?)?, options.rest].concat();
            let more = ENV.parse(&spliced).filter(|more| !more.has("S"))?;
            options.given.extend(more.given);
            options = Options { given: options.given, rest: more.rest };
        }
        if let Some((_, rest)) = options.rest.split_first().filter(|(first, _)| first.value() == Some("-")) {
            options.rest = rest;
        }
        self.with_environment(&options, "C", context, index);
        Some(())
    }

    /// Follows `NAME=value… command`, in the folder that the option `chdir` names.
    fn with_environment(&mut self, options: &Options, chdir: &str, context: Context, index: usize) {
        let mut command = options.rest;
        while let Some((first, rest)) = command.split_first() {
            let name = match first.value() {
                Some(value) => value.split_once('=').map(|(name, _)| name),
                None => assigned_name(first.text.trim_start_matches('"')),
            };
            let Some(name) = name else { break };
            if first.splits {
                self.doubt(format!("the unquoted value of `{name}` may split into a command"));
            }
            self.note_variable(name);
            if let Some(wrapper) = self.found.commands.get_mut(index) {
                wrapper.assignments.push(name.to_owned());
            }
            command = rest;
        }
        let from = &match options.value(chdir) {
            None => context.from.clone(),
            Some(target) => {
                self.flags.has_cd = true;
                self.flags.physical_cd = true;
                target.value().map_or(Folders::UNKNOWN, |target| context.from.for_child(Some(target)))
            }
        };
        self.child(command, Context { from, ..context });
    }

    fn time(&mut self, args: &[Arg], context: Context) -> Option<()> {
        let options = TIME.parse(args)?;
        // This may be the keyword after all, which takes a whole pipeline and runs it in the current shell.
        let first = options.rest.first().and_then(Arg::value).unwrap_or_default();
        let cd_count = self.cd_count;
        self.deeper(|walker| walker.run(options.rest, context));
        self.flags.folder_unknown |= self.cd_count != cd_count;
        if let Some(file) = options.value("o") {
            self.open(file.value()?, true, context.from);
        }
        (!first.contains(['=', '!', '{', '[']) && first != "coproc").then_some(())
    }

    fn xargs(&mut self, args: &[Arg], context: Context) -> Option<()> {
        let options = XARGS.parse(args)?;
        let mut command = if options.rest.is_empty() { vec![Arg::literal("echo")] } else { options.rest.to_vec() };
        if options.has("Ii") {
            mark_replaced(&mut command, options.value("Ii").map_or(Some("{}"), Arg::value)?);
        }
        // A count of lines or words can switch replacing off again.
        if !options.has("Ii") || options.has("Lln") {
            command.push(Arg { splits: true, ..Arg::default() });
        }
        self.child(&command, Context { input: None, ..context });
        Some(())
    }

    fn find(&mut self, mut args: &[Arg], context: Context) -> Option<()> {
        let mut clear = true;
        while let Some((first, rest)) = args.split_first() {
            args = rest;
            let Some(action) = first.value().filter(|value| FIND_ACTIONS.contains(value)) else {
                // An end with no start means that the action is hidden in an expansion.
                clear &= match first.value() {
                    Some(value) => value != ";" && value != "{}",
                    None => !FIND_ACTIONS.iter().any(|action| first.text.contains(action)),
                };
                continue;
            };
            let is = |at: usize, value: &str| rest.get(at).and_then(Arg::value) == Some(value);
            let end = (0..rest.len()).find(|&at| is(at, ";") || (at > 0 && is(at, "+") && is(at - 1, "{}")));
            let (command, after) = rest.split_at(end.unwrap_or(rest.len()));
            // `-name -exec` is a test, and a real action may follow it.
            clear &= end.is_some() && !command.iter().filter_map(Arg::value).any(|word| FIND_ACTIONS.contains(&word));
            let mut command = command.to_vec();
            mark_replaced(&mut command, "{}");
            let from = if action.ends_with("dir") { &Folders::UNKNOWN } else { context.from };
            self.child(&command, Context { from, input: None, ..context });
            args = after.get(1..).unwrap_or_default();
        }
        clear.then_some(())
    }

    fn flock(&mut self, args: &[Arg], context: Context) -> Option<()> {
        let Some((lock, command)) = FLOCK.parse(args)?.rest.split_first() else { return Some(()) };
        match command {
            [option, code] if matches!(option.value(), Some("-c" | "--command")) => {
                self.new_shell("flock", code.value()?, Dialect::Other, context.from)
            }
            _ => self.child(command, context),
        };
        lock.value().map(drop)
    }

    fn watch(&mut self, args: &[Arg], context: Context) -> Option<()> {
        let options = WATCH.parse(args)?;
        if options.has("x") {
            self.child(options.rest, context);
        } else {
            let words = options.rest.iter().map(Arg::value).collect::<Option<Vec<_>>>()?;
            self.new_shell("watch", &words.join(" "), Dialect::Other, context.from);
        }
        Some(())
    }

    fn shell(&mut self, name: &str, args: &[Arg], context: Context) -> Option<()> {
        // A word that starts with `~/` is no option, wherever the home folder is. So it is a script.
        if args.first().is_some_and(|first| first.text.starts_with("~/") && !first.splits) {
            return Some(());
        }
        let mut letters = String::new();
        let mut args = args.iter().map(Arg::value);
        let operand = loop {
            let Some(arg) = args.next() else { break None };
            match arg? {
                "--version" | "--help" => return Some(()),
                "--login" | "--noprofile" | "--norc" | "--posix" | "--verbose" => {}
                "--" | "-" => break args.next(),
                cluster if cluster.starts_with(['-', '+']) => {
                    for letter in cluster.chars().skip(1) {
                        match letter {
                            'o' if matches!(args.next()??, "errexit" | "nounset" | "pipefail" | "xtrace") => {}
                            'a' | 'c' | 'e' | 'f' | 'i' | 'l' | 'n' | 's' | 'u' | 'v' | 'x' | 'C' | 'E' => {
                                letters.push(letter);
                            }
                            _ => return None,
                        }
                    }
                }
                operand => break Some(Some(operand)),
            }
        };
        let code = match operand {
            _ if letters.contains('c') => operand??,
            Some(file) if !letters.contains('s') && file? != "/dev/stdin" => return (!is_stream(file?)).then_some(()),
            _ => context.input?,
        };
        self.new_shell(name, code, if name.ends_with("bash") { Dialect::Bash } else { Dialect::Other }, context.from);
        // An interactive shell expands aliases and history, and `sh -sc` goes on to read its input.
        let does_more = letters.contains('i') || (letters.contains('c') && letters.contains('s'));
        (!does_more).then_some(())
    }

    fn new_shell(&mut self, name: &str, code: &str, dialect: Dialect, from: &Folders) -> Outcome {
        // It takes its folder from the system unless it inherits `PWD`.
        self.flags.physical_cd |= self.flags.has_cd;
        let outer = std::mem::replace(&mut self.dialect, dialect);
        let what = format!("the text for `{name}`");
        let outcome = self.subshell(from, |walker| walker.source(code, &what, &from.for_child(None)));
        self.dialect = outer;
        outcome
    }
}

/// Marks the words in which `find` or `xargs` will replace `placeholder`.
fn mark_replaced(command: &mut [Arg], placeholder: &str) {
    for arg in command {
        arg.splits |= arg.value() == Some(placeholder);
        arg.value.take_if(|value| value.contains(placeholder));
    }
}

/// Splits the string of `env -S`, unless it uses escapes, variables or comments.
fn split_string(string: &str) -> Option<Vec<Arg>> {
    if string.contains(['\\', '$', '#', '\r', '\x0b', '\x0c']) {
        return None;
    }
    Some(shlex::split(string)?.iter().map(|word| Arg::literal(word)).collect())
}
