"""Wraps functions and LangChain tools, so that the global policy judges each call."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from progent import _functions, core
from progent.core import check_tool_call

T = TypeVar("T")


def secure_tool_wrapper(tool: T) -> T:
    """A function that runs only if the global policy allows the call. A LangChain tool is secured in place.

    The tool is added to the list of available tools, unless its name is there.
    """
    # Nothing can be a LangChain tool until LangChain has been imported, which is slow.
    if isinstance(tool, getattr(sys.modules.get("langchain_core.tools"), "BaseTool", ())):
        from progent.adapters.langchain import secure_langchain_tool

        return cast(T, secure_langchain_tool(cast(Any, tool)))
    if not callable(tool) or not hasattr(tool, "__name__"):
        raise TypeError(f"expected a function or a LangChain tool, and not {type(tool).__name__}")
    core._register(_functions.define(tool, tool.__name__))
    return cast(T, _checked(tool, tool.__name__))


def apply_secure_tool_wrapper(func_or_tools: T) -> T:
    """`secure_tool_wrapper` for one tool, or for each in a list."""
    if isinstance(func_or_tools, list):
        return cast(T, [secure_tool_wrapper(tool) for tool in func_or_tools])
    return secure_tool_wrapper(func_or_tools)


def _checked(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    signature = _functions.signature_of(function)
    nesting = next((it.name for it in signature.parameters.values() if it.kind is it.VAR_KEYWORD), None)

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        named = _functions.named_arguments(signature, args, kwargs)
        if nesting is not None:
            # The SDK shows `**kwargs` as one argument, and a policy may have been written for that. A keyword of that
            # very name stays nested, so that it cannot stand in for the others.
            named[nesting] = {
                key: it for key, it in kwargs.items() if key == nesting or key not in signature.parameters
            }
        check_tool_call(name, named)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return await function(*args, **kwargs)

    return checked_async if _functions.is_async(function) else checked
