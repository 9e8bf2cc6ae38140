//! The variables by which a line can change how the shell itself behaves.

/// Variables whose value the shell runs, or that change what a command name or a `cd` means.
#[rustfmt::skip]
const CONTROL_VARIABLES: &[&str] = &[
    "BASHOPTS", "BASH_ALIASES", "BASH_CMDS", "BASH_ENV", "CDPATH", "DIRSTACK", "PROMPT_COMMAND", "PS4", "SHELLOPTS",
    "TEXTDOMAINDIR", "ZDOTDIR",
];

pub fn controls_shell(variable: &str) -> bool {
    CONTROL_VARIABLES.contains(&variable) || variable.starts_with("BASH_FUNC_")
}
