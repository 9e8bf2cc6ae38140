"""Guards LangChain's tools. A secured tool raises when it is blocked, and `ProgentMiddleware` tells the model."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic

from progent import _functions
from progent.adapters._gate import Call, Gate
from progent.adapters._langchain_tools import ToolGuard
from progent.core import Tool, check_tool_call, get_available_tools, update_available_tools
from progent.enforcer import Enforcer

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool, StructuredTool

    from progent.adapters._langchain_agent import ProgentMiddleware as ProgentMiddleware  # noqa: PLC0414

    LANGCHAIN_AVAILABLE: bool
else:
    try:
        from langchain_core.tools import BaseTool, StructuredTool

        LANGCHAIN_AVAILABLE = True
    except ImportError:
        BaseTool = StructuredTool = None
        LANGCHAIN_AVAILABLE = False

    def __getattr__(name: str) -> Any:
        # It needs the package `langchain`, where the rest needs only `langchain-core`.
        if name != "ProgentMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from progent.adapters._langchain_agent import ProgentMiddleware

        return ProgentMiddleware


T = TypeVar("T")


def secure_langchain_tool(tool: T, enforcer: Enforcer | None = None) -> T:
    """Changes the tool so that a blocked call raises `ProgentBlockedError`, also through `func` and `coroutine`.

    Without an enforcer the global policy judges, and the tool is added to the list of available tools.
    """
    _require_langchain()
    if not isinstance(tool, BaseTool):
        raise TypeError(f"Expected a LangChain BaseTool, and not {type(tool).__name__}")
    _secure(tool, _gate(enforcer))
    if enforcer is None:
        _register(_definition(tool))
    return tool


def _secure(tool: Any, gate: Gate) -> None:
    # A stand-in for a tool, as in a program's tests, may have nothing but the method below.
    is_real = issubclass(type(tool), pydantic.BaseModel)
    guard = ToolGuard(tool, gate)
    if is_real:
        guard.install(tool)
    parse = tool._to_args_and_kwargs

    def parse_named(*given: Any, **options: Any) -> Any:
        args, kwargs = parse(*given, **options)
        if args:
            raise NotImplementedError(f"Positional arguments are not supported: call {tool.name} with a dict")
        if is_real:
            # The program may have given the tool another function since.
            guard.install(tool)
        else:
            gate.authorize(Call(tool.name, kwargs))
        return args, kwargs

    object.__setattr__(tool, "_to_args_and_kwargs", parse_named)


def secure_langchain_tools(tools: Iterable[T], enforcer: Enforcer | None = None) -> list[T]:
    """`secure_langchain_tool` for each tool."""
    _require_langchain()
    return [secure_langchain_tool(tool, enforcer) for tool in tools]


def create_secured_tool(
    func: Callable[..., Any],
    name: str | None = None,
    description: str | None = None,
    args_schema: Any = None,
    enforcer: Enforcer | None = None,
) -> "StructuredTool":
    """A new tool for a function or coroutine function, which raises `ProgentBlockedError` when it is blocked."""
    _require_langchain()
    name = name or func.__name__
    # An enforcer's guard is put on the finished tool, whose schema tells what LangChain itself supplies.
    function = func if enforcer else _checked(func, name)
    description = description or func.__doc__ or name
    entry: dict[str, Any] = {"coroutine" if _functions.is_async(func) else "func": function}
    tool = StructuredTool.from_function(**entry, name=name, description=description, args_schema=args_schema)
    if enforcer:
        ToolGuard(tool, _gate(enforcer)).install(tool)
    else:
        _register({**_definition(tool), "name": name})
    return tool


def _checked(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return Call(name, _functions.named_arguments(inspect.signature(function), args, kwargs))

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _gate(None).authorize(call(args, kwargs))
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        await _gate(None).authorize_async(call(args, kwargs))
        return await function(*args, **kwargs)

    return checked_async if _functions.is_async(function) else checked


def tools_to_progent_format(tools: Iterable[object]) -> list[Tool]:
    """The definitions of those that are LangChain tools."""
    _require_langchain()
    return [_definition(tool) for tool in tools if isinstance(tool, BaseTool)]


def _definition(tool: Any) -> Tool:
    schema = getattr(tool, "args_schema", None)
    # `args` fails on a schema with no properties, as an MCP tool may have.
    args = schema.get("properties", {}) if isinstance(schema, dict) else tool.args
    # A reference means nothing away from its document.
    plain = {name: it for name, it in args.items() if not (isinstance(it, dict) and "$ref" in it)}
    return {"name": tool.name, "description": tool.description, "args": plain}


def _register(tool: Tool) -> None:
    if all(it["name"] != tool["name"] for it in get_available_tools()):
        update_available_tools([*get_available_tools(), tool])


def _gate(enforcer: Enforcer | None) -> Gate:
    # The name is looked up at each call, since a program's tests may patch it.
    return Gate(enforcer, check=lambda name, args: check_tool_call(name, args))


def _require_langchain() -> None:
    if not LANGCHAIN_AVAILABLE:
        raise ImportError("LangChain is not installed. Install it with: pip install 'progent-rs[langchain]'")
