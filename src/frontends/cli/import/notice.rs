//! The one line that tells of another agent's settings which are not in force here.

use super::found::Found;
use super::survey::survey;
use crate::common::state::{List, hex_digest, workspace_dir};
use crate::frontends::cli::settings::Settings;
use crate::tools::Toolbox;

/// Nothing if all is imported, or if the person has been told of the settings as they are now.
pub fn notice(settings: &Settings, tools: &Toolbox) -> Option<String> {
    let root = tools.workspace.root();
    let (text, digests) = match survey(None, tools) {
        Err(cause) => (format!("Another agent's settings cannot be read, and are not in force: {cause:#}"), Vec::new()),
        Ok(mut all) => {
            let stored = settings.additions(tools).ok()?.all;
            let stored_for = |found: &Found| stored.iter().find(|it| it.is_in_place_of(&found.addition));
            all.retain(|found| match stored_for(found) {
                Some(stored) => stored.digest != found.addition.digest,
                None => !found.addition.is_empty() || found.has_guarding_hook,
            });
            let first = all.first()?;
            let mut agents = Vec::from_iter(all.iter().map(|found| found.addition.origin.name()));
            agents.sort_unstable();
            agents.dedup();
            let state =
                if stored_for(first).is_some() { "have changed since their import" } else { "are not in force here" };
            let text = format!("The settings of {} {state}; `progent import` shows them.", agents.join(" and "));
            (text, Vec::from_iter(all.into_iter().map(|found| found.addition.digest)))
        }
    };
    let told = List::<String>::at(workspace_dir(&settings.state, root).join("import-notice.json"));
    // What was imported for a workspace does not follow it to another name.
    let digest = hex_digest(format!("{root:?} {digests:?} {text}").as_bytes());
    if told.read().is_ok_and(|told| told.contains(&digest)) {
        return None;
    }
    if let Err(error) = told.update(|told| *told = vec![digest]) {
        tracing::debug!(%error, "the next start will tell of the settings again");
    }
    Some(text)
}
