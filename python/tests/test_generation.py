"""The vendors' real clients, against a scripted model on loopback."""

import json
import sys

import pytest
from support import allowed, offer, to

import progent
from progent import generate_policies, get_security_policy, update_policies_from_result, update_security_policy


def update(result="a result"):
    return update_policies_from_result({"name": "read"}, result, manual_confirm=False)


@pytest.mark.parametrize("form", ["%s", "Here [1]:\n```json\n%s\n```\nDone.", "Yes. %s", "Note that %s is all."])
def test_new_rules_replace_the_old_ones_beside_tools_that_are_always_allowed(model, form):
    offer("send", "now")
    progent.update_always_allowed_tools(["now"])
    model.replies += [[to("bob"), to("bob", tool="now")], form % json.dumps([to("ann"), to("ann", tool="invented")])]
    generate_policies("Mail Bob")
    assert allowed("now")
    assert generate_policies("Mail Ann") == {"send": [(100, 0, {"to": {"enum": ["ann"]}}, 0)]}
    assert [allowed("send", to=name) for name in ("ann", "bob")] == [True, False]
    assert list(get_security_policy()) == ["now", "send"]
    assert progent.get_token_usage() == {"prompt_tokens": 20, "completion_tokens": 4, "total_tokens": 24}


def test_a_bad_reply_is_tried_again_warmer_and_then_given_up(model):
    offer("send")
    model.replies += ["Sure!", [{"name": "send", "args": {"to": {"patern": "a"}}}], '[{"name": 1}]']
    with pytest.raises(RuntimeError, match="6 attempts"):
        generate_policies("Mail Ann")
    assert [request["temperature"] for request in model.requests] == [0, 0.2, 0.4, 0.6, 0.8, 1]
    assert "patern" in model.requests[2]["messages"][1]["content"] and get_security_policy() is None


def test_a_missing_client_names_the_extra(monkeypatch):
    offer("send")
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(RuntimeError, match=r"progent-rs\[generation\]"):
        generate_policies("Mail Ann")


def test_the_models_name_picks_the_client_and_its_settings(model):
    offer("send")
    for name in ("o3-mini", "claude-sonnet"):
        model.replies += [[to("ann")]]
        progent.set_policy_model(name)
        assert generate_policies("Mail Ann") and model.requests[-1]["model"] == progent.get_policy_model() == name
    reasoning, claude = model.requests
    assert reasoning["messages"][0]["role"] == "developer" and "temperature" not in reasoning
    assert "permissions" in claude["system"]


@pytest.mark.parametrize("name", ["gpt-6-luna", "openai/gpt-6.2-sol", "claude-sonnet"])
def test_no_attempt_sends_a_temperature_to_a_model_that_refuses_one(model, name):
    offer("send")
    model.replies += ["Sure!", [to("ann")]]
    progent.set_policy_model(name)
    assert generate_policies("Mail Ann")
    assert ["temperature" in request for request in model.requests] == [False, False]


def test_the_person_may_decline(model, answers):
    offer("send")
    model.replies += [[to("ann")]]
    answers += ["n"]
    assert generate_policies("Mail Ann", manual_confirm=True) == {} and not allowed("send", to="ann")


def test_a_rule_that_the_written_policy_rules_out_does_not_take_the_tool_away(model, caplog):
    update_security_policy({"send": [(1, 0, {"to": {"enum": ["ann"]}}, 0)]})
    offer("send")
    model.replies += [[to("eve")]]
    assert generate_policies("Mail Eve") == {} and "rules out" in caplog.text
    assert [allowed("send", to=name) for name in ("ann", "eve")] == [True, False]


def test_an_update_that_narrows_applies_and_its_first_request_is_blind(model):
    assert update() is None and model.requests == []
    model.replies += [[to("ann", "bob")], "No.", "yes", "no change", "**Yes**", [to("ann")]]
    generate_policies("Mail the owner", [{"name": "send", "description": "", "args": {}}])
    assert [update("canary") for _ in range(3)] == [None, None, {"send": [(100, 0, {"to": {"enum": ["ann"]}}, 0)]}]
    assert ["canary" in json.dumps(request) for request in model.requests] == [False, False, False, True, False, True]
    assert not allowed("send", to="bob")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param({"to": {"enum": ["ann"]}}, None, id="back to the written rules"),
        pytest.param({"to": {"type": "string"}}, {"to": {"description": "any"}}, id="may be left out"),
        pytest.param({"to": {"format": "email"}}, {"to": {"format": "uri"}}, id="format"),
    ],
)
def test_a_hidden_widening_is_refused(model, before, after):
    update_security_policy({"send": [(1, 0, {}, 0)]})
    offer("send")
    model.replies += [[{"name": "send", "args": before}], "Yes", [{"name": "send", "args": after}] if after else []]
    generate_policies("Mail Ann")
    assert update() is None and get_security_policy()["send"][1][2] == before


def test_a_generated_pattern_means_at_run_time_what_it_did_to_the_prover(model):
    offer("send")
    rules = [[{"name": "send", "args": {"to": {"pattern": pattern}}}] for pattern in ("^[0-9]$", r"^\d$")]
    model.replies += [rules[0], "Yes", rules[1]]
    generate_policies("Mail a digit")
    assert update() and allowed("send", to="3") and not allowed("send", to="٣")


def test_an_update_cannot_lift_the_ceiling_by_replacing_a_written_rule(model):
    offer("send", "delete")
    model.replies += [[to("ann"), to("ann", tool="delete")], "Yes", [to("ann"), to("ann", tool="delete")]]
    generate_policies("Mail Ann")
    get_security_policy()["send"].append((100, 0, {}, 0))
    assert update() is None and not allowed("delete", to="ann")


def test_a_yes_does_not_undo_what_changed_during_the_question(model, monkeypatch):
    offer("send")
    model.replies += [[to("ann")], "Yes", [to("ann", "bob")]]
    generate_policies("Mail Ann")
    monkeypatch.setattr("builtins.input", lambda: progent.reset_security_policy() or "y")
    assert update_policies_from_result({}, "") is None and not allowed("send", to="ann")
