//! Follows the shell's builtins: some run code, some change folder, and some change how later commands are read.
//!
//! Literal code that is given to `eval`, `trap` or `source` is parsed and walked like the line itself.
//!
//! Invariant: code that the text does not spell raises a doubt, and so does a builtin such as `alias`, after which an
//! allowed name could run something else.

use super::folders::{Folders, Outcome};
use super::options::Syntax;
use super::simple::Context;
use super::text::{Arg, is_name_char};
use super::variables::controls_shell;
use super::walker::Walker;

/// Commands that cannot remove a folder or shut anyone out of it.
const KEEPS_FOLDERS: &[&str] = &[
    ":", "[", "basename", "builtin", "cat", "cd", "command", "date", "dirname", "echo", "exit", "export", "false",
    "grep", "head", "ls", "mkdir", "popd", "printf", "pushd", "pwd", "set", "sleep", "tail", "test", "touch", "true",
    "wc", "which",
];
/// The `shopt` options that change neither how text is read nor where commands run.
#[rustfmt::skip]
const PLAIN_SHOPT: &[&str] = &[
    "-s", "-u", "-q", "-p", "dotglob", "failglob", "globstar", "inherit_errexit", "nocaseglob", "nocasematch",
    "nullglob",
];

/// Whether running this file means running whatever arrives on a descriptor.
pub fn is_stream(path: &str) -> bool {
    path.split('/').any(|part| matches!(part, "stdin" | "stdout" | "stderr" | "fd"))
}

impl Walker<'_> {
    /// Follows `name` if it is a builtin that runs code or moves the shell.
    pub(super) fn builtin(&mut self, name: &str, args: &[Arg], context: Context) -> Option<Outcome> {
        let unchanged = Outcome::both(context.from);
        self.flags.cd_may_fail |= !KEEPS_FOLDERS.contains(&name);
        self.check_builtin(name, args);
        let is_status = |arg: &Arg| arg.value().is_some_and(|n| n.parse::<u8>().is_ok());
        Some(match name {
            "cd" | "pushd" | "popd" => self.change_folder(name, args, context.from),
            "exit" if args.len() <= 1 && args.iter().all(is_status) => Outcome::both(&Folders::UNREACHABLE),
            "builtin" | "command" | "exec" => {
                let short = if name == "exec" { "cla:" } else { "pvV" };
                match (Syntax { short, long: &[] }).parse(args) {
                    None => self.unclear(name),
                    Some(parsed) if parsed.has("vV") => unchanged,
                    Some(parsed) if name == "exec" => self.child(parsed.rest, context),
                    Some(parsed) => self.deeper(|walker| walker.run(parsed.rest, context)),
                }
            }
            "eval" => match without_dashes(args).iter().map(Arg::value).collect::<Option<Vec<_>>>() {
                Some(words) => {
                    self.deeper(|walker| walker.source(&words.join(" "), "the text for `eval`", context.from))
                }
                None => self.unclear(name),
            },
            "trap" => match without_dashes(args).first().map(Arg::value) {
                None | Some(Some("-" | "-l" | "-p")) => unchanged,
                Some(Some(code)) => {
                    self.deferred(context.from, |walker| walker.source(code, "the text for `trap`", context.from))
                }
                Some(None) => self.unclear(name),
            },
            "source" | "." => match (without_dashes(args).first().and_then(Arg::value), context.input) {
                (Some("/dev/stdin"), Some(code)) => {
                    self.deeper(|walker| walker.source(code, "the text for `source`", context.from))
                }
                (Some(file), _) if !is_stream(file) && !file.starts_with('-') => unchanged,
                _ => self.unclear(name),
            },
            _ => return None,
        })
    }

    /// Notes builtins that set variables or change the meaning of later text.
    fn check_builtin(&mut self, name: &str, args: &[Arg]) {
        let has_option = |letters: &str| {
            let is_option = |value: &str| value.starts_with('-') && value.contains(|c| letters.contains(c));
            args.iter().filter_map(Arg::value).any(is_option)
        };
        let unknown = || args.iter().any(|arg| arg.value.is_none());
        let mentions = |word: &str| args.iter().any(|arg| arg.value() == Some(word));
        let changes_meaning = match name {
            "alias" => unknown() || args.iter().any(|arg| arg.text.contains('=')),
            "hash" => unknown() || has_option("p"),
            "enable" | "fc" => true,
            "mapfile" | "readarray" => has_option("C"),
            "compgen" => unknown() || has_option("CFW"),
            "jobs" => has_option("x"),
            "shopt" => !args.iter().all(|arg| arg.value().is_some_and(|option| PLAIN_SHOPT.contains(&option))),
            "set" if args.first().and_then(Arg::value) != Some("--") => {
                self.flags.physical_cd |= has_option("P") || mentions("physical");
                unknown() || has_option("kH") || mentions("keyword") || mentions("histexpand")
            }
            _ => false,
        };
        if changes_meaning {
            self.doubt(format!("`{name}` can run code or change what later commands mean"));
        }
        let names_variables = match name {
            "declare" | "typeset" | "local" | "export" | "readonly" | "read" | "mapfile" | "readarray" | "getopts"
            | "let" | "unset" => true,
            "printf" => args.first().is_some_and(|arg| arg.value().is_none_or(|value| value.starts_with("-v"))),
            "test" | "[" => mentions("-v"),
            "wait" => has_option("p"),
            _ => false,
        };
        if names_variables {
            self.flags.evaluates |= name != "export" || has_option("aA");
            for arg in args.iter().filter(|_| name != "unset") {
                let text = arg.text.trim_start_matches(['\'', '"']).trim_start_matches("-v");
                self.note_variable(text.split(|c| !is_name_char(c)).next().unwrap_or_default());
            }
        }
    }

    pub(super) fn note_variable(&mut self, name: &str) {
        if controls_shell(name) {
            self.doubt(format!("setting `{name}` can run code or change what later commands mean"));
        }
        // Bash reads what is assigned to these as arithmetic.
        self.flags.evaluates |= matches!(name, "RANDOM" | "SRANDOM" | "OPTIND" | "HISTCMD" | "SECONDS");
    }
}

fn without_dashes(args: &[Arg]) -> &[Arg] {
    match args.split_first() {
        Some((first, rest)) if first.value() == Some("--") => rest,
        _ => args,
    }
}
