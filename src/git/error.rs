//! Why the git helper refuses a request.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the remote cannot be reached: {0:?}")]
    Http(#[from] reqwest::Error),
    #[error("Denied: {0}")]
    Denied(String),
    #[error("only git's own services are reached, at a plain host name and path")]
    NotGit,
    #[error(
        "the push would send a version of a file that the policy hides, of which commands have only a placeholder; the user can push it with !git push"
    )]
    SendsHidden,
    #[error("{0} wants a login, and the user's git has none that it accepts")]
    NoLogin(String),
    #[error("only a commit or a tag of up to 1 MiB is signed")]
    NotAnObject,
    #[error("only the key that the user's git settings name in user.signingkey is used")]
    NoKey,
    #[error("signing failed; if the key has a passphrase, the user must first unlock it in their agent: {0}")]
    NotSigned(String),
    #[error(
        "a command could have changed `{0}` or its settings, so it is not run outside the sandbox; the user can move it out of the workspace, or run git with !command"
    )]
    Writable(String),
}
