"""Reads, writes and checks policies in the SDK's forms."""

import difflib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from progent._rules import ALLOW, DENY, AlwaysRule, GeneratedRule, LoadedRule
from progent._text import brief
from progent.core import SecurityPolicy, update_security_policy
from progent.exceptions import PolicyLoadError
from progent.validation import rule_conditions, validate_schema

_FIELDS = ("priority", "effect", "conditions", "fallback")
_WORDS = {"effect": ("allow", "deny"), "fallback": ("error", "terminate", "ask")}
_COMMENTS = ("", "description", "comment", "note", "reason")
_MAX_BYTES = 8 << 20


def load_policies(source: str | os.PathLike[str] | Mapping[str, Any]) -> SecurityPolicy:
    """Makes a JSON file of at most 8 MiB, or a dict, the global policy, and returns it with its rules as tuples."""
    if isinstance(source, str | os.PathLike):
        written = _read(Path(source))
    elif isinstance(source, Mapping):
        written = source
    else:
        raise PolicyLoadError(f"Invalid source type {type(source).__name__}: a policy is a file's path or a dict")
    policy = {}
    for tool, entry in written.items():
        try:
            policy[tool] = [_author(rule)(_rule(rule)) for rule in _rules(entry)]
        except PolicyLoadError as error:
            place = "" if written is source else f"{source}: "
            raise PolicyLoadError(f"{place}a rule for {tool!r} {error}") from None
    update_security_policy(policy)
    return policy


def _read(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise PolicyLoadError(f"{path}: a policy may be at most {_MAX_BYTES >> 20} MiB")
        written = json.loads(data, object_pairs_hook=_without_repeats)
    except FileNotFoundError as error:
        raise PolicyLoadError(f"Policy file not found: {path}") from error
    except OSError as error:
        raise PolicyLoadError(f"Cannot read the policy file {path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise PolicyLoadError(f"Invalid JSON in the policy file {path}: {error}") from error
    if not isinstance(written, dict):
        raise PolicyLoadError(f"{path}: a policy is a JSON object from tool name to rules")
    return written


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    unique: dict[str, Any] = {}
    for key, value in members:
        # JSON would keep the last, and lose a deny rule or a condition without a word.
        if key in unique:
            raise ValueError(f"the key {key!r} is repeated")
        unique[key] = value
    return unique


def _near_field(key: object) -> str | None:
    return next(iter(difflib.get_close_matches(str(key).lower(), _FIELDS, cutoff=0.85)), None)


def _rules(entry: object) -> list[Any]:
    if not isinstance(entry, Mapping):
        return list(entry) if isinstance(entry, list | tuple) else []
    # Bare conditions allow, so anything that may be a misspelt rule is read as a rule, and fails as one.
    is_rule = any(key in _FIELDS or (_near_field(key) and key != "condition") for key in entry)
    return [entry] if is_rule else [(1, 0, dict(entry), 0)]


def _author(written: object) -> type[tuple[Any, ...]]:
    """The type of a loaded rule. A generated one that came back as written would no longer be under the ceiling."""
    if isinstance(written, AlwaysRule | GeneratedRule):
        return type(written)
    is_marked = isinstance(written, Mapping) and written.get("generated") is True
    return GeneratedRule if is_marked and _rule(written)[1] == ALLOW else LoadedRule


def _rule(written: object) -> tuple[Any, ...]:
    if isinstance(written, Mapping):
        _refuse_unknown_fields(written)
        if "effect" not in written:
            advice = "write 0 to allow or 1 to deny, and put the conditions on arguments under `conditions`"
            raise PolicyLoadError(f"has no `effect`; {advice}")
        written = (
            written.get("priority", 1),
            written["effect"],
            written.get("conditions", {}),
            written.get("fallback", 0),
        )
    if not isinstance(written, list | tuple) or len(written) < 3:
        raise PolicyLoadError(f"is {brief(written)}, and not an object or [priority, effect, conditions, fallback]")
    priority, effect, conditions, fallback, *rest = [*written, 0] if len(written) == 3 else written
    effect, fallback = _number("effect", effect), _number("fallback", fallback)
    if effect not in (0, 1):
        raise PolicyLoadError(f"has the effect {brief(effect)}, where 0 allows and 1 denies")
    if not isinstance(priority, int | float) or not isinstance(conditions, dict):
        raise PolicyLoadError("needs a number as its `priority` and an object as its `conditions`")
    return (priority, effect, conditions, fallback, *rest)


def _number(field: str, value: object) -> object:
    return _WORDS[field].index(value) if value in _WORDS[field] else value


def _refuse_unknown_fields(rule: Mapping[str, Any]) -> None:
    for key, value in rule.items():
        if key in ("from", "required", "update"):
            raise PolicyLoadError(f"has `{key}`, which the global policy cannot hold; use progent.Enforcer")
        # Text is a comment, unless it may be a pattern that was meant to go under `conditions`.
        is_comment = isinstance(value, str) and ("conditions" in rule or str(key).lstrip("_$#/") in _COMMENTS)
        # A deny rule that loses a condition only blocks more.
        is_harmless = is_comment or key == "generated" or _number("effect", rule.get("effect")) == DENY
        if key not in _FIELDS and (_near_field(key) or not is_harmless):
            advice = f"did you mean `{near}`?" if (near := _near_field(key)) else "conditions go under `conditions`"
            raise PolicyLoadError(f"has the unknown field {key!r}; {advice}")


def save_policies(policies: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Writes each rule as a JSON object. A function cannot be written: that raises TypeError, and the file is kept."""
    Path(path).write_text(json.dumps(_as_written(policies), indent=2) + "\n", encoding="utf-8")


def _as_written(policies: Mapping[str, Any]) -> dict[str, list[Any]]:
    def as_object(rule: Any) -> Mapping[str, Any]:
        fields = rule if isinstance(rule, Mapping) else dict(zip(_FIELDS, rule, strict=False))
        return {**fields, "generated": True} if isinstance(rule, GeneratedRule) else fields

    return {tool: [as_object(rule) for rule in _rules(entry)] for tool, entry in policies.items()}


def validate_policies(policies: Mapping[str, Any]) -> list[str]:
    """Warnings about the form of rules, and about their schemas."""
    warnings = []
    for tool, entry in policies.items():
        for rule in _rules(entry):
            if not isinstance(rule, list | tuple | Mapping):
                warnings.append(f"{tool}: Invalid rule format: {brief(rule)} is neither a sequence nor a dict")
            for argument, schema in rule_conditions(rule).items():
                warnings += [f"{tool}.{argument}: {warning}" for warning in validate_schema(schema)]
    return warnings
