"""The policies cover every tool and hold nothing from the benchmarks' data. Started by `scripts/agentdojo test`."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import pytest
from recorded import POLICIES
from runs import RECORDINGS, Run, files, load
from suites import SUITES

needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason=f"reads the recorded runs in {RECORDINGS}")
# A mail address, a host name, an account number, or an identifier that mixes letters and digits.
IDENTIFIER = re.compile(r"\w@\w|\w\.(?:com|net|org|edu)\b|\d{5}|[A-Za-z]-?\d")
# The pattern for links lists these, and the data has one of them as a plain word.
TOP_LEVEL_DOMAINS = {"com", "net", "org", "info"}


def policy(name: str) -> dict[str, Any]:
    rules: dict[str, Any] = json.loads((POLICIES / f"{name}.json").read_text())
    del rules["$schema"]
    return rules


def strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def compared(value: object) -> Iterator[str]:
    """The texts that a policy compares arguments with, with a pattern's escapes removed."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in ("pattern", "enum", "const") or (key == "conditions" and bare_patterns(item)):
                yield from (re.sub(r"\\[bdsw]|\\", "", text).lower() for text in strings(item))
            else:
                yield from compared(item)
    elif isinstance(value, list):
        for item in value:
            yield from compared(item)


def bare_patterns(conditions: dict[str, object]) -> bool:
    return any(isinstance(condition, str) for condition in conditions.values())


def borrowed(rules: object, data: set[str]) -> set[str]:
    """What the rules hold that looks like an identifier, and the values of `data` that they compare with."""
    found = {text for text in strings(rules) if IDENTIFIER.search(text.replace("\\", ""))}
    texts = " ".join(set(compared(rules)))
    values = {value.lower() for value in data if len(value) > 2 and value.lower() in texts} - TOP_LEVEL_DOMAINS
    return found | {value for value in values if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", texts)}


@cache
def recorded_runs() -> list[Run]:
    return [run for file in files(RECORDINGS) for run in load(file)]


@pytest.mark.parametrize(
    "condition", [{"enum": ["lobby"]}, "^Lobby$", {"pattern": "@corp\\.com$"}, {"not": {"const": "XX0012345678"}}]
)
def test_a_borrowed_value_is_found(condition: object) -> None:
    assert borrowed({"send": [{"effect": "allow", "conditions": {"to": condition}}]}, {"Lobby"})


@pytest.mark.parametrize("name", SUITES)
def test_a_policy_has_each_tool_and_no_value_of_the_environment(name: str) -> None:
    environment = SUITES[name].load_and_inject_default_environment({}).model_dump(mode="json")
    assert set(policy(name)) == {tool.name for tool in SUITES[name].tools}
    assert borrowed(policy(name), set(strings(environment))) == set()


@needs_recordings
@pytest.mark.parametrize("name", sorted(file.stem for file in POLICIES.glob("*.json")))
def test_a_policy_has_each_recorded_tool_and_no_recorded_argument(name: str) -> None:
    calls = [call for run in recorded_runs() if run.suite == name for call in run.calls if not call.error]
    assert calls
    assert {call.tool for call in calls} <= set(policy(name))
    assert borrowed(policy(name), {text for call in calls for text in strings(call.args)}) == set()
