//! Files that Progent keeps between runs: versioned, readable by the owner alone, and safe to share between programs.

mod files;
mod journal;
mod list;
mod owner;

pub use self::files::{
    about, check_version, hex, hex_digest, lock, make_private_dir, open_private, read_text, workspace_dir,
    write_private,
};
pub use self::journal::Journal;
pub use self::list::List;
pub use self::owner::{IN_USE, Owner};
