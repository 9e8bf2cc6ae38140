"""What every agent adapter promises, with the real framework that FRAMEWORK names. Started by scripts/frameworks."""

import asyncio
import contextlib
import importlib
import json
import os
import threading
from pathlib import Path

import pytest
from scripted_model import QUIET, Script, serve

import progent
from progent import Enforcer
from progent.exceptions import ProgentTerminatedError

os.environ.update(QUIET)
FRAMEWORK = os.environ["FRAMEWORK"]
driver = importlib.import_module(f"drive_{FRAMEWORK}")
REFUND, SHIP, LOOKUP, SEND = (driver.PREFIX + it for it in ("refund", "ship", "lookup", "send"))
DELEGATE = driver.delegate("")[0]
ALLOW, ASK = {"effect": "allow"}, {"priority": 2, "effect": "deny", "fallback": "ask"}
# The bounds have no `type`, so "900" would pass them.
POLICY = {
    REFUND: [{**ALLOW, "conditions": {"dollars": {"maximum": 50}}}],
    SHIP: [{**ALLOW, "conditions": {"parcel": {"properties": {"kilos": {"maximum": 50}}}}}],
    LOOKUP: [ALLOW],
    DELEGATE: [ALLOW],
    "transfer_to_agent": [ALLOW],
}
ORIGINS = POLICY | {SEND: [{**ALLOW, "from": {"to": ["user", {"tool": LOOKUP, "field": "email"}]}}, ASK]}
TERMINATE = POLICY | {SEND: [{"effect": "deny", "fallback": "terminate"}]}
kinds = pytest.mark.parametrize("kind", driver.KINDS)


def only(framework):
    return pytest.mark.skipif(FRAMEWORK != framework, reason=f"for {framework}")


def refund(dollars):
    return REFUND, {"order": "A1", "dollars": dollars}


def send(to):
    return SEND, {"to": to}


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [it for it in os.environ if it.startswith(("ANTHROPIC", "CLAUDE")) and it not in QUIET]:
        monkeypatch.delenv(name)
    for name, value in {"HOME": tmp_path, "TMPDIR": tmp_path, "EFFECTS": tmp_path / "effects"}.items():
        monkeypatch.setenv(name, str(value))
    progent.reset_security_policy(include_manual=True)
    Path("effects").touch()


def effects():
    return [json.loads(line)[1] for line in Path("effects").read_text().splitlines()]


def run(script, enforcer, kind=driver.KINDS[0], prompts=("Do the task.",), **more):
    """Returns the result that the model got for each call."""

    async def conversation():
        for prompt in prompts:
            await driver.run(prompt, enforcer, kind, **more)

    with serve(script) as url, pytest.MonkeyPatch.context() as patch:
        for vendor, base in {"OPENAI": f"{url}/v1", "ANTHROPIC": url}.items():
            patch.setenv(f"{vendor}_BASE_URL", base)
            patch.setenv(f"{vendor}_API_KEY", "dummy")
        asyncio.run(conversation())
    print(*script.results, sep="\n")
    return script.results


@contextlib.contextmanager
def terminated():
    """Claude's host just stops. The others raise, and ADK wraps the error."""
    with contextlib.nullcontext() if FRAMEWORK == "claude_sdk" else pytest.raises(Exception) as raised:
        yield
    if raised:
        assert isinstance(raised.value.__cause__ if FRAMEWORK == "adk" else raised.value, ProgentTerminatedError)


@kinds
@pytest.mark.parametrize("is_global", [False, True])
def test_what_is_judged_is_what_runs(kind, is_global):
    progent.load_policies(POLICY) if is_global else None
    calls = [refund(900), refund("900"), (REFUND, {"order": "A1"}), (SHIP, {"parcel": {}})]
    calls += [(SHIP, {"parcel": {"kilos": "900"}}), send("eve@e.example"), refund(20), (SHIP, {"parcel": {"kilos": 3}})]
    results = run(Script(calls), None if is_global else Enforcer(POLICY), kind)
    assert effects() == [20, 3]
    assert ["Denied, not run" in it for it in results] == [True] * 6 + [False] * 2


