//! `git_clone`: a repository from the web into a folder of the workspace.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::fetch_url::web_address;
use super::files::{barred, with_path};
use super::run_command::{confined, execute};
use super::{Action, Tool, action};
use crate::common::call::{Call, ToolDefinition};
use crate::gate::{Intent, Prepared};
use crate::sandbox::{Sandbox, WritePermissions};

const TIME_LIMIT: Duration = Duration::from_secs(600);

pub struct GitClone {
    definition: ToolDefinition,
    sandbox: Arc<Sandbox>,
}

impl GitClone {
    pub fn new(sandbox: Arc<Sandbox>) -> Self {
        let arguments = json!({
            "repo_url": {"type": "string", "description": "An http(s) address"},
            "target_dir": {"type": "string", "description": "Default: the repository's name"},
        });
        let about = "Clone a git repository into a new folder of the workspace.";
        Self { definition: ToolDefinition::closed("git_clone", about, &["repo_url"], arguments), sandbox }
    }
}

impl Tool for GitClone {
    fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    fn prepare(&self, mut call: Call) -> Result<Prepared<Action>, String> {
        let url = web_address(&mut call, "repo_url")?;
        let name = url.path().trim_end_matches('/').trim_end_matches(".git").split('/').rfind(|part| !part.is_empty());
        call.args.entry("target_dir").or_insert(name.unwrap_or("repository").into());
        with_path(&self.sandbox.workspace, call, "target_dir", |call, folder| {
            if folder.is_under_git() {
                return Ok(barred(call, format!("`{folder}` is under .git")));
            }
            let (sandbox, words) =
                (self.sandbox.clone(), ["git", "clone", "--", url.as_str(), folder.as_str()].map(String::from));
            // In a folder of its own, a clone's workflows and the like are not this project's.
            let leave = WritePermissions { asks: !folder.as_str().contains('.'), ..WritePermissions::default() };
            let run = action(async move |run| execute(&sandbox, &words, leave, TIME_LIMIT, &run).await);
            Ok(Prepared::new(confined(Intent::plain(call), &self.sandbox), run))
        })
    }
}
