"""Policies in Progent's own format, and what the prover can show about them."""

import json
import os
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from progent import _functions, _native
from progent.exceptions import PolicyLoadError

Verdict: TypeAlias = Literal["allow", "ask", "deny", "terminate"]
# A function, or a dict with a `name` and either `parameters` (the schema of all arguments) or the SDK's `args`.
ToolSource: TypeAlias = Mapping[str, Any] | Callable[..., Any]
PolicySource: TypeAlias = "Policy | Mapping[str, Any] | str | os.PathLike[str]"


class Policy:
    """A compiled policy, from a dict or a file's path. Anything that is not understood raises `PolicyLoadError`."""

    def __init__(self, source: "PolicySource | _native.Policy") -> None:
        self._compiled: _native.Policy
        try:
            if isinstance(source, Policy | _native.Policy):
                self._compiled = source._compiled if isinstance(source, Policy) else source
            elif isinstance(source, str | os.PathLike):
                self._compiled = _native.Policy.load(source)
            else:
                self._compiled = _native.Policy(dict(source) if isinstance(source, Mapping) else source)
        except ValueError as error:
            raise PolicyLoadError(str(error)) from None

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        """The policy in the file format."""
        rules: dict[str, list[dict[str, Any]]] = json.loads(self._compiled.to_json())
        return rules


@dataclass(frozen=True)
class Witness:
    """A call that the new policy treats more permissively, if its values came from where `origins` says."""

    tool: str
    args: dict[str, Any]
    old: Verdict
    new: Verdict
    origins: list[dict[str, Any]]

    def __str__(self) -> str:
        return f"{self.tool} {json.dumps(self.args)}: {self.old} becomes {self.new}"


@dataclass(frozen=True)
class Comparison:
    """How a new policy stands to an old one. It is true only if it is proved to allow nothing more."""

    result: Literal["confined", "expansion", "unknown"]
    witness: Witness | None = None
    # Why the result is unknown.
    reason: str | None = None

    @property
    def confined(self) -> bool:
        return self.result == "confined"

    def __bool__(self) -> bool:
        return self.confined


@dataclass(frozen=True)
class Finding:
    """A likely mistake in a policy. `rule` counts the tool's rules from 1."""

    kind: str
    tool: str
    rule: int | None
    message: str
    example: dict[str, Any] | None
    origins: list[dict[str, Any]] = field(default_factory=list)


def compare(old: PolicySource, new: PolicySource, tools: Iterable[ToolSource] = ()) -> Comparison:
    """Proves that `new` allows no call that `old` does not, or finds one. It takes at most two seconds.

    A tool among `tools` is compared over its valid calls, and any other over all JSON arguments.
    """
    outcome = json.loads(Policy(old)._compiled.compare(Policy(new)._compiled, _definitions(tools)))
    witness = Witness(**outcome["witness"]) if "witness" in outcome else None
    return Comparison(outcome["result"], witness, outcome.get("reason"))


def analyze(policy: PolicySource, tools: Iterable[ToolSource] = ()) -> list[Finding]:
    """Finds rules that never decide, that overlap, or that do not fit `tools`."""
    definitions = _definitions(tools)
    findings = [Finding(**finding) for finding in json.loads(Policy(policy)._compiled.analyze(definitions))]
    return [finding for finding in findings if definitions or finding.kind != "unknown_tool"]


def _definitions(tools: Iterable[ToolSource], judged: Container[tuple[str, str]] = ()) -> list[dict[str, Any]]:
    """`judged` has each tool and argument that a rule tests."""

    def of_function(function: Callable[..., Any]) -> dict[str, Any]:
        name = _functions.name_of(function)
        schema = _functions.parameters(function, name)
        # The function would run with its default, so that is judged. One that is not JSON cannot stand in.
        for argument, parameter in _functions.signature_of(function).parameters.items():
            if _native.is_json(parameter.default):
                schema["properties"][argument] = _functions.admitting(schema["properties"][argument], parameter.default)
                schema["properties"][argument]["default"] = parameter.default
            elif parameter.default is not parameter.empty and (name, argument) in judged:
                schema["required"].append(argument)
        return {"name": name, "parameters": schema}

    def definition(tool: ToolSource) -> dict[str, Any]:
        if not isinstance(tool, Mapping):
            return of_function(tool)
        if "args" in tool:
            return {"name": tool["name"], "parameters": {"type": "object", "properties": tool["args"]}}
        return dict(tool)

    return [definition(tool) for tool in tools]
