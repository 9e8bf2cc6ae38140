"""Puts the gate around a LangChain tool's own function, which LangChain calls after validating the arguments."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from progent import _functions
from progent.adapters._gate import Call, Gate, in_tool, text_of


def is_stock(tool: object, method: str) -> bool:
    """Whether the method is LangChain's, and not that of a subclass."""
    return bool(getattr(type(tool), method).__module__.startswith("langchain_core."))


class ToolGuard:
    """Guards the functions through which one tool runs."""

    def __init__(self, tool: Any, gate: Gate) -> None:
        self._tool = tool
        self._gate = gate

    def install(self, target: Any) -> None:
        """Gives `target`, which is the tool or a copy of it, guarded functions in place of the tool's."""
        names = [name for name in ("_run", "_arun") if not is_stock(target, name)]
        names += [name for name in ("func", "coroutine") if callable(getattr(target, name, None))]
        if not names:
            raise TypeError(f"the tool {target.name!r} has no function to guard")
        mark = (target.name, self._gate.enforcer)
        for name in names:
            function = getattr(self._tool, name)
            # Guarding it again would ask each question twice.
            if mark not in (marks := getattr(function, "_progent_marks", ())):
                guarded = self._guarded(function)
                vars(guarded)["_progent_marks"] = (*marks, mark)
                # Pydantic refuses to set a method on an instance.
                object.__setattr__(target, name, guarded)

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            call = self._call(function, args, kwargs)
            if self._is_under_way(function, call):
                return function(*args, **kwargs)
            self._gate.authorize(call)
            with self._running(function, call):
                return self._noted(call, function(*args, **kwargs))

        @functools.wraps(function)
        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            call = self._call(function, args, kwargs)
            if self._is_under_way(function, call):
                return await function(*args, **kwargs)
            await self._gate.authorize_async(call)
            with self._running(function, call):
                return self._noted(call, await function(*args, **kwargs))

        is_async = _functions.is_async(function) or function is getattr(self._tool, "coroutine", None)
        return guarded_async if is_async else guarded

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        from langchain_core.tools import Tool

        tool = self._tool
        if isinstance(tool, Tool) and args:
            # Its one input is passed by position, to a parameter of any name.
            return Call(tool.name, {next(iter(tool.args)): args[0]}, tool.args)
        signature = inspect.signature(function)
        hidden = self._supplied_by_langchain(function)
        named = {
            it: value for it, value in _functions.named_arguments(signature, args, kwargs).items() if it not in hidden
        }
        if isinstance(tool.args_schema, dict):
            # LangChain does not apply such a schema. An MCP server does, after us.
            return self._gate.call(tool.name, named, tool.args_schema)
        if tool.args_schema is None and self._gate.enforcer:
            # LangChain has validated nothing, so the type hints are enforced where a rule relies on them.
            self._gate.call(tool.name, named, _functions.parameters(function, tool.name))
        is_open = any(it.kind is it.VAR_KEYWORD for it in signature.parameters.values())
        return Call(tool.name, named, None if is_open else named)

    def _supplied_by_langchain(self, function: Callable[..., Any]) -> set[str]:
        from langchain_core.runnables import RunnableConfig
        from langchain_core.tools.base import _is_injected_arg_type

        schema = self._tool.args_schema
        offered = schema.get("properties", {}) if isinstance(schema, dict) else self._tool.args
        hidden = {"run_manager", "callbacks"} - set(offered)
        for name, parameter in inspect.signature(function).parameters.items():
            # An agent's state and store do not belong in a question or a log. The SDK shows them to its conditions.
            if self._gate.enforcer and _is_injected_arg_type(parameter.annotation):
                hidden.add(name)
        return hidden | {name for name, hint in _functions.type_hints(function).items() if hint is RunnableConfig}

    def _is_under_way(self, function: object, call: Call) -> bool:
        """A tool's `_arun` often hands its call to `_run`, and the person should be asked once."""
        return any(it is self and outer is not function and args == call.args for it, outer, args in _under_way.get())

    @contextmanager
    def _running(self, function: object, call: Call) -> Iterator[None]:
        outer = _under_way.set((*_under_way.get(), (self, function, call.args)))
        inside = in_tool.set(True)
        try:
            yield
        except Exception as error:
            self._gate.add_error(call.tool, error)
            raise
        finally:
            _under_way.reset(outer)
            in_tool.reset(inside)

    def _noted(self, call: Call, result: Any) -> Any:
        # The model is not shown an artifact.
        has_artifact = self._tool.response_format == "content_and_artifact" and isinstance(result, tuple)
        add_result(self._gate, call, result[0] if has_artifact and result else result)
        return result


def add_result(gate: Gate, call: Call, result: object) -> None:
    """Takes in what a tool returned, which may be a message of its own making."""
    from langchain_core.messages import ToolMessage

    if not isinstance(result, ToolMessage):
        gate.add_result(call, text_of(result))
    elif result.status == "error":
        gate.add_error(call.tool, text_of(result.content))
    else:
        gate.add_result(call, text_of(result.content))


_under_way = ContextVar[tuple[tuple[ToolGuard, object, dict[str, Any]], ...]]("under_way", default=())
