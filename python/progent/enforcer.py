"""Progent's gate for one conversation, with no global state."""

import copy
import functools
import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, ParamSpec, Self, TypeVar, cast

from progent import _functions, _native
from progent._data import as_data, stand_in
from progent._questions import Answer, Approver, Asker, Question, Sighting
from progent.core import _names
from progent.exceptions import PolicyLoadError, ProgentBlockedError
from progent.prover import Comparison, Policy, PolicySource, ToolSource, Verdict, _definitions, compare

__all__ = ["Answer", "Approver", "Decision", "Enforcer", "Question", "Sighting"]

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Decision:
    """The verdict that a call would get. It is true only if that is allow."""

    verdict: Verdict
    reason: str

    @property
    def allowed(self) -> bool:
        return self.verdict == "allow"

    def __bool__(self) -> bool:
        return self.allowed


class Enforcer:
    """Enforces one policy on one conversation. Threads and tasks may share it.

    The policy is a `Policy`, a dict or a file's path. Calls of the `tools` get their defaults and are validated before
    they are judged. The `approver` is a function or coroutine function that is given each `Question`; without one,
    every ask is refused. Each verdict is appended to the file `audit_log`, and a call that cannot be logged is refused.
    """

    def __init__(
        self,
        policy: PolicySource,
        *,
        tools: Iterable[ToolSource] = (),
        approver: Approver | None = None,
        audit_log: str | os.PathLike[str] | None = None,
        always_allow: Iterable[str] = (),
        always_block: Iterable[str] = (),
    ) -> None:
        loaded = Policy(policy)
        self._asker = Asker(approver)
        self._judged = set(_judged_arguments(loaded.to_dict()))
        compiled = loaded._compiled
        self._tools = _definitions(tools, self._judged)
        allowed = _names(always_allow)
        blocked = _names(always_block)
        with _loading():
            self._gate = _native.Enforcer(compiled, self._tools, allowed, blocked, approver is not None, audit_log)

    @property
    def policy(self) -> Policy:
        return Policy(self._gate.policy())

    @property
    def warnings(self) -> list[str]:
        """About rules for tools that are not among `tools`, which may be misspelt."""
        return self._gate.warnings()

    def with_tools(self, *tools: ToolSource) -> Self:
        """An enforcer for the same conversation that knows these tools too."""
        definitions = _definitions(tools, self._judged)
        other = copy.copy(self)
        with _loading():
            other._gate = self._gate.with_tools(definitions)
        other._tools = list({tool["name"]: tool for tool in [*self._tools, *definitions]}.values())
        return other

    def check(self, tool: str, args: Mapping[str, Any] | None = None) -> Decision:
        """The verdict that a call would get now. Nobody is asked, nothing is logged, and no update fires."""
        try:
            verdict, reason = self._gate.check(tool, self._as_json(tool, args))
        except ProgentBlockedError as error:
            return Decision("deny", error.reason)
        return Decision(cast(Verdict, verdict), reason)

    def authorize(self, tool: str, args: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Judges a call, and asks if need be. Returns the arguments to run, or raises `ProgentBlockedError`."""
        with self._unchanging(tool, args) as sent:
            return _to_run(args or {}, sent, self._asker.settle(self._gate.authorize(tool, sent), tool, sent))

    async def authorize_async(self, tool: str, args: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`authorize`, without holding up the event loop while the approver is asked."""
        with self._unchanging(tool, args) as sent:
            permitted = await self._asker.settle_async(self._gate.authorize(tool, sent), tool, sent)
            return _to_run(args or {}, sent, permitted)

    def wrap(self, function: Callable[P, R], name: str | None = None) -> Callable[P, R]:
        """A function of the same kind that runs only when it is permitted, and whose results are origins.

        A rule on an argument that the function lacks raises `PolicyLoadError` at once. A generator is judged when its
        first item is asked for, and what it yields is no origin.
        """
        tool = name or _functions.name_of(function)
        signature = _functions.signature_of(function)
        knowing = self.with_tools({"name": tool, "parameters": self._enforced_parameters(function, tool)})
        # The object that a method belongs to is no part of what a model asked for, and may hold secrets.
        hidden = {
            it for it in ("self", "cls") if _functions.is_receiver(function, it) and (tool, it) not in self._judged
        }

        def arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
            named = _functions.named_arguments(signature, args, kwargs)
            return {argument: it for argument, it in named.items() if argument not in hidden}

        def guarded(*args: Any, **kwargs: Any) -> Any:
            permitted = knowing.authorize(tool, arguments(args, kwargs))
            with knowing._running(tool, permitted) as note:
                return note(function(*args, **kwargs))

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            permitted = await knowing.authorize_async(tool, arguments(args, kwargs))
            with knowing._running(tool, permitted) as note:
                return note(await cast(Any, function(*args, **kwargs)))

        def guarded_generator(*args: Any, **kwargs: Any) -> Any:
            permitted = knowing.authorize(tool, arguments(args, kwargs))
            with knowing._running(tool, permitted):
                return (yield from cast(Any, function(*args, **kwargs)))

        async def guarded_async_generator(*args: Any, **kwargs: Any) -> Any:
            permitted = await knowing.authorize_async(tool, arguments(args, kwargs))
            with knowing._running(tool, permitted):
                async with aclosing(cast(Any, function(*args, **kwargs))) as items:
                    async for item in items:
                        yield item

        if inspect.isasyncgenfunction(function):
            chosen = guarded_async_generator
        elif inspect.isgeneratorfunction(function):
            chosen = guarded_generator
        else:
            chosen = guarded_async if _functions.is_async(function) else guarded
        return cast(Callable[P, R], functools.wraps(function)(chosen))

    def add_user_message(self, text: str) -> None:
        """Takes in one of the person's own messages, for the source "user"."""
        self._gate.add_user_message(_encodable(text))

    def add_result(self, tool: str, args: Mapping[str, Any] | None, result: object) -> None:
        """Takes in the result of a call that succeeded, as text or as data, for the sources that name its tool."""
        try:
            data = as_data(result)
        except ValueError:
            # It is no source, but later questions can still warn of what stood in it.
            self.add_text(tool, result if isinstance(result, str) else stand_in(result))
        else:
            text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            self._gate.add_result(tool, self._as_json(tool, args), text)

    def add_text(self, name: str, text: str) -> None:
        """Takes in other text that the model was given, such as an error. It is no source, but questions warn of it."""
        self._gate.add_text(name, _encodable(text))

    def origins(self, tool: str, args: Mapping[str, Any] | None = None) -> list[Sighting]:
        """Where the call's recipients, hosts and addresses were first seen."""
        return [Sighting(**sighting) for sighting in json.loads(self._gate.origins(tool, self._as_json(tool, args)))]

    def compare(self, new: PolicySource) -> Comparison:
        """`progent.compare` of this enforcer's policy with a new one, over this enforcer's tools."""
        return compare(self.policy, new, self._tools)

    def clear(self) -> None:
        """Forgets origins, grants and triggered updates, for a new conversation. What was terminated stays so."""
        self._gate.clear()

    def _as_json(self, tool: str, args: Mapping[str, Any] | None) -> dict[str, Any]:
        """The arguments as the gate is shown them. Any object may be passed where no rule tests it."""
        sent = {}
        for name, value in (args or {}).items():
            try:
                sent[name] = as_data(value)
            except ValueError as error:
                if (tool, name) in self._judged:
                    reason = f"{tool} is not allowed: a rule tests `{name}`, which cannot be judged because {error}"
                    raise ProgentBlockedError(tool, dict(args or {}), reason) from None
                sent[name] = stand_in(value)
        return sent

    def _enforced_parameters(self, function: Callable[..., Any], tool: str) -> dict[str, Any]:
        """Where a rule tests an argument its type hint is enforced, since a bound says nothing about a string."""
        schema = _functions.parameters(function, tool)
        declared = _functions.signature_of(function).parameters
        properties = {
            name: _functions.admitting(typed, declared[name].default) if (tool, name) in self._judged else {}
            for name, typed in schema["properties"].items()
        }
        # The gate reads a None that does not fit an optional argument as left out, and the function would still get it.
        return {**schema, "properties": properties, "required": [name for name, typed in properties.items() if typed]}

    @contextmanager
    def _unchanging(self, tool: str, args: Mapping[str, Any] | None) -> Iterator[dict[str, Any]]:
        """The arguments for the gate. The call is refused if they change before its verdict, as during a question."""
        sent = self._as_json(tool, args)
        # An object that no rule tests, such as a framework's context, may well be in use elsewhere.
        watched = {name: it for name, it in (args or {}).items() if it is sent[name] or (tool, name) in self._judged}
        before = json.dumps([sent[name] for name in watched])
        yield sent
        if json.dumps(list(self._as_json(tool, watched).values())) != before:
            raise ProgentBlockedError(tool, sent, f"{tool} is not allowed: its arguments changed while it was judged")

    @contextmanager
    def _running(self, tool: str, args: Mapping[str, Any]) -> Iterator[Callable[[R], R]]:
        """Takes in a tool's error, and gives the function that takes in its result."""
        # The tool may change its arguments, while a source is about those that it was called with.
        called_with = json.loads(json.dumps(self._as_json(tool, args)))

        def note(result: R) -> R:
            self.add_result(tool, called_with, result)
            return result

        try:
            yield note
        except Exception as error:
            self.add_text(f"an error of {tool}", str(error))
            raise


def _to_run(given: Mapping[str, Any], sent: dict[str, Any], permitted: dict[str, Any]) -> dict[str, Any]:
    """The permitted arguments, with the caller's own objects in place of what the gate was shown of them."""
    return {name: given[name] if name in sent and sent[name] == it else it for name, it in permitted.items()}


def _judged_arguments(policy: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each tool and argument that a rule tests, in the call that it decides or in an earlier one."""
    for tool, rules in policy.items():
        for rule in rules:
            yield from ((tool, name) for name in (*rule["conditions"], *rule.get("from", ())))
            for source in (it for sources in rule.get("from", {}).values() for it in sources if isinstance(it, dict)):
                yield from ((source["tool"], name) for name in source.get("conditions", ()))
            yield from _judged_arguments(rule.get("update", {}))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


@contextmanager
def _loading() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise PolicyLoadError(str(error)) from None