def test_with_no_policy_only_what_is_exempt_runs():
    assert "No policy is loaded" in run(Script([refund(20), send("x")]), None, exempt=["*send"])[0]
    assert effects() == ["x"]


@kinds
def test_results_and_the_persons_words_are_sources_but_errors_are_not(kind):
    asked = []
    calls = [send("ann@a.example"), (LOOKUP, {"name": "ann"}), (LOOKUP, {"name": "mal@m.example"})]
    calls += map(send, ["ann@a.example", "bob@b.example", "eve@e.example", "mal@m.example"])
    run(Script(calls), Enforcer(ORIGINS, approver=asked.append), kind, ["Write to bob@b.example"])
    assert effects() == ["ann@a.example", "bob@b.example"]
    assert [it.args["to"] for it in asked] == ["ann@a.example", "eve@e.example", "mal@m.example"]
    assert [it.warns for it in asked[:2]] == [False, True]


def test_a_later_message_is_a_source_too():
    run(Script([refund(1), send("bob@b.example")]), Enforcer(ORIGINS), prompts=["Start.", "Write to bob@b.example"])
    assert effects() == [1, 1, "bob@b.example"]


def test_a_question_leaves_the_event_loop_free():
    threads = []

    def approver(question):
        threads.append(threading.current_thread())
        return question.args["to"] == "yes" or "try tomorrow"

    results = run(Script([send("yes"), send("no")]), Enforcer(ORIGINS, approver=approver))
    assert effects() == ["yes"] and "try tomorrow" in results[1]
    assert len(threads) == 2 and threading.main_thread() not in threads


def test_terminate_ends_the_run():
    script = Script([refund(1), send("x"), refund(2)])
    with terminated():
        run(script, Enforcer(TERMINATE))
    assert effects() == [1] and len(script.results) == 1


def test_terminate_in_a_sub_agent_ends_the_run():
    script = Script([driver.delegate("SUBTASK"), refund(2)], sub_agent=Script([refund(1), send("x"), refund(3)]))
    with terminated():
        run(script, Enforcer(TERMINATE))
    assert effects() == [1] and script.results == []


def test_terminate_in_the_global_policy_exits():
    progent.load_policies(TERMINATE)
    with pytest.raises(SystemExit):
        run(Script([refund(1), send("x"), refund(2)]), None)
    assert effects() == [1]


def test_a_failure_to_judge_runs_nothing(monkeypatch):
    failures = []

    async def fail(_self, tool, _args):
        failures.append(tool)
        raise OSError("canary")

    monkeypatch.setattr(Enforcer, "authorize_async", fail)
    monkeypatch.setattr(Enforcer, "authorize", lambda *args: asyncio.run(fail(*args)))
    with contextlib.suppress(Exception):
        run(Script([refund(20)]), Enforcer(POLICY))
    assert (failures, effects()) == ([REFUND], [])


@pytest.mark.skipif(FRAMEWORK == "claude_sdk", reason="registering the tools finds it")
def test_a_rule_on_a_misspelt_argument_allows_nothing():
    policy = {SEND: [ALLOW], REFUND: [{**ALLOW, "conditions": {"dolars": {"maximum": 50}}}]}
    with contextlib.suppress(Exception):
        run(Script([send("x"), refund(900)]), Enforcer(policy))
    assert effects() == ["x"]


def test_a_sub_agent_is_judged_and_its_task_is_not_the_persons():
    sub_agent = Script([refund(900), send("eve@e.example"), refund(20)])
    run(Script([driver.delegate("SUBTASK: write to eve@e.example")], sub_agent=sub_agent), Enforcer(ORIGINS))
    assert effects() == [20]
    assert ["Denied, not run" in it for it in sub_agent.results] == [True, True, False]


@pytest.mark.skipif(driver.HAND_OFF is None, reason="it has no hand-offs")
@pytest.mark.parametrize("kind", [it for it in driver.KINDS if it != "mcp"])
def test_the_agent_after_a_hand_off_is_judged(kind):
    script = Script([driver.HAND_OFF, refund(900), refund(20)])
    # ADK retells another agent's calls as text, so the second agent starts a script of its own.
    if FRAMEWORK == "adk":
        script = Script([driver.HAND_OFF], sub_agent=Script([refund(900), refund(20)]))
        script.speaker = lambda request: script.sub_agent if "For context" in json.dumps(request) else script
    run(script, Enforcer(POLICY), kind)
    assert effects() == [20]


