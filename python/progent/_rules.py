"""One tool's rules in the global policy, compiled, and the decision on a call.

This is a second engine beside `Enforcer`, because the global policy keeps the behaviour of the Python SDK, and the
core's policies cannot express it:

- A condition may be any Python function, such as `lambda path: os.path.exists(path)`. The core's rules are data,
  which is what lets it prove things about them.
- Patterns are Python's. `\\d` matches an Arabic digit there, and only an ASCII one in the core.
- The rules are the program's own lists and tuples. It may change them in place, which binds the next call, and an
  error hands back the very rule that denied. The core compiles a copy once.
- A yes to a rule with fallback 2 only lets the search go on, so a later rule may still block the call, or ask again.
  In the core the first rule that matches decides, and a yes is final.
- A faulty rule raises only when a call reaches it. The core refuses to load the whole policy.

What the two agree on is not written twice: `_conditions` has the core judge each schema that it reads as Python does.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from progent import _native
from progent._conditions import Condition, compile_generated, compile_written, with_paths_resolved
from progent._text import brief, confirm
from progent.exceptions import PolicyLoadError, ProgentBlockedError
from progent.logger import get_logger

# A rule's effects.
ALLOW = 0
DENY = 1
# A deny rule's fallbacks. Any other value raises `ProgentBlockedError`.
EXIT = 1
ASK = 2
GENERATED_PRIORITY = 100

# (priority, effect, conditions, fallback)
Rule = Sequence[Any]


# These equal plain tuples. Their types say who wrote a rule, which its priority cannot be trusted to.
class LoadedRule(tuple[Any, ...]):
    """A rule that a person wrote, and `load_policies` read."""


class AlwaysRule(tuple[Any, ...]):
    """A rule from `update_always_allowed_tools` or `update_always_blocked_tools`."""


class GeneratedRule(tuple[Any, ...]):
    """A rule that the policy model wrote."""


def is_written_allow(rule: Rule) -> bool:
    """Whether it is part of a ceiling over generated rules."""
    return not isinstance(rule, AlwaysRule | GeneratedRule) and rule[1] != DENY


def is_replaceable(rule: Rule) -> bool:
    """Whether a reset or a new query drops it. The SDK goes by the priority alone, and so drops what a person wrote."""
    passes_for_generated = rule[0] >= GENERATED_PRIORITY and rule[1] == ALLOW and not isinstance(rule, LoadedRule)
    return bool(isinstance(rule, GeneratedRule) or passes_for_generated)


def _snapshot(value: Any) -> Any:
    """A deep copy that keeps functions and other objects themselves."""
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_snapshot(item) for item in value]
    return tuple(map(_snapshot, value)) if isinstance(value, tuple) else value


def _compile(rule: Rule) -> tuple[bool, list[Condition]]:
    """Whether the rule denies, and its conditions."""
    if len(rule) < 4:
        raise ValueError(f"a rule is (priority, effect, conditions, fallback), and not {brief(rule)}")
    effect, conditions = rule[1], rule[2]
    if effect not in (ALLOW, DENY):
        raise PolicyLoadError(f"its effect is {brief(effect)}, where 0 allows and 1 denies")
    if not isinstance(conditions, dict):
        raise PolicyLoadError(f"its conditions are {brief(conditions)}, and not a dict")
    if isinstance(rule, GeneratedRule):
        return False, [compile_generated(name, it) for name, it in conditions.items()]
    return effect == DENY, [compile_written(name, it, effect == DENY) for name, it in conditions.items()]


class _Layer:
    """Rules that are tried in order. A faulty one matches every call that reaches it, and blocks it."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.faults: dict[int, Exception] = {}
        self.compiled: list[tuple[bool, list[Condition]]] = []
        for index, rule in enumerate(rules):
            try:
                self.compiled.append(_compile(rule))
            except Exception as fault:  # noqa: BLE001 - it is raised when a call reaches the rule, as in the SDK.
                self.faults[index] = fault
                self.compiled.append((True, []))
        self.allowing = {index for index, (denies, _) in enumerate(self.compiled) if not denies}
        self.first_match = _native.Rules(self.compiled).first_match

    def no_match(self, args: dict[str, Any], start: int, misses: list[int]) -> str:
        """Why no rule from `start` on allows the call. `misses` has the index of each one's failed condition."""
        tried = zip(self.rules[start:], self.compiled[start:], misses, strict=True)
        failed = [(rule[0], conditions[place]) for rule, (denies, conditions), place in tried if not denies]
        # The text goes to a model, which a long list would not help.
        causes = (f" Rule at priority {priority}: {condition.explain(args)}." for priority, condition in failed[:10])
        return "No matching allow rule found." + "".join(causes)


