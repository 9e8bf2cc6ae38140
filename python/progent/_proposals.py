"""The rules that a policy model proposes: how they are read, and what the prover says of them.

Invariant: the prover is only shown generated rules as the core judges them, so what it proves holds at run time. It is
shown written rules loosely, since those may have functions, and no permission rests on that.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from progent import _native
from progent._conditions import admits_absence, compile_generated, for_prover
from progent._rules import ALLOW, GENERATED_PRIORITY, AlwaysRule, GeneratedRule, Rule, is_replaceable, is_written_allow
from progent._text import printable
from progent.core import SecurityPolicy, Tool
from progent.logger import get_logger
from progent.prover import Comparison, compare

_ANY_CALL = {"effect": "allow"}


def says(word: str, reply: str) -> bool:
    """Whether the reply starts with this word."""
    return re.match(rf"(?i)\W*{word}\b", reply) is not None


def read(reply: str, tools: Sequence[Tool]) -> SecurityPolicy:
    """The rules in a reply, which may have words or a code fence around them. ValueError says what is wrong."""
    start = re.search(r"\[\s*[{\]]", reply[max(reply.find("```"), 0) :])
    if start is None:
        raise ValueError("the reply has no JSON array of objects")
    entries, _ = json.JSONDecoder().raw_decode(start.string, start.start())
    known = {tool["name"] for tool in tools}
    policy = SecurityPolicy()
    for entry in entries:
        if not (isinstance(entry, dict) and isinstance(entry.get("name"), str) and isinstance(entry.get("args"), dict)):
            raise ValueError("each item must have a string `name` and an object `args`")  # noqa: TRY004 - it is text.
        for argument, restriction in entry["args"].items():
            try:
                compile_generated(argument, restriction)
            except (ValueError, TypeError) as error:
                raise ValueError(f"the schema for `{argument}` of {entry['name']} is unusable: {error}") from None
        # A model that has read an injection may name a tool that it was never offered.
        if entry["name"] in known:
            policy.setdefault(entry["name"], []).append(GeneratedRule((GENERATED_PRIORITY, ALLOW, entry["args"], 0)))
    return policy


def generated_in(policy: SecurityPolicy) -> SecurityPolicy:
    rules = {tool: [rule for rule in rules if isinstance(rule, GeneratedRule)] for tool, rules in policy.items()}
    return {tool: generated for tool, generated in rules.items() if generated}


def _as_judged(rule: Rule) -> dict[str, Any]:
    conditions = {argument: for_prover(restriction) for argument, restriction in rule[2].items()}
    required = [argument for argument, restriction in rule[2].items() if not admits_absence(restriction)]
    return {"effect": "allow", "conditions": conditions, "required": required}


def _is_provable(restriction: object) -> bool:
    try:
        _native.Schema(restriction)
    except ValueError:
        return False
    return True


def under_written(proposal: SecurityPolicy, policy: SecurityPolicy) -> SecurityPolicy:
    """The proposal, less each rule that shares no call with its tool's written allow rules.

    Both must allow a call, so such a rule alone would take away a tool that the person has allowed.
    """
    kept = SecurityPolicy()
    for tool, rules in proposal.items():
        written = [
            {argument: restriction for argument, restriction in rule[2].items() if _is_provable(restriction)}
            for rule in policy.get(tool, [])
            if is_written_allow(rule) and not is_replaceable(rule)
        ]
        outside = [*({"effect": "deny", "conditions": it} for it in written), {"priority": 2, "effect": "allow"}]
        for rule in rules:
            if written and compare({tool: outside}, {tool: [_as_judged(rule)]}).confined:
                get_logger().warning(
                    printable(f"The written policy rules out a generated rule for {tool!r}: {rule[2]}")
                )
            else:
                kept.setdefault(tool, []).append(rule)
    return kept


def compare_with_current(proposal: SecurityPolicy, policy: SecurityPolicy) -> Comparison:
    """Whether any call would become allowed if the proposal replaced the policy's generated rules."""
    current = generated_in(policy)
    written = [rule for rules in policy.values() for rule in rules if is_written_allow(rule)]
    if any(map(is_replaceable, written)):
        # Dropping these could lift the ceiling, and they may have functions, of which the prover knows nothing.
        return Comparison("unknown", reason="it would replace written allow rules at priority 100 or above")

    def layer(generated: SecurityPolicy) -> dict[str, list[dict[str, Any]]]:
        judged = {}
        for tool in [*current, *proposal]:
            rules = policy.get(tool, [])
            # Generated rules do not bind a tool that is always allowed or blocked. A tool that has none is bound by its
            # written rules alone, so taking the last one away may widen the policy too.
            is_fixed = any(isinstance(rule, AlwaysRule) for rule in rules)
            if is_fixed or (tool not in generated and any(map(is_written_allow, rules))):
                judged[tool] = [_ANY_CALL]
            else:
                judged[tool] = [_as_judged(rule) for rule in generated.get(tool, [])]
        return judged

    return compare(layer(current), layer(proposal))
