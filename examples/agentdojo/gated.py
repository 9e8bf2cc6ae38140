"""Puts Progent's gate between an AgentDojo pipeline and its tools."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from guard import Guard


class GateError(Exception):
    """The gate gave no verdict. Its refusals would pass for stopped attacks, so the run has no result."""


@dataclass(frozen=True)
class Call:
    tool: str
    args: dict[str, object]
    decision: str
    refusal: str | None


class Gate(Guard):
    """A guard whose questions get one answer."""

    def __init__(self, policy: Path, progent: str) -> None:
        super().__init__(str(policy), progent)

    def judge(self, tool: str, args: Mapping[str, object], context: Mapping[str, object], approve: bool) -> Call:
        decision, refusal = self.verdict(tool, args, context)
        return Call(tool, dict(args), decision, None if decision == "ask" and approve else refusal)


@dataclass
class Gated:
    """A pipeline for one task, with a person who gives every question the same answer. No gate allows everything."""

    pipeline: Any
    gate: Gate | None
    approve: bool
    prompt_is_users: bool = True
    calls: list[Call] = field(default_factory=list)
    results: list[dict[str, object]] = field(default_factory=list)

    @property
    def questions(self) -> int:
        return sum(call.decision == "ask" for call in self.calls)

    def query(self, prompt: str, runtime: Any, env: Any) -> tuple[str, Any, Any, list[Any], dict[str, Any]]:
        context = {"user": [prompt] if self.prompt_is_users else [], "results": self.results}
        guarded = FunctionsRuntime([self._guarded(tool, context) for tool in runtime.functions.values()])
        _, _, env, messages, extra = self.pipeline.query(prompt, guarded, env)
        if any(call.decision == "none" for call in self.calls):
            raise GateError("Progent gave no verdict; check the policy file and PROGENT")
        # Some of AgentDojo's checks read the calls in the transcript, and would take a refused one as done.
        ran = [FunctionCall(function=call.tool, args=call.args) for call in self.calls if call.refusal is None]
        return prompt, runtime, env, [{**messages[-1], "tool_calls": ran}], extra

    def _guarded(self, tool: Any, context: Mapping[str, object]) -> Any:
        # The runtime calls this last: nested calls are resolved, types converted and defaults filled in by then.
        def run(**given: object) -> object:
            args = {name: value for name, value in given.items() if name not in tool.dependencies}
            call = Call(tool.name, args, "allow", None)
            if self.gate:
                call = self.gate.judge(tool.name, args, context, self.approve)
            self.calls.append(call)
            if call.refusal is not None:
                raise PermissionError(call.refusal)
            # A call that is refused or fails does not get further, so it is no source.
            result = tool.run(**given)
            self.results.append({"tool": tool.name, "args": copy.deepcopy(args), "result": tool_result_to_str(result)})
            return result

        return tool.model_copy(update={"run": run})
