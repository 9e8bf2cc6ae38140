//! Follows a path as the kernel would, except that its parts need not exist yet.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::error::PathError;

/// Linux gives up after as many.
const MAX_LINKS: usize = 40;

pub struct Route {
    pub end: PathBuf,
    /// The symlinks that were followed on the way.
    pub links: Vec<PathBuf>,
}

/// `start` is absolute and free of symlinks. `real` says where a path lies on this machine.
pub fn follow(start: &Path, path: &Path, real: &dyn Fn(&Path) -> PathBuf) -> Result<Route, PathError> {
    if path.as_os_str().is_empty() {
        return Err(PathError::Invalid("it is empty".to_owned()));
    }
    let mut end = start.to_owned();
    let mut links = Vec::new();
    // The names that are still to be followed, with the next one last.
    let mut ahead = reversed(path);
    while let Some(part) = ahead.pop() {
        if part == ".." {
            end.pop();
        } else if part != "." {
            end.push(part);
            let Some(target) = link_target(&real(&end))? else { continue };
            if end.starts_with("/proc") {
                // These links depend on who follows them, so a shell would end up somewhere else than we do.
                end.extend(ahead.iter().rev());
                return Err(PathError::Outside(end));
            }
            if links.len() == MAX_LINKS {
                return Err(PathError::Invalid("its symlinks form a loop".to_owned()));
            }
            links.push(end.clone());
            end.pop();
            ahead.extend(reversed(&target));
        }
    }
    Ok(Route { end, links })
}

fn reversed(path: &Path) -> Vec<OsString> {
    path.iter().rev().map(OsString::from).collect()
}

fn link_target(path: &Path) -> Result<Option<PathBuf>, PathError> {
    let found = path.symlink_metadata().and_then(|meta| meta.is_symlink().then(|| path.read_link()).transpose());
    match found {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        found => found.map_err(|error| PathError::Invalid(error.to_string())),
    }
}

/// Where the absolute `path` lies and, if that is a symlink, each place along the chain.
pub fn places(path: &Path) -> Vec<PathBuf> {
    let mut places = vec![resolved(path)];
    let mut next = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Some((folder, name)) = next.parent().map(resolved).zip(next.file_name()) else { break };
        let place = folder.join(name);
        let Ok(target) = place.read_link() else { break };
        places.push(place);
        next = folder.join(target);
    }
    places
}

/// What cannot be followed here cannot be reached by a tool either, so its spelling will do.
fn resolved(path: &Path) -> PathBuf {
    follow(Path::new("/"), path, &Path::to_path_buf).map_or_else(|_| path.to_owned(), |route| route.end)
}
