"""The global policy behaves as the SDK's does."""

import json
import logging
import pickle
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest
from support import allow, allowed, deny

import progent
from progent import ProgentBlockedError, check_tool_call, get_security_policy, update_security_policy
from progent.exceptions import PolicyLoadError, PolicyValidationError, ProgentError
from progent.logger import configure_logging
from progent.policy import load_policies, save_policies, validate_policies
from progent.validation import check_argument, validate_policy_against_tools, validate_schema


def test_rules_are_sorted_in_the_callers_own_dict_with_deny_first():
    policy = {"t": [(2, 0, {}, 0), [1, 0, {}, 0, "more"], (1, 1, {"x": {"const": 1}}, 0)]}
    update_security_policy(policy)
    assert [rule[:2] for rule in policy["t"]] == [(1, 1), [1, 0], (2, 0)]
    assert get_security_policy() == policy and get_security_policy() is not policy
    assert (allowed(x=1), allowed(x=2), allowed("other")) == (False, True, False)


def test_a_change_in_place_takes_effect():
    policy = load_policies({"t": {"x": {"enum": ["a"]}}})
    assert not allowed(x="b")
    policy["t"][0][2]["x"]["enum"].append("b")
    assert allowed(x="b")
    get_security_policy()["t"].insert(0, (1, 1, {}, 0))
    policy["new"] = [(1, 0, {}, 0)]
    assert (allowed(x="b"), allowed("new")) == (False, True)


def test_a_block_says_why():
    rule = (1, 1, {"x": "^rm"}, 0)
    update_security_policy({"t": [rule, (2, 0, {"x": "^ls"}, 0), (3, 0, {"x": {"maxLength": 1}}, 0)]})
    with pytest.raises(ProgentBlockedError, match="Matched deny rule") as denied:
        check_tool_call("t", {"x": "rm"})
    assert denied.value.policy_rule is rule and "^rm" in denied.value.failed_condition
    assert vars(pickle.loads(pickle.dumps(denied.value))) == vars(denied.value)
    with pytest.raises(ProgentError, match="No matching allow rule found.*does not match pattern.*too long") as missed:
        check_tool_call("t", {"x": "cat"})
    assert (missed.value.tool_name, missed.value.arguments, missed.value.policy_rule) == ("t", {"x": "cat"}, None)
    assert "not allowed" in str(ProgentBlockedError("t")) and ProgentBlockedError("t").arguments == {}


def test_fallbacks_exit_or_ask_and_a_yes_lets_the_search_go_on(answers, capsys):
    update_security_policy({"end": [(1, 1, {}, 1)], "t": [(1, 1, {}, 2), (2, 0, {"x": {"const": 1}}, 0)]})
    with pytest.raises(SystemExit) as ended:
        check_tool_call("end", {})
    assert ended.value.code == 1
    answers += ["y", "Y", "yes", "n"]
    assert [allowed(x=x) for x in (1, "\x1b[2J", 1, 1, 1)] == [True, False, False, False, False]
    assert "\x1b" not in capsys.readouterr().out


def test_threads_ask_one_question_at_a_time(monkeypatch, capsys):
    def typed():
        time.sleep(0.01)
        return "y" if "'ann'" in (shown := capsys.readouterr().out) and shown.count("Allow this?") == 1 else "n"

    monkeypatch.setattr("builtins.input", typed)
    update_security_policy({"t": [(1, 1, {}, 2), (2, 0, {}, 0)]})
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda x: allowed(x=x), ["eve", "ann"] * 2)) == [False, True] * 2


def test_a_function_gets_the_value_itself_once():
    seen, value = [], object()
    allow(x=lambda it: seen.append(it) or it is value)
    assert (allowed(x=value), allowed(x=1), seen) == (True, False, [value, 1])


