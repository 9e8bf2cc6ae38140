//! What a file holds in its repository's `HEAD`, so that a credential which the project has committed is not hidden.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use super::find::{GitFolders, top_of};
use super::real::Real;
use super::repository::Repository;
use crate::secrets::MAX_EXAMINED_BYTES;
use crate::workspace::stamp::{Stamp, now};

/// The folders of the repository that holds the file at this absolute path, and its path from that repository's top.
fn locate(file: &Path) -> Option<(GitFolders, &Path)> {
    let top = top_of(file.parent()?)?;
    Some((GitFolders::of(top)?, file.strip_prefix(top).ok()?))
}

impl Repository {
    /// If `by_person`, that version must also be at the tip of one of the person's own branches.
    pub fn committed(&self, file: &Path, by_person: bool) -> Option<Vec<u8>> {
        let (folders, path) = locate(file)?;
        let name = format!("HEAD:{}", path.to_str()?);
        let mut content = Vec::new();
        let git = self.git().on(&folders.own);
        git.stream(&["cat-file", "blob", &name], Stdio::null(), |it| {
            it.take(MAX_EXAMINED_BYTES).read_to_end(&mut content)
        })
        .ok()?;
        if by_person {
            let real = Real::open(self.git(), &folders.common).ok()?;
            self.versions().forget_tips();
            let at_tips = real.git.at_path(&self.versions().tips(&real).ok()?, path).ok()?;
            at_tips.contains(&Some(real.format.blob(&content))).then_some(())?;
        }
        Some(content)
    }

    /// The stamps of what a commit or a switch rewrites. Nothing while one may be under way.
    pub fn commit_stamps(&self, file: &Path) -> Option<Vec<Option<Stamp>>> {
        let Some((folders, _)) = locate(file) else { return Some(Vec::new()) };
        let stamps = ["HEAD", "index", "logs/HEAD"].map(|name| Stamp::at(&folders.own.join(name)));
        stamps.iter().flatten().all(|stamp| stamp.is_settled(now())).then(|| stamps.into())
    }
}
