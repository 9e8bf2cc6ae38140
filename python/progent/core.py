"""The global policy, tool list and query of the SDK's API, and the check of a call against that policy.

All threads and tasks share them. `progent.Enforcer` is the way to keep conversations apart.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from progent._rules import ALLOW, DENY, AlwaysRule, Rule, ToolRules, block, is_replaceable, is_written_allow
from progent._text import brief, printable
from progent.exceptions import ProgentBlockedError as ProgentBlockedError  # noqa: PLC0414 - programs import it here.
from progent.logger import get_logger

SecurityPolicy = dict[str, list[Any]]


class Tool(TypedDict):
    """`args` maps each parameter to its JSON Schema."""

    name: str
    description: str
    args: dict[str, Any]


_security_policy: SecurityPolicy | None = None
_available_tools: list[Tool] = []
_user_query: str | None = None
_compiled: dict[str, ToolRules] = {}
# Held while the policy is changed, so that one change cannot undo another. A check does not need it.
_changing = threading.RLock()
_log = get_logger()


def check_tool_call(tool_name: str, kwargs: Mapping[str, Any]) -> None:
    """Returns if the call may run, and raises `ProgentBlockedError` if not. A rule with fallback 1 exits instead."""
    args = kwargs if type(kwargs) is dict else dict(kwargs or {})
    is_logged = _log.logger.isEnabledFor(logging.INFO)
    if is_logged:
        _log.tool_call(tool_name, args)
    policy = _security_policy
    if policy is None:
        block(tool_name, args, "No policy is loaded; call load_policies or update_security_policy first.")
    rules = policy.get(tool_name)
    if not rules:
        block(tool_name, args, "It is not in the allowlist: the policy has no rule for it.")
    compiled = _compiled.get(tool_name)
    if compiled is None or compiled.source != rules:
        compiled = _compiled[tool_name] = ToolRules(rules)
    compiled.check(tool_name, args, _has_ceiling)
    if is_logged:
        _log.progent_decision(tool_name, True)


def _has_ceiling() -> bool:
    """A policy that allows nothing by rules of its own is a list of exceptions, and leaves the rest to the model."""
    return any(is_written_allow(rule) for rules in list((_security_policy or {}).values()) for rule in rules)


def _order(rule: Rule) -> tuple[Any, Any]:
    if isinstance(rule, dict):
        raise KeyError(f"the rule {brief(rule)} is no tuple; load_policies reads rules that are dicts")
    if isinstance(rule[1], str):
        raise TypeError(f"the effect of {brief(rule)} must be 0 or 1; load_policies reads words")
    return rule[0], -rule[1]


def _sort(policy: SecurityPolicy) -> None:
    for tool, rules in policy.items():
        if isinstance(rules, list):
            # During `list.sort`, other threads would find the list empty.
            rules[:] = sorted(rules, key=_order)
        else:
            policy[tool] = sorted(rules, key=_order)


def update_security_policy(policy: SecurityPolicy | None) -> None:
    """Makes `policy` itself the global policy, and sorts its rules by priority, with deny first on a tie."""
    global _security_policy, _compiled
    compiled = {}
    _sort(policy or {})
    for tool, rules in (policy or {}).items():
        compiled[tool] = ToolRules(rules)
        for fault in compiled[tool].written.faults.values():
            _log.warning(printable(f"A rule for {tool!r} is faulty, and stops each call that reaches it: {fault}"))
    with _changing:
        _security_policy, _compiled = policy, compiled


def _change_rules(tools: Iterable[str], change: Callable[[str, list[Rule]], list[Rule]]) -> None:
    """Replaces each tool's rules in one step, so that another thread sees the old ones or the new."""
    global _security_policy
    with _changing:
        if _security_policy is None:
            _security_policy = {}
        # The program may have added rules in place.
        _sort(_security_policy)
        for tool in list(tools):
            if rules := sorted(change(tool, _security_policy.get(tool, [])), key=_order):
                _security_policy[tool] = rules
            else:
                _security_policy.pop(tool, None)
            # Equal rules may now have another author.
            _compiled.pop(tool, None)


def get_security_policy() -> SecurityPolicy | None:
    """A shallow copy of the global policy, or None if there is none."""
    return None if _security_policy is None else dict(_security_policy)


def reset_security_policy(include_manual: bool = False) -> None:
    """Drops the model's rules. With `include_manual` it drops the whole policy, and every call is then blocked.

    Allow rules at priority 100 and above count as the model's, unless `load_policies` read them.
    """
    with _changing:
        if include_manual:
            update_security_policy(None)
        elif _security_policy is not None:
            _replace_generated({})


def _replace_generated(generated: SecurityPolicy) -> None:
    def replaced(tool: str, rules: list[Rule]) -> list[Rule]:
        if any(is_replaceable(rule) and is_written_allow(rule) for rule in rules):
            _log.warning(printable(f"Dropped an allow rule for {tool!r}: priorities from 100 are the policy model's."))
        return [*(rule for rule in rules if not is_replaceable(rule)), *generated.get(tool, [])]

    with _changing:
        _change_rules({**(_security_policy or {}), **generated}, replaced)


def update_always_allowed_tools(tools: Iterable[str], allow_no_arg_tools: bool = False) -> None:
    """Gives each tool an allow rule with no conditions, at priority 1. The flag adds tools that take no arguments."""
    more = [tool["name"] for tool in _available_tools if allow_no_arg_tools and not tool.get("args")]
    _change_rules(dict.fromkeys([*_names(tools), *more]), lambda _, rules: [AlwaysRule((1, ALLOW, {}, 0)), *rules])


def update_always_blocked_tools(tools: Iterable[str]) -> None:
    """Gives each tool a deny rule with no conditions, at priority 1 or else ahead of its first rule."""

    def blocked(_: str, rules: list[Rule]) -> list[Rule]:
        return [AlwaysRule((min([1, *(rule[0] for rule in rules)]), DENY, {}, 0)), *rules]

    _change_rules(_names(tools), blocked)


def _names(tools: Iterable[str]) -> list[str]:
    # One name would otherwise be read letter by letter, and the tool left unblocked.
    return [tools] if isinstance(tools, str) else list(tools)


def update_available_tools(tools: list[Tool]) -> None:
    """Replaces the list of tools that the policy model is told of."""
    global _available_tools
    _available_tools = list(tools)


def get_available_tools() -> list[Tool]:
    """A shallow copy of that list."""
    return list(_available_tools)


def _register(tool: Tool) -> None:
    if all(known["name"] != tool["name"] for known in _available_tools):
        _available_tools.append(tool)


def set_user_query(query: str | None) -> None:
    """Sets the query that updates of the policy serve."""
    global _user_query
    _user_query = query


def get_user_query() -> str | None:
    return _user_query