@pytest.mark.parametrize(
    ("condition", "passes", "fails"),
    [
        ("ab", "abc", "cab"),
        (r"^\w{1,255}$", "résumé", "a b"),
        (r"(?s)a.b", "a\nb", "ab"),
        (r"(?m)a$", "a\nb", "ab"),
        (r"a{,2}b", "aab", "aaab"),
        (r"[]$]x", "]x", "ax"),
        (r"(a)?\1b", "aab", "b"),
        ({"type": "string", "pattern": r"\bпароль\b"}, "мой пароль", "пароль1"),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 5, "exclusiveMaximum": True}, 4, 5),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "integer"}]}, [1, "a"], ["a"]),
        ({"type": "integer", "maximum": 10**30}, 10**30, 10**30 + 1),
        ({"type": "number", "maximum": 5}, Decimal("4.5"), Decimal("5.5")),
        ({"type": "number", "multipleOf": 0.1}, 0.2, 0.3),
        ({"type": "array", "items": {"enum": ["a"]}, "x-note": 1}, ("a",), ("b",)),
    ],
)
def test_conditions_keep_their_python_meaning(condition, passes, fails):
    allow(x=condition)
    assert (allowed(x=passes), allowed(x=fails)) == (True, False)
    deny(x=condition)
    assert (allowed(x=passes), allowed(x=fails)) == (False, True)


def test_no_call_passes_that_python_would_block_and_plain_ones_agree():
    chance = random.Random(7)
    pieces = ["a", "b", ".", r"\w", r"\d", r"\s", r"\b", "[^a]", "(a|b)", "a*", "b?", "^", "$", "(?!a)", "é", "[$]"]
    agreed = 0
    for _ in range(300):
        pattern = chance.choice(["", "(?i)"]) + "".join(chance.choices(pieces, k=chance.randint(1, 4)))
        schema = {"type": "string", "pattern": pattern}
        condition = chance.choice([pattern, schema, {"not": schema}])
        for text in ("".join(chance.choices("abA1 $é٣\n\r", k=chance.randint(0, 4))) for _ in range(8)):
            holds = bool((re.match if condition is pattern else re.search)(pattern, text)) != ("not" in condition)
            for make, by_python in ((allow, holds), (deny, not holds)):
                make(x=condition)
                ours = allowed(x=text)
                assert ours == by_python or (text.endswith("\n") and not ours), (make, condition, text)
                agreed += ours
    assert agreed > 2000


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        ((1, 0), ValueError),
        ((1, 0, {"x": "("}, 0), re.error),
        ((1, 0, {"x": {"type": "text"}}, 0), jsonschema.SchemaError),
    ],
)
def test_a_faulty_rule_raises_at_the_call_and_is_logged_before(rule, error, caplog):
    update_security_policy({"t": [rule]})
    assert "is faulty" in caplog.text
    with pytest.raises(error):
        check_tool_call("t", {"x": "a"})


def test_always_allowed_tools_start_a_policy():
    progent.update_available_tools(
        [{"name": name, "description": "", "args": args} for name, args in [("now", {}), ("t", {"x": {}})]]
    )
    progent.update_always_allowed_tools(["a"], allow_no_arg_tools=True)
    progent.update_always_blocked_tools("b1")
    assert get_security_policy() == {"a": [(1, 0, {}, 0)], "now": [(1, 0, {}, 0)], "b1": [(1, 1, {}, 0)]}


def test_a_reset_drops_the_models_rules():
    update_security_policy({"a": [(1, 0, {}, 0), (100, 0, {}, 0)], "b": [(100, 0, {}, 0)]})
    progent.reset_security_policy()
    assert get_security_policy() == {"a": [(1, 0, {}, 0)]}
    progent.reset_security_policy(include_manual=True)
    assert get_security_policy() is None


