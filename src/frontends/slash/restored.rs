//! Tells the person what an undo, a redo or a rewind has done.

use crate::changes::Restored;
use crate::common::text::{clip, one_line};
use crate::frontends::terminal::{Screen, Tone};

/// How many restored paths are listed, and how many removed ones. What is left alone is always listed in full.
const MAX_LISTED: usize = 20;

pub fn show_restored(undone: &Restored, screen: &Screen) {
    for (verb, paths) in [("  restored ", &undone.restored), ("  removed  ", &undone.removed)] {
        for path in paths.iter().take(MAX_LISTED) {
            screen.spans(&[(Tone::Good, verb), (Tone::Plain, &one_line(path))]);
        }
        if paths.len() > MAX_LISTED {
            screen.spans(&[(Tone::Good, verb), (Tone::Dim, &format!("{} more", paths.len() - MAX_LISTED))]);
        }
    }
    for (path, why) in &undone.left {
        screen.spans(&[(Tone::Warn, "  left     "), (Tone::Plain, &one_line(path)), (Tone::Dim, &format!(": {why}"))]);
    }
    if let Some(folder) = &undone.kept {
        screen.say(Tone::Dim, &format!("What was there is kept in {}", folder.display()));
    }
    let in_git = [("Git's index", &undone.in_git.index), ("The last commit", &undone.in_git.last_commit)];
    for (place, paths) in in_git.into_iter().filter(|(_, paths)| !paths.is_empty()) {
        let paths = one_line(&clip(&paths.join(", "), 300));
        screen.say(Tone::Warn, &format!("{place} still holds the change to {paths}."));
    }
}
