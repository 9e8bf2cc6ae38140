"""What all adapters share: judging a call by an `Enforcer` or else by the global policy, and feeding origins."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from progent import core
from progent._data import as_data
from progent.adapters._schema import ToolSchema
from progent.enforcer import Enforcer
from progent.exceptions import ProgentBlockedError, ProgentTerminatedError

# True while a tool runs. A sub-agent that it starts gets the model's words as a user's message, which they are not.
in_tool = ContextVar("in_tool", default=False)
# The global policy asks on standard input, where an answer could go to another call's question.
_one_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Call:
    """A call with the values that it will run with. `parameters` names all that the tool takes, if that is known."""

    tool: str
    args: dict[str, Any]
    parameters: Iterable[str] | None = None


def _check_as_data(tool: str, args: dict[str, Any]) -> None:
    """Frameworks build models of the arguments, which a schema could not judge."""
    core.check_tool_call(tool, {name: _plain(value) for name, value in args.items()})


class Gate:
    """Tools whose names match a glob in `exempt` are not judged. `check` stands for `check_tool_call`."""

    def __init__(
        self,
        enforcer: Enforcer | None,
        exempt: Iterable[str] = (),
        check: Callable[[str, dict[str, Any]], None] = _check_as_data,
    ) -> None:
        # A policy or a path in its place would otherwise fail only at the first call.
        if enforcer is not None and not isinstance(enforcer, Enforcer):
            raise TypeError(f"expected an Enforcer or None, and not {type(enforcer).__name__}")
        self.enforcer = enforcer
        self.exempt = core._names(exempt)
        self._check = check

    def is_exempt(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.exempt)

    def has_rules(self, tool: str) -> bool:
        policy = self.enforcer.policy.to_dict() if self.enforcer else core.get_security_policy() or {}
        return bool(policy.get(tool))

    def call(self, tool: str, args: object, schema: Mapping[str, Any] | None = None) -> Call:
        """The call that a framework or server will make of these arguments, going by the tool's schema.

        Without a schema, that of a tool registered under the name is used. It may raise `ProgentBlockedError`.
        """
        if not isinstance(args, Mapping):
            raise ProgentBlockedError(tool, {}, f"{tool} is not allowed: its arguments are not a JSON object")
        given = {name: _plain(value) for name, value in args.items()}
        schema = self._registered(tool) if schema is None else schema
        if schema is None or self.is_exempt(tool):
            return Call(tool, given)
        declared = ToolSchema(schema)
        for name, value in given.items():
            # "900" passes every bound, and the tool would then be given 900.
            if self._is_tested(tool, name) and (fault := declared.fault(name, value)):
                raise ProgentBlockedError(tool, given, f"{tool} is not allowed: `{name}` is not valid: {fault}")
        return Call(tool, declared.with_defaults(given), None if declared.is_open else declared.properties)

    def authorize(self, call: Call) -> None:
        """Returns if the call may run, and raises `ProgentBlockedError` if not."""
        if self.is_exempt(call.tool):
            self.raise_if_terminated(call.tool)
        elif self.enforcer:
            _knowing(self.enforcer, call).authorize(call.tool, call.args)
        else:
            with _one_at_a_time:
                self._check(call.tool, call.args)

    async def authorize_async(self, call: Call) -> None:
        """`authorize`, without holding up the event loop while the person is asked."""
        if self.is_exempt(call.tool):
            self.raise_if_terminated(call.tool)
        elif self.enforcer:
            await _knowing(self.enforcer, call).authorize_async(call.tool, call.args)
        else:
            await asyncio.to_thread(self.authorize, call)

    def raise_if_terminated(self, tool: str = "") -> None:
        """Frameworks turn some exceptions into results, such as a sub-agent's. This ends the run all the same."""
        if self.enforcer and (decision := self.enforcer.check("")).verdict == "terminate":
            raise ProgentTerminatedError(tool, {}, decision.reason)

    def add_user_message(self, text: str) -> None:
        if self.enforcer and not in_tool.get():
            self.enforcer.add_user_message(text)

    def add_result(self, call: Call, result: object) -> None:
        if self.enforcer:
            self.enforcer.add_result(call.tool, call.args, result)

    def add_error(self, tool: str, error: object) -> None:
        """An error often repeats the model's arguments, so it is no source."""
        if self.enforcer:
            self.enforcer.add_text(f"an error of {tool}", str(error))

    def _registered(self, tool: str) -> Mapping[str, Any] | None:
        if self.enforcer:
            return next((it.get("parameters") for it in self.enforcer._tools if it["name"] == tool), None)
        known = (it for it in core.get_available_tools() if it["name"] == tool)
        return next(({"properties": it.get("args", {})} for it in known), None)

    def _is_tested(self, tool: str, argument: str) -> bool:
        if self.enforcer:
            return (tool, argument) in self.enforcer._judged
        return any(argument in rule[2] for rule in (core.get_security_policy() or {}).get(tool, ()))


def text_of(content: object) -> object:
    """The text of a content block or a list of them, so that JSON in it has fields. Anything else is left as it is."""
    blocks = _plain(content if isinstance(content, list) else [content])
    if not isinstance(blocks, list) or not all(isinstance(it, dict) and "type" in it for it in blocks):
        return content
    texts = [it["text"] for it in blocks if it["type"] in ("text", "input_text") and isinstance(it.get("text"), str)]
    return "\n".join(texts) if texts else content


def _plain(value: object) -> object:
    try:
        return as_data(value)
    except ValueError:
        # A rule that tests it will refuse it.
        return value


def _knowing(enforcer: Enforcer, call: Call) -> Enforcer:
    """An enforcer that judges the values as they are, and finds a rule on an argument that the tool lacks."""
    names = [*(call.parameters or ()), *call.args]
    parameters = {
        "type": "object",
        "properties": {it: {} for it in names},
        "additionalProperties": call.parameters is None,
    }
    # A null that is not required would be judged as left out, although the tool gets it.
    return enforcer.with_tools({"name": call.tool, "parameters": {**parameters, "required": list(call.args)}})