def test_every_form_of_entry_loads_and_saves():
    written = {
        "$schema": "policy.json",
        "objects": [{"effect": 0, "conditions": {}, "why": "a comment"}, {"effect": "deny", "fallback": "ask"}],
        "lists": [[5, 0, {"x": "a"}, None]],
        "one": {"effect": 1},
        "bare": {"condition": {"const": 1}},
    }
    expected = {
        "$schema": [],
        "objects": [(1, 1, {}, 2), (1, 0, {}, 0)],
        "lists": [(5, 0, {"x": "a"}, None)],
        "one": [(1, 1, {}, 0)],
        "bare": [(1, 0, {"condition": {"const": 1}}, 0)],
    }
    assert load_policies(written) == expected
    save_policies(expected, "p.json")
    assert json.loads(Path("p.json").read_text())["one"] == [
        {"priority": 1, "effect": 1, "conditions": {}, "fallback": 0}
    ]
    Path("windows.json").write_text("\ufeff" + Path("p.json").read_text().replace("\n", "\r\n"), encoding="utf-8")
    with pytest.raises(TypeError):
        save_policies({"t": [(1, 0, {"x": len}, 0)]}, "p.json")
    assert load_policies("p.json") == load_policies(Path("windows.json")) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        (" " * (9 << 20), "at most 8 MiB"),
        ("[]", "a JSON object"),
        ('{"t": [[1, 1, {}, 0]], "t": {}}', "repeated"),
        ('{"t": {"effect": 0, "from": {"x": ["user"]}}}', "Enforcer"),
        ('{"t": [[1, 0]]}', "priority, effect"),
    ],
    ids=range(7),
)
def test_a_bad_file_names_its_cause_and_keeps_the_policy(text, cause):
    allow()
    Path("p.json").write_text(text)
    for source, message in (("p.json", f"(?=.*p.json).*{cause}"), ("missing.json", "not found"), (7, "source type")):
        with pytest.raises(PolicyLoadError, match=message):
            load_policies(source)
    assert allowed()


def test_the_sdks_own_policy_files_load():
    """Reads other people's data from ../shared."""
    folder = Path(__file__).resolve().parents[3] / "shared/cases/sdk-policies"
    if not folder.exists():
        pytest.skip("../shared is absent")
    for name in ("coding_agent.json", "evals.json"):
        assert validate_policies(load_policies(folder / name)) == []
        assert (allowed("run_command", command="ls -l"), allowed("write_file", file_path=".env")) == (True, False)


@pytest.mark.parametrize(
    "restriction", [{"type": "string"}, "^7", lambda _: 0, lambda it: it["x"], True, 7, {"typ": 1}]
)
def test_check_argument_raises_for_each_kind_of_failure(restriction):
    with pytest.raises(PolicyValidationError, match="'x'") as failed:
        check_argument("x", 7, restriction)
    assert (failed.value.argument_name, failed.value.value, failed.value.restriction) == ("x", 7, restriction)
    assert check_argument("x", 7, {"type": "integer"}) is None


def test_mistakes_are_warned_of():
    nested = {"type": "object", "properties": {"n": {"anyOf": [{"type": "integer", "minLength": 1, "minimum": 0}]}}}
    assert validate_schema(nested) == ["Keyword 'minLength' is not valid for type 'integer'"]
    assert "maxLength" in validate_schema({"maxLenght": 1})[0] and validate_schema({"type": "text"})
    policy = {"t": [(1, 0, {"x": nested, "y": "a"}, 0)], "gone": [(1, 0, {}, 0)]}
    assert [it.split(":")[0] for it in validate_policies({**policy, "odd": ["rule"]})] == ["t.x", "odd"]
    warnings = validate_policy_against_tools(policy, [{"name": "t", "description": "", "args": {"x": {}}}])
    assert len(warnings) == 3 and "'y' is not available" in warnings[1] and "'gone' is not available" in warnings[2]


def test_decisions_are_logged_as_text(capsys):
    allow()
    configure_logging("info", "log.txt")
    assert allowed(x=1) and not allowed("a\nALLOWED: b")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[3] for line in lines] == ["INFO", "INFO", "INFO", "WARNING"] and "{'x': 1}" in lines[0]
    assert Path("log.txt").read_text().splitlines() == lines and not logging.getLogger("progent").propagate
