//! Where files go that the sandbox or an undo takes out of the workspace.

use std::io;
use std::path::{Path, PathBuf};

use crate::common::state::make_private_dir;

/// Makes a new private folder in `parent`, whose name starts with the time.
pub fn new_folder(parent: &Path) -> io::Result<PathBuf> {
    make_private_dir(parent)?;
    let prefix = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-").to_string();
    Ok(tempfile::Builder::new().prefix(&prefix).tempdir_in(parent)?.keep())
}
