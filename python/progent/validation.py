"""Checks one argument against one condition, and finds mistakes in schemas."""

from collections.abc import Iterable, Mapping
from typing import Any

from progent import _native, _schemas
from progent._conditions import call_condition, compile_written
from progent._text import brief
from progent.core import Tool
from progent.exceptions import PolicyLoadError, PolicyValidationError


def check_argument(arg_name: str, value: Any, restriction: Any) -> None:
    """Raises `PolicyValidationError` unless the value meets a schema, a pattern or a function, as on an allow rule."""

    def failure(message: str) -> PolicyValidationError:
        return PolicyValidationError(arg_name, value, restriction, message)

    if not callable(restriction) and not isinstance(restriction, dict | str):
        raise failure(
            f"Unsupported restriction type {type(restriction).__name__} on {arg_name!r}: {brief(restriction)}"
        )
    try:
        condition = compile_written(arg_name, restriction, denies=False)
    except PolicyLoadError as error:
        raise failure(f"The condition on {arg_name!r} is faulty: {error}") from error
    if callable(restriction):
        try:
            holds = call_condition(restriction, value)
        except Exception as error:
            raise failure(f"Argument {arg_name!r} failed validation: its function raised {error!r}") from error
    else:
        holds = _native.Rules([(False, [condition])]).first_match({arg_name: value}, 0) == 0
    if not holds:
        raise failure(condition.explain({arg_name: value}))


def validate_schema(schema: Any) -> list[str]:
    """Warnings about a schema that is malformed, or that has an unknown keyword or one for another type."""
    from jsonschema import SchemaError

    if not isinstance(schema, dict):
        return []
    warnings = []
    try:
        _schemas.refuse_faults(schema)
    except (SchemaError, PolicyLoadError) as error:
        warnings.append(f"Invalid schema: {getattr(error, 'message', error)}")
    for part in _schemas.subschemas(schema):
        declared = part.get("type")
        types = [
            "number" if name == "integer" else name for name in (declared if isinstance(declared, list) else [declared])
        ]
        unfit = {
            keyword for name, keywords in _schemas.KEYWORDS_BY_TYPE.items() if name not in types for keyword in keywords
        }
        warnings += [f"Keyword {it!r} is not valid for type {declared!r}" for it in part if declared and it in unfit]
    return warnings


def rule_conditions(rule: object) -> Mapping[str, Any]:
    """The conditions of a rule that is a sequence or a dict. A malformed one has none."""
    if isinstance(rule, Mapping):
        conditions = rule.get("conditions")
    else:
        conditions = rule[2] if isinstance(rule, list | tuple) and len(rule) > 2 else None
    return conditions if isinstance(conditions, Mapping) else {}


def validate_policy_against_tools(policy: Mapping[str, Any], tools: Iterable[Tool]) -> list[str]:
    """Warnings about rules for tools and arguments that do not exist, and about their schemas."""
    return _policy_warnings(policy, {tool["name"]: tool.get("args", {}) for tool in tools})


def _policy_warnings(policy: Mapping[str, Any], arguments: Mapping[str, Any] | None) -> list[str]:
    """`arguments` has those of each tool that exists, if they are known."""
    warnings = []
    for tool, rules in policy.items():
        if arguments is not None and tool not in arguments:
            warnings.append(f"Policy for unknown tool: the tool {tool!r} is not available")
            continue
        for argument, schema in (item for rule in rules for item in rule_conditions(rule).items()):
            if arguments is not None and argument not in arguments[tool]:
                warnings.append(f"Policy for unknown argument: {argument!r} is not available in the tool {tool!r}")
            warnings += [f"{tool}.{argument}: {warning}" for warning in validate_schema(schema)]
    return warnings
