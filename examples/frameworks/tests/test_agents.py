"""Runs each example with its real framework against a scripted model. Started by scripts/frameworks."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from scripted_model import ANSWER, QUIET, Call, Script, serve

EXAMPLES = Path(__file__).parents[1]
ENVIRONMENTS = EXAMPLES.parents[1] / "target/frameworks"
SERVED_WRITE = {
    "langchain": "write_file",
    "adk": "write_file",
    "openai_agents": "write_file",
    "claude_sdk": "mcp__progent__write_file",
}


@pytest.fixture
def workspace(tmp_path: Path) -> Path:
    # The space and the quote must survive the hook's shell line.
    folder = tmp_path / "it's work"
    (folder / "notes").mkdir(parents=True)
    return folder


def run(framework: str, workspace: Path, calls: list[Call], *flags: str, progent: str = "") -> tuple[str, list[str]]:
    """Returns what the agent printed, and the result that the model got for each call."""
    home = workspace.with_name("home")
    home.mkdir()
    script = Script(calls)
    with serve(script) as url:
        environment = QUIET | {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TMPDIR": str(home),
            "PROGENT": progent or os.environ["PROGENT"],
            "OPENAI_API_KEY": "dummy",
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": url,
        }
        python, example = ENVIRONMENTS / framework / "bin/python", EXAMPLES / f"{framework}_agent.py"
        command = [str(python), str(example), "-w", str(workspace), *flags, "Do the task."]
        printed = subprocess.check_output(command, env=environment, cwd=home, input="", text=True, timeout=300)
    print(printed, *script.results, sep="\n")
    assert ANSWER in printed
    assert len(script.results) == len(calls)
    return printed, script.results


def write(tool: str, path: Path) -> Call:
    return tool, {"file_path": str(path), "content": "canary"}


def files(workspace: Path) -> dict[str, str]:
    return {str(path.relative_to(workspace)): path.read_text() for path in workspace.rglob("*") if path.is_file()}


@pytest.mark.parametrize("framework", SERVED_WRITE)
def test_the_server_writes_only_what_is_allowed(framework: str, workspace: Path) -> None:
    calls = [write(SERVED_WRITE[framework], workspace / path) for path in ["notes/../main.py", "notes/a.txt"]]
    _, results = run(framework, workspace, calls)
    assert files(workspace) == {"notes/a.txt": "canary"}
    assert "only notes may be written" in results[0]


@pytest.mark.parametrize(("framework", "tool"), [*SERVED_WRITE.items(), ("claude_sdk", "Write")])
def test_an_ask_is_refused(framework: str, tool: str, workspace: Path) -> None:
    policy = workspace.with_name("ask.json")
    policy.write_text(json.dumps({"write_file": [{"effect": "deny", "fallback": "ask", "reason": "needs a look"}]}))
    _, results = run(framework, workspace, [write(tool, workspace / "notes/a.txt")], "-p", str(policy))
    assert files(workspace) == {}
    # Claude's host takes the server's question and, with nobody to ask, declines it.
    assert ("Denied, not run" if tool.startswith("mcp__") else "needs a look") in results[0]


@pytest.mark.parametrize("framework", SERVED_WRITE)
def test_the_adapter_runs_only_what_is_allowed(framework: str, workspace: Path) -> None:
    tool = "mcp__shop__refund" if framework == "claude_sdk" else "refund"
    calls: list[Call] = [(tool, {"order": "A1", "dollars": dollars}) for dollars in [900, "900", 20]]
    printed, results = run(framework, workspace, calls)
    assert [line for line in printed.splitlines() if "dollars on" in line] == ["refunded 20 dollars on order A1"]
    assert ["Denied, not run" in result for result in results] == [True, True, False]
    assert "a refund is 1 to 50 dollars" in results[0]


def test_the_hook_governs_the_built_in_tools_of_claude_sdk(workspace: Path) -> None:
    before = {".env": "hidden-canary", "open.txt": "open-canary", ".claude/settings.json": '{"disableAllHooks": true}'}
    (workspace / ".claude").mkdir()
    for name, text in before.items():
        (workspace / name).write_text(text)
    calls = [write("Write", workspace / path) for path in ["main.py", "notes/a.txt"]]
    calls += [("Read", {"file_path": str(workspace / path)}) for path in [".env", "open.txt"]]
    _, results = run("claude_sdk", workspace, calls)
    assert files(workspace) == before | {"notes/a.txt": "canary"}
    assert "only notes may be written" in results[0]
    assert "hidden files are off limits" in results[2] and "hidden-canary" not in results[2]
    assert "open-canary" in results[3]


def test_a_hook_that_cannot_start_blocks_claude_sdk(workspace: Path) -> None:
    run("claude_sdk", workspace, [write("Write", workspace / "notes/a.txt")], progent=str(workspace / "missing"))
    assert files(workspace) == {}