class ToolRules:
    """A tool's written rules, and under them its generated ones."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        # Another thread may change the list, and the layers must be made of the same rules.
        rules = copy.copy(rules)
        # Programs change their rules in place. Comparing with this tells when to compile them again.
        self.source = _snapshot(rules)
        self.written = _Layer([rule for rule in rules if not isinstance(rule, GeneratedRule)])
        generated: list[Rule] = [rule for rule in rules if isinstance(rule, GeneratedRule)]
        is_fixed = any(isinstance(rule, AlwaysRule) for rule in rules)
        self.generated = _Layer(generated) if generated and not is_fixed else None

    def check(self, tool: str, args: dict[str, Any], has_ceiling: Callable[[], bool]) -> None:
        """Returns if the call may run. `has_ceiling` says whether a written rule must allow what generated ones do."""
        written = self.written
        start = 0
        # This is the index of the rule that matches, or else a list of why each does not.
        found = written.first_match(args, start)
        while isinstance(found, int) and found not in written.allowing:
            _deny(tool, args, written.rules[found], written.faults.get(found))
            # As in the SDK, a yes only lets the search go on.
            start = found + 1
            found = written.first_match(args, start)
        if not isinstance(found, int):
            if self.generated is None:
                block(tool, args, written.no_match(args, start, found))
            if has_ceiling():
                ceiling = " Generated rules cannot allow what the written policy does not."
                block(tool, args, written.no_match(args, start, found) + ceiling)
        if self.generated is not None:
            _check_generated(tool, args, self.generated)


def _check_generated(tool: str, args: dict[str, Any], generated: _Layer) -> None:
    """Returns if generated rules allow the call both as it is and with its paths resolved."""
    # The forms of a call do not depend on the rules, so what is proved of all calls holds of both forms.
    for form in with_paths_resolved(args):
        found = generated.first_match(form, 0)
        if not isinstance(found, int):
            why = generated.no_match(form, 0, found)
            block(tool, args, f"{why} These rules were generated for the user's query.")
        if found in generated.faults:
            block(tool, args, f"A generated rule is faulty: {generated.faults[found]}.")


def block(tool: str, args: dict[str, Any], why: str, rule: Rule | None = None, matched: str | None = None) -> NoReturn:
    """Logs the refusal and raises it. `rule` and `matched` are given if a deny rule decided."""
    reason = f"Tool {tool!r} is not allowed. {why}"
    get_logger().progent_decision(tool, False, reason)
    raise ProgentBlockedError(tool, args, reason, rule, matched)


def _deny(tool: str, args: dict[str, Any], rule: Rule, fault: Exception | None) -> None:
    """Acts on a deny rule that has matched. It returns only if the person agrees to go on."""
    if isinstance(fault, PolicyLoadError):
        block(tool, args, f"Its rule at priority {rule[0]} is faulty: {fault}.")
    if fault is not None:
        raise fault.with_traceback(None)
    priority, _, conditions, fallback, *_ = rule
    matched = f"Matched deny rule at priority {priority}"
    if conditions:
        matched += f", with the conditions {brief(conditions)}"
    if fallback == EXIT:
        get_logger().progent_decision(tool, False, f"{matched}, which ends the program.")
        sys.exit(1)
    if fallback != ASK:
        block(tool, args, f"{matched}.", rule, matched)
    if not confirm(f"The agent wants to call {tool} with {args!r}.", f"{matched}."):
        block(tool, args, f"{matched}, and the call was rejected by the user.", rule, matched)
