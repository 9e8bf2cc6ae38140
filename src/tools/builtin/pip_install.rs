//! `pip_install`: one package from the index into the workspace's virtual environment, which is made if need be.

use std::time::Duration;

use serde_json::json;

use super::run_command::{confined, execute};
use crate::command::Runner;
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::sandbox::system::virtual_environment;
use crate::tools::action::{Action, Run, action};
use crate::tools::tool::{Tool, Toolbox};

const TIME_LIMIT: Duration = Duration::from_secs(600);
/// A name, extras and versions: no option, address or path.
const REQUIREMENT: &str = r"^[A-Za-z0-9][A-Za-z0-9._-]*(\[[A-Za-z0-9._,-]+\])?( *,? *[<>=!~]=?=? *[A-Za-z0-9.*+!]+)*$";
/// Python does this itself since 3.13.
const IGNORE_ITSELF: &str = "echo '*' >.venv/.gitignore";

pub struct PipInstall;

impl Tool for PipInstall {
    fn definition(&self) -> ToolDefinition {
        let arguments = json!({
            "package_name": {"type": "string", "pattern": REQUIREMENT, "description": "Such as requests or requests>=2"},
            "upgrade": {"type": "boolean", "default": false},
        });
        let about =
            "Install a Python package into the workspace's virtual environment, which later commands have on PATH.";
        ToolDefinition::closed("pip_install", about, &["package_name"], arguments)
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let runner = tools.runner.clone();
        let package = call.text("package_name").unwrap_or_default().to_owned();
        let upgrade = call.args.get("upgrade").is_some_and(|wanted| wanted == true);
        let run = action(async move |run| install(&runner, &package, upgrade, run).await);
        Ok(Prepared::new(confined(Intent::plain(call), &tools.runner), run))
    }
}

async fn install(runner: &Runner, package: &str, upgrade: bool, run: Run) -> Output {
    let found = virtual_environment(runner.workspace.root());
    let python =
        found.as_ref().map_or(".venv/bin/python".into(), |folder| folder.join("bin/python").display().to_string());
    let mut steps = match found {
        None => vec![vec!["python3", "-I", "-m", "venv", ".venv"], vec!["sh", "-c", IGNORE_ITSELF]],
        Some(folder) if !folder.join("bin/pip").exists() => vec![vec![&python, "-I", "-m", "ensurepip"]],
        Some(_) => Vec::new(),
    };
    let pip = [&python, "-I", "-m", "pip", "install", "--no-input", "--disable-pip-version-check"];
    steps.push(pip.into_iter().chain(upgrade.then_some("--upgrade")).chain(["--", package]).collect());
    // Approving a package is not approving whatever its set-up script writes.
    let run = Run { approved: false, ..run };
    let mut output = Output::default();
    for step in steps {
        output = execute(
            runner,
            &step.into_iter().map(String::from).collect::<Vec<_>>(),
            Default::default(),
            TIME_LIMIT,
            &run,
        )
        .await;
        if !output.ok {
            break;
        }
    }
    output
}
