"""A collection of tools that the global policy guards."""

import inspect
import os
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from progent import _functions
from progent.core import Tool, update_available_tools
from progent.policy import load_policies
from progent.wrapper import _checked

F = TypeVar("F", bound=Callable[..., Any])
ToolDefinition = Tool

_JSON_TYPES: dict[object, str] = {int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


class ProgentRegistry:
    """Holds functions by name. `policies_path` is loaded as the global policy."""

    def __init__(self, policies_path: str | os.PathLike[str] | None = None) -> None:
        self._functions: dict[str, Callable[..., Any]] = {}
        self._definitions: list[Tool] = []
        self._is_initialized = False
        if policies_path:
            self.load_policies_from_file(policies_path)

    def register(self, func: F, name: str | None = None, description: str | None = None) -> F:
        """Adds a tool. A repeated name replaces the function. It returns `func` itself, which is not guarded."""
        name = name or func.__name__
        args = {}
        for argument, hint in _functions.type_hints(func).items():
            args[argument] = {"type": _JSON_TYPES.get(typing.get_origin(hint) or hint, "string")}
        self._functions[name] = _checked(func, name)
        self._definitions.append(
            {"name": name, "description": description or inspect.getdoc(func) or name, "args": args}
        )
        return func

    def load_policies_from_file(self, policies_path: str | os.PathLike[str]) -> None:
        load_policies(policies_path)

    def initialize(self) -> None:
        """Makes these tools the list of available tools, the first time that it is called."""
        if not self._is_initialized:
            update_available_tools(self._definitions)
            self._is_initialized = True

    def get_tool(self, name: str) -> Callable[..., Any] | None:
        """The guarded function, or None if there is no such tool."""
        return self._functions.get(name)

    def get_all_tools(self) -> dict[str, Callable[..., Any]]:
        return dict(self._functions)

    def execute(self, name: str | None = None, /, **kwargs: Any) -> Any:
        """Calls a tool if the policy allows it. An unknown one raises ValueError."""
        self.initialize()
        # The tool's name may come as a keyword, and a tool may have an argument of its own called `name`.
        name = kwargs.pop("name", None) if name is None else name
        if name not in self._functions:
            raise ValueError(f"Unknown tool: {name!r} is not found in the registry")
        return self._functions[name](**kwargs)
