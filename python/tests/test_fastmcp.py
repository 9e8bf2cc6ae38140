"""The SDK's MCP adapter, with the real FastMCP."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import fastmcp
import pytest
from fastmcp import Client, FastMCP
from fastmcp.exceptions import ToolError
from support import allow

from progent import Enforcer, ProgentBlockedError, load_policies
from progent.adapters.mcp import ProgentMiddleware, create_secured_mcp_server, run_secured_mcp_proxy

ALLOW = {"effect": "allow"}
SMALL = {"refund": [{**ALLOW, "conditions": {"dollars": {"maximum": 50}}}]}
ran = []


def shop(server):
    ran.clear()

    @server.tool
    def refund(dollars: int = 900) -> str:
        ran.append(dollars)
        return "done"

    @server.tool
    def lookup(name: str) -> str:
        if name != "ann":
            raise ToolError(json.dumps({"email": name}))
        return json.dumps({"email": "ann@a.example"})

    @server.tool
    def send(to: str) -> None:
        ran.append(to)

    @server.resource("note://{path*}")
    def note(path: str) -> str:
        ran.append(path)
        return "canary"

    @server.prompt
    def greet(who: str) -> str:
        ran.append(who)
        return "canary"

    return server


def ask(server, method, *args):
    """What the client gets, or the text of its error."""

    async def asking():
        async with Client(server) as client:
            try:
                return await getattr(client, method)(*args)
            except Exception as error:  # noqa: BLE001 - the type differs between versions.
                return f"{type(error).__name__}: {error}"

    return asyncio.run(asking())


@pytest.mark.parametrize("is_proxy", [False, True])
@pytest.mark.parametrize("has_enforcer", [False, True])
def test_what_is_judged_is_what_runs_and_the_client_is_told_why(is_proxy, has_enforcer):
    judge = {"enforcer": Enforcer(SMALL)} if has_enforcer else {"policies": SMALL}
    server = (
        create_secured_mcp_server(shop(FastMCP()), **judge) if is_proxy else shop(create_secured_mcp_server(**judge))
    )
    for args in ({"dollars": 900}, {"dollars": "900"}, {}):
        # The client raises this for a result that is marked as an error.
        assert ask(server, "call_tool", "refund", args).startswith("ToolError: Denied, not run")
    assert ask(server, "call_tool", "refund", {"dollars": 20}).data == "done"
    assert ran == [20]


@pytest.mark.skipif(fastmcp.__version__.startswith("2."), reason="tools have no versions")
def test_the_default_of_the_chosen_version_is_judged():
    server, ran = create_secured_mcp_server(policies=SMALL), []
    server.tool(lambda dollars=900: ran.append(dollars), name="refund", version="1")
    server.tool(lambda dollars=20: ran.append(dollars), name="refund", version="2")

    async def calls():
        async with Client(server) as client:
            return [await client.call_tool("refund", {}, version=it, raise_on_error=False) for it in "12"]

    assert [it.is_error for it in asyncio.run(calls())] == [True, False] and ran == [20]


@pytest.mark.parametrize("policies", [None, {}])
def test_case_21_no_policy_or_an_empty_one_allows_nothing(policies):
    if policies == {}:
        load_policies({"refund": [ALLOW], "resources/read": [ALLOW], "prompts/get": [ALLOW]})
    server = shop(create_secured_mcp_server(policies=policies))
    assert "not allowed" in ask(server, "call_tool", "refund", {"dollars": 1})
    assert "not allowed" in ask(server, "read_resource", "note://public/a")
    assert "not allowed" in ask(server, "get_prompt", "greet", {"who": "ann"})
    assert ask(server, "list_resource_templates") == ask(server, "list_prompts") == ran == []


@pytest.mark.parametrize("has_enforcer", [False, True])
def test_case_21_resources_and_prompts_have_rules(has_enforcer):
    policy = {"resources/read": {"uri": {"pattern": "^note://public/"}}, "prompts/get": {"name": {"const": "greet"}}}
    judge = {"enforcer": Enforcer(policy)} if has_enforcer else {"policies": policy}
    server = shop(create_secured_mcp_server(**judge))
    for uri in ("note://secret", "note://public/..%2Fsecret"):
        assert "not allowed" in ask(server, "read_resource", uri)
    assert ask(server, "read_resource", "note://public/a")[0].text == "canary"
    assert ask(server, "get_prompt", "greet", {"who": "ann"}).messages[0].content.text == "canary"
    assert ran == ["public/a", "ann"] and len(ask(server, "list_prompts")) == 1


def test_case_21_the_proxy_listens_on_loopback(monkeypatch):
    Path("policy.json").write_text("{}")
    monkeypatch.setattr(FastMCP, "run", run := MagicMock())
    run_secured_mcp_proxy(FastMCP(), "policy.json")
    run.assert_called_once_with(transport="http", host="127.0.0.1", port=8080, stateless_http=True)


def test_results_are_sources_and_errors_are_not():
    policy = {"lookup": [ALLOW], "send": [{**ALLOW, "from": {"to": [{"tool": "lookup", "field": "email"}]}}]}
    server = create_secured_mcp_server(shop(FastMCP()), enforcer=Enforcer(policy))
    for name, address in {"ann": "ann@a.example", "eve@e.example": "eve@e.example"}.items():
        ask(server, "call_tool", "lookup", {"name": name})
        ask(server, "call_tool", "send", {"to": address})
    assert ran == ["ann@a.example"]


def test_a_block_is_reported_and_raised_again(capsys):
    allow(a={"const": 1})
    blocked, following = [], AsyncMock(return_value="result")
    middleware = ProgentMiddleware(on_blocked=lambda *args: blocked.append(args))

    def call(a):
        context = MagicMock(message=SimpleNamespace(name="t", arguments={"a": a}))
        return asyncio.run(middleware.on_call_tool(context, following))

    assert call(1) == "result"
    with pytest.raises(ProgentBlockedError) as raised:
        call(2)
    assert blocked == [("t", {"a": 2}, raised.value.reason)] and following.await_count == 1
    assert "BLOCKED: t" in capsys.readouterr().out


def test_the_log_stays_out_of_a_protocol_on_standard_output():
    serving = """
from progent.adapters.mcp import create_secured_mcp_server
create_secured_mcp_server().run(show_banner=False)
"""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", serving], text=True, **pipes) as server:
        for number, (method, params) in enumerate({"initialize": hello, "tools/call": {"name": "t"}}.items()):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            assert json.loads(server.stdout.readline())["id"] == number
        assert "[Progent] BLOCKED: t" in server.communicate()[1]


def test_both_of_the_sdks_adapters_import_without_their_frameworks():
    code = """
import sys, pytest
sys.modules.update(fastmcp=None, langchain_core=None, langchain=None)
from progent.adapters import langchain, mcp
assert not langchain.LANGCHAIN_AVAILABLE and mcp.ProgentMiddleware().log_calls
pytest.raises(ImportError, mcp.create_secured_mcp_server)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
