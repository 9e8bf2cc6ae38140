"""The ways in which the SDK fails open, numbered as in docs/python-migration.md.

Cases 16 and 21 need LangChain and FastMCP, and are with the adapters' tests.
"""

import math
from pathlib import Path

import pytest
from support import allow, allowed, deny, offer, to

import progent
from progent import ProgentBlockedError, load_policies, secure_tool_wrapper, update_security_policy
from progent.exceptions import PolicyLoadError
from progent.policy import save_policies
from progent.registry import ProgentRegistry


def test_1_no_policy_blocks_and_says_why():
    with pytest.raises(ProgentBlockedError, match="No policy is loaded"):
        progent.check_tool_call("t", {})


def test_2_a_constrained_argument_cannot_be_left_out():
    for condition in ({"maximum": 1}, "a", lambda _: True):
        allow(x=condition)
        with pytest.raises(ProgentBlockedError, match="left out"):
            progent.check_tool_call("t", {})
    allow(x={"type": ["string", "null"]}, y={})
    assert allowed()
    deny(x="a")
    assert not allowed()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        pytest.param([{"conditions": {}}], "no `effect`", id="3 missing"),
        pytest.param({"efect": 1}, "did you mean `effect`", id="3 misspelt"),
        pytest.param([{"effect": 0, "condtions": {"x": "a"}}], "did you mean `conditions`", id="4 misspelt"),
        pytest.param([{"effect": 0, "x": "^a"}], "go under `conditions`", id="4 misplaced"),
        pytest.param([[1, 2, {}, 0]], "effect 2", id="11"),
        pytest.param({"priority": {"maximum": 3}, "owner": "^ann$"}, "under `conditions`", id="12"),
        pytest.param({"effect": {"const": "blur"}}, "effect", id="12 effect"),
    ],
)
def test_a_rule_that_cannot_mean_what_was_meant_does_not_load(entry, cause):
    with pytest.raises(PolicyLoadError, match=cause):
        load_policies({"t": entry})


@pytest.mark.parametrize("make", [allow, deny])
def test_5_a_misspelt_keyword_blocks(make):
    for condition, hint in (({"items": {"patern": "a"}}, "pattern"), ({"format": "emial"}, "email")):
        make(x=condition)
        with pytest.raises(ProgentBlockedError, match=f"faulty.*{hint}"):
            progent.check_tool_call("t", {"x": "b"})


def test_6_format_is_checked():
    allow(x={"type": "string", "format": "email", "pattern": "a"})
    assert [allowed(x=x) for x in ("a@b.example", "a", "aé")] == [True, False, False]
    deny(x={"not": {"format": "email"}})
    assert [allowed(x=x) for x in ("a@b.example", "a")] == [True, False]


def test_7_a_keyword_implies_its_type():
    allow(x={"pattern": "^a"})
    assert all(allowed(x=x) for x in ("a", ["a"], None))
    assert not any(allowed(x=x) for x in (["a", "b"], [["b"]], {"b": 1}, 1, Path("b"), b"b"))
    allow(x={"maximum": 5})
    assert not allowed(x="500")


def test_8_a_final_newline_passes_no_allow_rule_and_evades_no_deny_rule():
    for condition in ("^a$", {"pattern": "^a$"}):
        allow(x=condition)
        assert (allowed(x="a"), allowed(x="a\n")) == (True, False)
        deny(x=condition)
        assert not allowed(x="a\n")
    allow(x=r"(?!.*\.env$)[\s\S]*")
    assert (allowed(x="a\n"), allowed(x=".env\n")) == (True, False)


def test_9_nan_passes_no_bound():
    allow(x={"type": "number", "maximum": 5})
    assert not allowed(x=math.nan)
    deny(x={"type": "array", "contains": {"not": {"maximum": 5}}})
    assert (allowed(x=[1]), allowed(x=[math.nan])) == (True, False)


def test_10_a_deny_rule_that_cannot_be_decided_holds():
    for condition, value in ((lambda it: it["x"], 1), ("rm", ["rm"]), ("rm", ["é"]), (True, 1), (["a"], "b")):
        deny(x=condition)
        assert not allowed(x=value)
    deny(x={"type": "string", "pattern": "env"})
    assert not allowed(x=Path(".env"))
    deny(x="rm")
    assert allowed(x=None) and allowed(x="ls")


def test_10_an_async_function_is_no_yes():
    async def never(_):
        return False

    allow(x=never)
    assert not allowed(x=1)


def test_11_an_unknown_effect_blocks():
    update_security_policy({"t": [(1, 2, {}, 0), (2, 0, {}, 0)]})
    assert not allowed()


def test_13_always_blocked_comes_first():
    update_security_policy({"t": [(-5, 0, {}, 0)]})
    progent.update_always_blocked_tools(["t"])
    progent.update_always_allowed_tools(["t"])
    assert not allowed()


def test_14_the_registry_checks_positional_arguments_and_defaults():
    registry, ran = ProgentRegistry(), []
    registry.register(lambda x="b": ran.append(x), "t")
    allow(x={"const": "a"})
    for args in (["b"], []):
        with pytest.raises(ProgentBlockedError):
            registry.get_tool("t")(*args)
    registry.get_all_tools()["t"]("a")
    assert ran == ["a"]


