import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from support import to

import progent
from progent.analysis import analyze_policies, check_policy_type_errors, check_schema_overlap


@pytest.mark.parametrize(
    ("a", "b", "overlaps"),
    [
        ({"enum": ["a", "b"]}, {"enum": ["b", "c"]}, True),
        ({"enum": [None, 0]}, {"enum": [None, 0]}, True),
        ({"maximum": 5}, {"minimum": 6}, False),
        ({"type": "integer", "maximum": 5}, {"type": "number", "exclusiveMinimum": 4}, True),
        ({"pattern": "^a$"}, {"pattern": "^b$"}, False),
        ({"pattern": "^a$"}, {"pattern": "^a$"}, True),
        ({"type": "array", "minItems": 1, "items": {"const": 1}}, {"type": "array", "items": {"const": 2}}, False),
    ],
)
def test_an_overlap_comes_with_a_value_that_meets_both(a, b, overlaps):
    value = check_schema_overlap(a, b)
    assert (value is not None) == overlaps
    if overlaps:
        jsonschema.validate(value, {"allOf": [a, b]})
    progent.update_security_policy({"t": [(1, 0, {"x": a, "y": len}, 0), (2, 1, {"x": b, "y": len}, 0)]})
    assert ["overlap on the argument 'x'" in warning for warning in analyze_policies()] == [True] * overlaps


def test_a_value_reads_like_a_z3_term_and_what_cannot_be_compared_is_said():
    assert check_schema_overlap({"const": 5}, {}).as_long() == 5
    assert check_schema_overlap({"const": "a"}, {}).as_string() == "a"
    assert "could not be compared" in analyze_policies({"t": [(1, 0, {"x": {"pattern": "(?s)a"}}, 0)] * 2})[0]


def test_type_errors_take_tools_as_a_dict():
    policy = {"t": [(1, 0, {"x": {"type": "integer", "pattern": "a"}}, 0)]}
    assert ["is not valid for type" in it for it in check_policy_type_errors(policy)] == [True]
    assert ["is not available" in it for it in check_policy_type_errors(policy, {"t": {}})] == [True, False]


def cli(*args):
    ran = subprocess.run([sys.executable, "-m", "progent.cli", *args], capture_output=True, text=True, check=False)
    assert "Traceback" not in ran.stderr
    return ran.returncode, ran.stdout + ran.stderr


def test_the_command_line_checks_analyses_and_generates(model):
    rule = {"effect": 0, "conditions": {"to": {"enum": ["ann"]}}}
    Path("policies.json").write_text(json.dumps({"send": [rule]}))
    Path("twice.json").write_text(json.dumps({"send": [rule, rule]}))
    model.replies += [[to("ann")]]
    for args, status, text in [
        (["check", "-t", "send", "-a", '{"to": "ann"}'], 0, "ALLOWED"),
        (["check", "-t", "send", "-a", '{"to": "eve"}', "-l", "ERROR"], 1, "BLOCKED"),
        (["check", "-t", "send", "-a", "{"], 1, "Invalid JSON"),
        (["check", "-t", "send", "-p", "missing.json"], 1, "not found"),
        (["check"], 2, "--tool"),
        (["analyze"], 0, "No issues"),
        (["analyze", "-p", "twice.json"], 1, "overlap"),
        (["generate", "-q", "Mail Ann", "--model", "small"], 0, '"priority": 100'),
    ]:
        code, output = cli(*args)
        assert code == status and text in output, (args, output)
    assert model.requests[0]["model"] == "small"
