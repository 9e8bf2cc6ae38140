//! The one line that tells of another agent's settings which are not in force here.

use std::collections::BTreeSet;

use super::found::Found;
use super::survey::survey;
use crate::common::state::{List, hex_digest, workspace_dir};
use crate::frontends::setup::added::Addition;
use crate::frontends::setup::settings::Settings;
use crate::tools::Toolbox;

/// Nothing if all is imported, or if the person has been told of the settings as they are now.
pub fn notice(settings: &Settings, tools: &Toolbox) -> Option<String> {
    let root = tools.workspace.root();
    let stored = settings.additions(tools).ok()?.all;
    let mut all = survey(None, tools);
    all.retain(|found| is_pending(found, &stored));
    let text = sentence(&all, &stored)?;
    let digests = Vec::from_iter(all.iter().map(|found| &found.addition.digest));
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

fn is_pending(found: &Found, stored: &[Addition]) -> bool {
    match stored.iter().find(|it| it.is_in_place_of(&found.addition)) {
        _ if found.fault.is_some() => true,
        Some(imported) => imported.digest != found.addition.digest,
        None => !found.addition.is_empty() || found.has_guarding_hook,
    }
}

fn sentence(pending: &[Found], stored: &[Addition]) -> Option<String> {
    if let Some(cause) = pending.iter().find_map(|found| found.fault.as_ref()) {
        return Some(format!("Another agent's settings cannot be read, and are not in force: {cause}"));
    }
    let first = &pending.first()?.addition;
    let was_imported = stored.iter().any(|it| it.is_in_place_of(first));
    let state = if was_imported { "have changed since their import" } else { "are not imported for this workspace" };
    let agents = BTreeSet::from_iter(pending.iter().map(|found| found.addition.origin.name()));
    Some(format!("The settings of {} {state}; `progent import` shows them.", Vec::from_iter(agents).join(" and ")))
}