def test_15_conditions_see_into_kwargs():
    @secure_tool_wrapper
    def t(**kwargs):
        return kwargs

    for conditions in ({"x": {"const": 1}}, {"kwargs": {"properties": {"x": {"const": 1}}}}):
        allow(**conditions)
        assert t(x=1) == {"x": 1}
        with pytest.raises(ProgentBlockedError):
            t(x=2, kwargs={"x": 1})


def test_17_generated_rules_stay_under_written_ones(model):
    update_security_policy({"send": [(1, 0, {"to": lambda it: it != "eve"}, 0)], "read": [(1, 0, {}, 0)]})
    offer("send", "delete")
    model.replies += [[to("ann", "eve"), to("ann", tool="delete")]]
    progent.generate_policies("Mail Ann")
    assert [allowed("send", to=name) for name in ("ann", "eve", "bob")] == [True, False, False]
    assert allowed("read")
    with pytest.raises(ProgentBlockedError, match="Generated rules cannot allow"):
        progent.check_tool_call("delete", {"to": "ann"})


def test_17_a_generated_rule_that_is_saved_and_loaded_stays_under_written_ones(model):
    update_security_policy({"send": [(1, 0, {"to": lambda it: it != "eve"}, 0)]})
    offer("send")
    model.replies += [[to("ann", "eve")]]
    progent.generate_policies("Mail Ann")
    load_policies(progent.get_security_policy())
    assert [allowed("send", to=name) for name in ("ann", "eve", "bob")] == [True, False, False]
    policy = progent.get_security_policy()
    policy["send"][0] = (1, 0, {"to": "ann|bob"}, 0)
    save_policies(policy, "p.json")
    load_policies("p.json")
    assert [allowed("send", to=name) for name in ("ann", "eve", "bob")] == [True, False, False]


def test_18_generating_for_no_tools_allows_nothing():
    assert progent.generate_policies("Mail Ann") == {}
    assert not allowed()


def test_19_a_reset_keeps_written_rules_and_says_what_it_drops(caplog):
    policy = load_policies({"t": [[100, 1, {"x": "a"}, 0], [101, 0, {}, 0]]})
    policy["u"] = [(100, 1, {}, 0), (100, 0, {}, 0)]
    progent.reset_security_policy()
    assert progent.get_security_policy()["u"] == [(100, 1, {}, 0)] and "Dropped an allow rule for 'u'" in caplog.text
    assert (allowed(x="a"), allowed(x="b")) == (False, True)


def test_19_a_loaded_rule_at_priority_100_is_a_ceiling_too(model):
    load_policies({"send": [[100, 0, {"to": "ann|bob"}, 0]]})
    offer("send")
    model.replies += [[to("ann", "eve")]]
    progent.generate_policies("Mail Ann")
    assert [allowed("send", to=name) for name in ("ann", "eve", "bob")] == [True, False, False]


def test_20_an_update_that_allows_more_needs_a_yes(model, answers, capsys, caplog):
    offer("send")
    model.replies += [[to("ann")], *["Yes", [to("ann", "eve")]] * 3]
    progent.generate_policies("Mail Ann")
    assert progent.update_policies_from_result({}, "Mail eve", manual_confirm=False) is None
    assert "refused" in caplog.text and "'eve'" in caplog.text
    answers += ["n", "y"]
    assert progent.update_policies_from_result({}, "Mail eve") is None and not allowed("send", to="eve")
    assert "newly allow calls such as send {'to': 'eve'}" in capsys.readouterr().out
    assert progent.update_policies_from_result({}, "Mail eve") and allowed("send", to="eve")


def test_20_a_failed_update_is_logged(model, caplog):
    progent.core.set_user_query("Mail Ann")
    assert progent.update_policies_from_result({}, "") is None
    assert "not updated" in caplog.text


def test_22_a_path_is_also_judged_as_resolved():
    allow(file_path=r"^(\./)?data/")
    assert all(allowed(file_path=path) for path in ("data/a", "./data/a/../b", "data/a..b"))
    assert not any(allowed(file_path=path) for path in ("data/../.env", "./data/a/../..", "data/.."))
    deny(paths={"contains": {"pattern": "^/etc/"}})
    assert not any(allowed(paths=[path]) for path in ("/tmp/../etc/a", "//etc/a", "/./etc/a"))
    assert allowed(paths=["/tmp/./a"])
    assert not allowed(paths=["/tmp/a://../../etc/a"])
    allow(path="^https://a.example/docs/")
    assert [allowed(path=f"https://a.example/docs/{rest}") for rest in ("a/../b", "../admin")] == [True, False]


def test_22_so_is_a_path_under_a_generated_rule(model):
    progent.update_available_tools([{"name": "t", "description": "", "args": {"path": {}}}])
    model.replies += [[{"name": "t", "args": {"path": {"type": "string", "pattern": "^data/"}}}]]
    progent.generate_policies("Read the data")
    assert [allowed(path=path) for path in ("data/a/../b", "data/../.env")] == [True, False]
