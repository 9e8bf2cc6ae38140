//! `git_clone`: a repository from the web into a folder of the workspace.

use std::time::Duration;

use serde_json::json;

use super::fetch_url::web_address;
use super::run_command::{confined, execute};
use crate::changes::CallFacts;
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::gate::{Intent, Prepared};
use crate::tools::access::{refused, with_path};
use crate::tools::action::{Action, action};
use crate::tools::tool::{Tool, Toolbox};

const TIME_LIMIT: Duration = Duration::from_secs(600);

pub struct GitClone;

impl Tool for GitClone {
    fn definition(&self) -> ToolDefinition {
        let arguments = json!({
            "repo_url": {"type": "string", "description": "An http(s) address"},
            "target_dir": {"type": "string", "description": "Default: the repository's name"},
        });
        let about = "Clone a git repository into a new folder of the workspace.";
        ToolDefinition::closed("git_clone", about, &["repo_url"], arguments)
    }

    fn prepare(&self, mut call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let url = web_address(&mut call, "repo_url")?;
        let name = url.path().trim_end_matches('/').trim_end_matches(".git").split('/').rfind(|part| !part.is_empty());
        call.args.entry("target_dir").or_insert(name.unwrap_or("repository").into());
        with_path(&tools.runner, call, "target_dir", |call, folder| {
            if folder.is_under_git() {
                return Ok(refused(call, format!("`{folder}` is under .git")));
            }
            let runner = tools.runner.clone();
            let words = ["git", "clone", "--", url.as_str(), folder.as_str()].map(String::from);
            // In a folder of its own, a clone's workflows, manifests and the like are not this project's.
            let asks_lifted = !folder.as_str().contains('.');
            let facts = CallFacts { asks_lifted, free_of_task: asks_lifted, ..CallFacts::default() };
            let run = action(async move |run| execute(&runner, &words, facts, TIME_LIMIT, &run).await);
            Ok(Prepared::new(confined(Intent::plain(call), &tools.runner), run))
        })
    }
}
