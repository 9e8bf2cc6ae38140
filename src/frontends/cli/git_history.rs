//! Warns when a file that the policy hides is in git's history, where any command can read it.
//!
//! The first start in a workspace searches beside the agent, so that a long history holds nothing up.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::settings::Settings;
use super::terminal::{Screen, Tone};
use crate::agent::Agent;
use crate::common::state::{List, workspace_dir};
use crate::common::text::{clip, count, one_line};
use crate::git::HiddenInHistory;

/// In a workspace's state. It holds the time at which the person was given the outcome, in seconds since 1970.
pub const MARKER: &str = "git-history-checked.json";
const MAX_NAMED: usize = 10;
/// How long the first prompt waits for the search, and how long leaving does.
pub const WAIT_AT_START: Duration = Duration::from_millis(200);
const WAIT_AT_END: Duration = Duration::from_secs(1);

/// What the person should know of a search, if anything.
pub fn warning(HiddenInHistory { paths, is_complete }: &HiddenInHistory) -> Option<String> {
    let cut_short = "git failed or took over a minute, so its history was not fully searched for hidden files";
    if paths.is_empty() {
        return (!is_complete).then(|| cut_short.to_owned());
    }
    let mut names: Vec<String> = paths.iter().take(MAX_NAMED).map(|path| one_line(&clip(path, 200))).collect();
    names.extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
    Some(format!(
        "git's history holds {} that the policy hides: {}. A command such as `git show` can read what was committed, \
        even after the file is deleted. Replace any secret that was committed. Then remove the file from the history, \
        for example with git filter-repo, and expire the reflog.{}",
        count(paths.len(), "file"),
        names.join(", "),
        if *is_complete { String::new() } else { format!(" There may be more: {cut_short}.") }
    ))
}

/// The search at the first start in a workspace, until its outcome has been shown.
pub struct FirstStart(Option<(Receiver<HiddenInHistory>, List<u64>)>);

impl FirstStart {
    pub fn begin(settings: &Settings, agent: &Agent) -> Self {
        let marker = List::at(workspace_dir(&settings.state, agent.tools.workspace.root()).join(MARKER));
        let is_checked = marker.read().is_ok_and(|times: Vec<u64>| !times.is_empty());
        let search = agent.tools.runner.git.history_search().filter(|_| !is_checked);
        Self(search.map(|search| {
            let (layers, (done, outcome)) = (agent.gate.layers(), mpsc::channel());
            // If no thread can be had, `finish` says that the search did not end.
            drop(std::thread::Builder::new().spawn(move || drop(done.send(search(&layers)))));
            (outcome, marker)
        }))
    }

    /// Shows the outcome if it comes within `wait`.
    pub fn show(&mut self, screen: &Screen, wait: Duration) {
        if let Some(found) = self.0.as_ref().and_then(|(outcome, _)| outcome.recv_timeout(wait).ok()) {
            self.close(screen, warning(&found));
        }
    }

    /// Leaves a search that is still running to `doctor`, or every short run in a large repository would repeat it.
    pub fn finish(&mut self, screen: &Screen) {
        self.show(screen, WAIT_AT_END);
        let advice = "the search of git's history for hidden files did not finish; `progent doctor` makes it in full";
        self.close(screen, Some(advice.to_owned()));
    }

    fn close(&mut self, screen: &Screen, warning: Option<String>) {
        let Some((_, marker)) = self.0.take() else { return };
        warning.iter().for_each(|text| screen.say(Tone::Warn, &format!("warning: {text}")));
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        // Without the marker, the next start only searches again.
        drop(marker.update(|times| times.push(now)));
    }
}
