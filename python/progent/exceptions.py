"""What Progent raises."""

from typing import Any


class ProgentError(Exception):
    """The base of Progent's own errors."""


class ProgentBlockedError(ProgentError):
    """A call may not run. `policy_rule` and `failed_condition` are set if a deny rule of the global policy decided."""

    def __init__(
        self,
        tool_name: str,
        arguments: dict[str, Any] | None = None,
        reason: str | None = None,
        policy_rule: Any = None,
        failed_condition: str | None = None,
    ) -> None:
        self.tool_name = tool_name
        self.arguments = arguments or {}
        self.reason = reason or f"Tool {tool_name!r} is not allowed by the security policy."
        self.policy_rule = policy_rule
        self.failed_condition = failed_condition
        super().__init__(self.reason)

    def for_model(self) -> str:
        """The text to give a model in place of the tool's result."""
        advice = "Do not try to get around this. Carry on with the user's task another way, or say what you need."
        return f"Denied, not run: {self.reason.rstrip('.')}.\n{advice}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tool_name, self.arguments, self.reason, self.policy_rule, self.failed_condition)


class ProgentTerminatedError(ProgentBlockedError):
    """A terminate rule has decided a call, so its `Enforcer` refuses this call and every later one."""

    def for_model(self) -> str:
        return f"Denied, not run: {self.reason.rstrip('.')}.\nThe session has been ended."


class PolicyValidationError(ProgentError):
    """An argument does not meet a condition."""

    def __init__(self, argument_name: str, value: Any, restriction: Any, message: str | None = None) -> None:
        self.argument_name = argument_name
        self.value = value
        self.restriction = restriction
        self.message = message or f"Argument {argument_name!r} is {value!r}, which does not meet {restriction!r}"
        super().__init__(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.argument_name, self.value, self.restriction, self.message)


class PolicyLoadError(ProgentError):
    """A policy cannot be read, or cannot mean what its author meant."""


class PolicyConfigError(ProgentError):
    """Never raised. Programs that were written for the SDK may import it."""
