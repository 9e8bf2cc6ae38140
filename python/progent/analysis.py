"""Finds rules of the global policy that overlap, and mistakes in their schemas."""

import itertools
from collections.abc import Mapping
from typing import Any

from progent import _schemas
from progent._conditions import for_prover
from progent.core import get_security_policy
from progent.exceptions import PolicyLoadError
from progent.prover import Comparison, compare
from progent.validation import _policy_warnings, rule_conditions


# The SDK gives a Z3 term, and programs read it with these methods.
class _Text(str):
    def as_string(self) -> str:
        return str(self)


class _Integer(int):
    def as_long(self) -> int:
        return int(self)


def _overlap(schema_a: object, schema_b: object) -> Comparison:
    """An expansion's witness is a value that meets both: the first policy allows it only if the second one does not."""

    def strict(schema: object) -> object:
        reading = for_prover(schema)
        # Any two conditions without a type share null and the empty list, which tells their author nothing.
        if isinstance(schema, dict) and isinstance(reading, dict) and "type" in reading and "type" not in schema:
            return {**reading, "type": [name for name, its in _schemas.KEYWORDS_BY_TYPE.items() if its & schema.keys()]}
        return reading

    outside_a = [{"effect": "deny", "conditions": {"value": strict(schema_a)}}, {"priority": 2, "effect": "allow"}]
    inside_b = [{"effect": "allow", "conditions": {"value": strict(schema_b)}, "required": ["value"]}]
    try:
        return compare({"tool": outside_a}, {"tool": inside_b})
    except PolicyLoadError as error:
        return Comparison("unknown", reason=str(error).partition("`value`: ")[2] or str(error))


def check_schema_overlap(schema_a: dict[str, Any], schema_b: dict[str, Any]) -> Any:
    """A value other than null that meets both schemas, or None if none is found."""
    for excluded in ({}, {"not": {"type": "null"}}):
        witness = _overlap(schema_a, {"allOf": [schema_b], **excluded} if excluded else schema_b).witness
        value = witness.args["value"] if witness else None
        if witness is None or value is not None:
            break
    return _Text(value) if isinstance(value, str) else _Integer(value) if type(value) is int else value


def analyze_policies(policies: Mapping[str, Any] | None = None) -> list[str]:
    """A warning for each two rules of a tool whose schemas for one argument share a value, whatever their effects."""
    warnings = []
    for tool, rules in ((get_security_policy() or {}) if policies is None else policies).items():
        for (first, a), (second, b) in itertools.combinations(enumerate(map(rule_conditions, rules), 1), 2):
            for argument in (it for it in a if isinstance(a[it], dict) and isinstance(b.get(it), dict)):
                pair = f"Policy warning: rules {first} and {second} of the tool {tool!r}"
                overlap = _overlap(a[argument], b[argument])
                if overlap.witness:
                    sample = overlap.witness.args["value"]
                    warnings.append(f"{pair} overlap on the argument {argument!r}; both match {sample!r}")
                elif not overlap.confined:
                    warnings.append(f"{pair} could not be compared on the argument {argument!r}: {overlap.reason}")
    return warnings


def check_policy_type_errors(
    policies: Mapping[str, Any], available_tools: Mapping[str, Any] | None = None
) -> list[str]:
    """Warnings about schemas, and about unknown tools and arguments if `available_tools` maps names to arguments."""
    return _policy_warnings(policies, available_tools)