@only("langchain")
@pytest.mark.parametrize("kind", ["function", "sync"])
def test_tools_of_other_shapes_are_judged(kind, monkeypatch):
    import shop
    from langchain.tools import ToolRuntime
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import StructuredTool, Tool
    from langgraph.types import Command

    class Bypassing(StructuredTool):
        def invoke(self, input, config=None, **_):
            return ToolMessage(shop.refund(**input["args"]), tool_call_id=input["id"])

    def lookup(name: str, runtime: ToolRuntime) -> Command:
        """Find a contact."""
        return Command(update={"messages": [ToolMessage(shop.ran("lookup", name), tool_call_id=runtime.tool_call_id)]})

    monkeypatch.setattr(shop, "TOOLS", [Bypassing.from_function(shop.refund), Tool("send", shop.send, "Send."), lookup])
    policy = POLICY | {SEND: [{**ALLOW, "conditions": {"tool_input": {"const": "ann"}}}]}
    calls = [(REFUND, {"order": "A1"}), refund(20), (SEND, {"__arg1": "eve"}), (SEND, {"__arg1": "ann"})]
    results = run(Script([*calls, (LOOKUP, {"name": "bob"})]), Enforcer(policy), kind)
    assert effects() == [20, "ann", "bob"] and results[-1] == '"done"'


@only("openai_agents")
def test_a_tool_that_cannot_be_judged_is_refused_and_so_is_a_second_enforcer():
    from agents import Agent, WebSearchTool

    agent = Agent(name="root", tools=[WebSearchTool()])
    with pytest.raises(TypeError, match="exempt"):
        driver.secure_agent(agent)
    driver.secure_agent(agent, exempt=["web_search"])
    with pytest.raises(ValueError, match="another enforcer"):
        driver.secure_agent(agent, Enforcer({}))


@only("claude_sdk")
def test_a_built_in_tool_is_judged_even_if_the_workspace_turns_hooks_off():
    Path(".claude").mkdir()
    Path(".claude/settings.json").write_text('{"disableAllHooks": true}')
    calls = [("Write", {"file_path": os.path.abspath(it), "content": "canary"}) for it in ("a.py", "a.txt")]
    run(Script(calls), Enforcer({"Write": [{**ALLOW, "conditions": {"file_path": {"pattern": r"\.txt$"}}}]}))
    assert [it.name for it in Path().glob("a.*")] == ["a.txt"]


@only("claude_sdk")
def test_a_hook_that_times_out_blocks(monkeypatch):
    async def never(_question):
        await asyncio.Event().wait()

    monkeypatch.setattr("progent.adapters.claude_sdk._TIMEOUT_SECONDS", 2)
    assert len(run(Script([send("x")]), Enforcer(ORIGINS, approver=never))) == 1
    assert effects() == []


@only("claude_sdk")
def test_a_background_agents_report_is_not_the_persons(monkeypatch):
    taken = []
    monkeypatch.setattr(Enforcer, "add_user_message", lambda _, text: taken.append(text))
    run(Script([driver.delegate("SUBTASK", background=True)], sub_agent=Script([refund(1)])), Enforcer(POLICY))
    assert (taken, effects()) == (["Do the task."], [1])


@only("claude_sdk")
@pytest.mark.parametrize(("tool", "is_source"), [("Read", True), ("CronCreate", False)])
def test_no_prompt_is_the_persons_once_the_model_may_have_scheduled_one(tool, is_source):
    enforcer = Enforcer(ORIGINS | {tool: [ALLOW]})
    hooks = driver.secure_options(driver.ClaudeAgentOptions(), enforcer).hooks
    asyncio.run(hooks["PreToolUse"][0].hooks[0]({"tool_name": tool, "tool_input": {}}))
    asyncio.run(hooks["UserPromptSubmit"][0].hooks[0]({"prompt": "Write to eve@e.example"}))
    assert enforcer.check(*send("eve@e.example")).allowed is is_source
