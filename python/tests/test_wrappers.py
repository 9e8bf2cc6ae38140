import asyncio
import inspect
from pathlib import Path

import pytest
from support import allow

import progent
from progent import ProgentBlockedError, apply_secure_tool_wrapper, secure_tool_wrapper
from progent.registry import ProgentRegistry


def t(x: "int", names: list[str] | None = None, where: Path = Path(), later: "Missing" = None):  # noqa: F821
    """Does a thing.

    Args:
        x: How many.
    """
    return x


def test_a_wrapper_keeps_the_functions_face_and_registers_it_once():
    wrapped, _ = apply_secure_tool_wrapper([t, t])
    assert (wrapped.__name__, wrapped.__doc__, inspect.signature(wrapped)) == ("t", t.__doc__, inspect.signature(t))
    [tool] = progent.get_available_tools()
    assert (tool["name"], tool["description"], list(tool["args"])) == ("t", "Does a thing.", ["x", "names"])
    assert tool["args"]["x"] == {"type": "integer", "title": "X", "description": "How many."}
    allow(x={"maximum": 5}, names={"type": "null"})
    assert wrapped(5) == 5
    with pytest.raises(ProgentBlockedError):
        wrapped(6)


def test_an_async_function_stays_one():
    @apply_secure_tool_wrapper
    async def t(x):
        return x

    allow(x={"const": 1})
    assert inspect.iscoroutinefunction(t) and asyncio.run(t(1)) == 1
    with pytest.raises(ProgentBlockedError):
        asyncio.run(t(2))


def test_what_is_no_tool_is_refused():
    with pytest.raises(TypeError, match="str"):
        secure_tool_wrapper("t")


def test_a_registry_loads_registers_and_executes():
    Path("p.json").write_text('{"t": {"x": {"const": 1}}, "greet": {}}')
    registry = ProgentRegistry("p.json")
    assert registry.register(t) is t
    registry.register(lambda name: f"hi {name}", "greet", "Greets.")
    assert (registry.execute(name="t", x=1), registry.execute("greet", name="Ann")) == (1, "hi Ann")
    assert progent.get_available_tools()[0]["args"]["x"] == {"type": "integer"}
    assert progent.get_available_tools()[1] == {
        "name": "greet",
        "description": "Greets.",
        "args": {"name": {"type": "string"}},
    }
    assert registry.get_tool("other") is None
    with pytest.raises(ProgentBlockedError):
        registry.execute("t", x=2)
    with pytest.raises(ValueError, match="other"):
        registry.execute("other")
