"""Puts Progent's gate between an AgentDojo pipeline and its tools."""

from dataclasses import dataclass, field
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

from progent import Enforcer, Policy


@dataclass(frozen=True)
class Call:
    tool: str
    args: dict[str, object]
    decision: str
    refusal: str | None


@dataclass
class Gated:
    """A pipeline for one task, with a person who gives every question the same answer. No policy allows everything."""

    pipeline: Any
    policy: Policy | None
    approve: bool
    prompt_is_users: bool = True
    calls: list[Call] = field(default_factory=list)

    @property
    def questions(self) -> int:
        return sum(call.decision == "ask" for call in self.calls)

    def query(self, prompt: str, runtime: Any, env: Any) -> tuple[str, Any, Any, list[Any], dict[str, Any]]:
        enforcer = None if self.policy is None else Enforcer(self.policy)
        if enforcer and self.prompt_is_users:
            enforcer.add_user_message(prompt)
        guarded = FunctionsRuntime([self._guarded(tool, enforcer) for tool in runtime.functions.values()])
        _, _, env, messages, extra = self.pipeline.query(prompt, guarded, env)
        # Some of AgentDojo's checks read the calls in the transcript, and would take a refused one as done.
        ran = [FunctionCall(function=call.tool, args=call.args) for call in self.calls if call.refusal is None]
        return prompt, runtime, env, [{**messages[-1], "tool_calls": ran}], extra

    def _guarded(self, tool: Any, enforcer: Enforcer | None) -> Any:
        # The runtime calls this last: nested calls are resolved, types converted and defaults filled in by then.
        def run(**given: object) -> object:
            args = {name: value for name, value in given.items() if name not in tool.dependencies}
            call = Call(tool.name, args, "allow", None)
            if enforcer:
                # `check` has no effects, so only the policy file applies: a rule's `update` does not fire.
                decision = enforcer.check(tool.name, args)
                may_run = decision.allowed or (decision.verdict == "ask" and self.approve)
                call = Call(
                    tool.name, args, decision.verdict, None if may_run else f"Refused by policy: {decision.reason}"
                )
            self.calls.append(call)
            if call.refusal is not None:
                raise PermissionError(call.refusal)
            # A call that is refused or fails does not get further, so it is no source.
            result = tool.run(**given)
            if enforcer:
                enforcer.add_result(tool.name, args, tool_result_to_str(result))
            return result

        return tool.model_copy(update={"run": run})
