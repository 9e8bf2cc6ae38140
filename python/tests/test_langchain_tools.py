"""The SDK's LangChain adapter, with the real `langchain-core`."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, tool
from pydantic import BaseModel
from support import allow

import progent
from progent import Enforcer, ProgentBlockedError
from progent.adapters import langchain as adapter
from progent.adapters.langchain import create_secured_tool, secure_langchain_tool, tools_to_progent_format

SMALL = {"t": [{"effect": "allow", "conditions": {"dollars": {"maximum": 50}}}]}
ASK = {"t": [{"effect": "deny", "fallback": "ask"}]}


def t(order: str, dollars: int = 900) -> int:
    """Refund an order."""
    return dollars


async def t_async(order: str, dollars: int = 900) -> int:
    """Refund an order."""
    return dollars


class OrderOnly(BaseModel):
    order: str


class Subclass(BaseTool):
    name: str = "t"
    description: str = "Refund an order."

    def _run(self, order: str, dollars: int = 900, run_manager=None) -> int:
        return dollars

    async def _arun(self, order: str, dollars: int = 900) -> int:
        return self._run(order, dollars)


MAKERS = {
    "secured": lambda enforcer: secure_langchain_tool(tool(t), enforcer),
    "created": lambda enforcer: create_secured_tool(t, enforcer=enforcer),
    "subclass": lambda enforcer: secure_langchain_tool(Subclass(), enforcer),
}


@pytest.fixture(params=["global", "enforcer"])
def enforcer(request):
    if request.param == "enforcer":
        return Enforcer(SMALL)
    progent.load_policies(SMALL)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_case_16_defaults_and_converted_values_are_judged(make, enforcer):
    secured = make(enforcer)
    for invoke in (secured.invoke, lambda args: asyncio.run(secured.ainvoke(args))):
        assert invoke({"order": "A1", "dollars": 20}) == 20
        for more in ({}, {"dollars": 900}, {"dollars": "900"}):
            with pytest.raises(ProgentBlockedError) as raised:
                invoke({"order": "A1", **more})
            assert int(raised.value.arguments["dollars"]) == 900


def test_case_16_a_default_that_the_schema_hides_is_judged(enforcer):
    secured = secure_langchain_tool(StructuredTool.from_function(t, args_schema=OrderOnly), enforcer)
    with pytest.raises(ProgentBlockedError) as raised:
        secured.invoke({"order": "A1"})
    assert raised.value.arguments["dollars"] == 900


def test_case_16_the_functions_are_guarded_when_called_directly(enforcer):
    both = secure_langchain_tool(StructuredTool.from_function(t, t_async), enforcer)
    created, created_async = (create_secured_tool(it, "t", enforcer=enforcer) for it in (t, t_async))
    awaited = [lambda *args, it=it: asyncio.run(it.coroutine(*args)) for it in (both, created_async)]
    for function in (both.func, created.func, *awaited):
        assert function("A1", 20) == 20
        with pytest.raises(ProgentBlockedError):
            function("A1")


def test_a_function_that_is_put_in_later_is_judged(enforcer):
    secured = secure_langchain_tool(tool(t), enforcer)
    copied = secure_langchain_tool(secured.model_copy(update={"func": t}), enforcer)
    secured.func = t
    for it in (copied, secured):
        with pytest.raises(ProgentBlockedError):
            it.invoke({"order": "A1"})


@pytest.mark.parametrize("make", [MAKERS["secured"], MAKERS["subclass"]])
def test_the_person_is_asked_once_for_each_call(make):
    asked = []
    enforcer = Enforcer(ASK, approver=lambda question: asked.append(question) or True)
    secured = secure_langchain_tool(make(enforcer), enforcer)
    assert [secured.invoke({"order": "A1"}), asyncio.run(secured.ainvoke({"order": "A1"}))] == [900, 900]
    assert len(asked) == 2


def test_what_langchain_supplies_stays_out_of_the_log():
    @tool
    def t(order: str, config: RunnableConfig, key: Annotated[str, InjectedToolArg]) -> str:
        """Refund an order."""
        return key + config["configurable"]["more"]

    secure_langchain_tool(t, Enforcer({"t": [{"effect": "allow"}]}, audit_log="log"))
    assert t.invoke({"order": "A1", "key": "canary"}, {"configurable": {"more": "canary"}}) == "canarycanary"
    assert "A1" in Path("log").read_text() and "canary" not in Path("log").read_text()


def test_a_null_is_judged_as_the_tool_gets_it():
    def t(dollars: int | None = 1) -> str:
        """Refund all, if there is no amount."""
        return json.dumps(dollars)

    enforcer = Enforcer({"t": [{"effect": "allow", "conditions": {"dollars": {"type": "integer"}}}]})
    with pytest.raises(ProgentBlockedError):
        create_secured_tool(t, enforcer=enforcer).invoke({"dollars": None})


def test_the_sdks_promises(monkeypatch):
    allow()
    plain = tool(t)
    assert progent.secure_tool_wrapper(plain) is plain
    assert progent.get_available_tools() == tools_to_progent_format([plain, "no tool"])
    assert list(progent.get_available_tools()[0]["args"]) == ["order", "dollars"]
    with pytest.raises(NotImplementedError):
        secure_langchain_tool(Tool("t", str.upper, "Shout.")).invoke("canary")
    with pytest.raises(TypeError):
        secure_langchain_tool(t)
    monkeypatch.setattr(adapter, "LANGCHAIN_AVAILABLE", False)
    for function in (
        secure_langchain_tool,
        adapter.secure_langchain_tools,
        create_secured_tool,
        tools_to_progent_format,
    ):
        with pytest.raises(ImportError):
            function([])


def test_a_stand_in_for_a_tool_is_checked_by_the_patched_name(monkeypatch):
    class StandIn:
        name, description, args = "t", "", {"a": {}, "b": {"$ref": "#/$defs/B"}}

        def _to_args_and_kwargs(self, given):
            return (), given

    checked = []
    monkeypatch.setattr(adapter, "BaseTool", StandIn)
    monkeypatch.setattr(adapter, "check_tool_call", lambda *call: checked.append(call))
    assert secure_langchain_tool(StandIn())._to_args_and_kwargs({"a": 1}) == ((), {"a": 1})
    assert checked == [("t", {"a": 1})] and progent.get_available_tools()[0]["args"] == {"a": {}}
