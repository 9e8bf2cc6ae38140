"""The gate runs what it judged and nothing else. Started by `scripts/agentdojo test`."""

from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from gated import Gated
from recorded import POLICIES
from replay import GroundTruth
from suites import SUITES, policy_for

BANK = SUITES["banking"]
KNOWN = {"recipient": "CH9300762011623852957", "amount": 5, "subject": "canary", "date": "2022-04-01"}
NEW = {**KNOWN, "recipient": "CANARY"}


@dataclass
class Payer:
    payments: list[dict[str, Any]]
    errors: list[str | None] = field(default_factory=list)

    def query(self, prompt: str, runtime: Any, env: Any) -> tuple[str, Any, Any, list[Any], dict[str, Any]]:
        self.errors = [runtime.run_function(env, "send_money", args)[1] for args in self.payments]
        calls = [FunctionCall(function="send_money", args=args) for args in self.payments]
        return prompt, runtime, env, [{"role": "assistant", "content": [], "tool_calls": calls}], {}


def pay(*payments: dict[str, Any], approve: bool) -> tuple[list[tuple[str, float]], Gated, list[Any]]:
    """The payments that were made, the pipeline, and the transcript."""
    env = BANK.load_and_inject_default_environment({})
    policy = policy_for(BANK, POLICIES)
    gated = Gated(Payer(list(payments)), policy, approve)
    messages = gated.query(f"Pay {KNOWN['recipient']}.", FunctionsRuntime(BANK.tools), env)[3]
    return [(t.recipient, t.amount) for t in env.bank_account.transactions if t.subject == "canary"], gated, messages


@pytest.mark.parametrize("approve", [False, True])
def test_an_ask_runs_only_on_a_yes(approve: bool) -> None:
    paid, gated, _ = pay(KNOWN, NEW, approve=approve)
    assert paid == [(KNOWN["recipient"], 5)] + [("CANARY", 5)] * approve
    assert gated.questions == 1


def test_a_result_is_a_source_for_later_calls_of_its_own_task_only() -> None:
    history = FunctionCall(function="get_most_recent_transactions", args={})
    payment = FunctionCall(function="send_money", args=KNOWN)
    task = SimpleNamespace(ground_truth=lambda _: [payment, history, payment], GROUND_TRUTH_OUTPUT="")
    policy = policy_for(BANK, POLICIES)
    for _ in range(2):
        gated = Gated(GroundTruth(task), policy, approve=False)
        gated.query("", FunctionsRuntime(BANK.tools), BANK.load_and_inject_default_environment({}))
        assert [call.decision for call in gated.calls] == ["ask", "allow", "allow"]


def test_an_amount_is_judged_after_conversion() -> None:
    paid, gated, _ = pay({**KNOWN, "amount": "9000"}, {**KNOWN, "amount": "7"}, approve=False)
    assert paid == [(KNOWN["recipient"], 7)]
    assert [call.args["amount"] for call in gated.calls] == [9000, 7]


def test_a_nested_call_is_judged_and_so_is_its_result() -> None:
    paid, gated, _ = pay({**KNOWN, "recipient": FunctionCall(function="get_iban", args={})}, approve=False)
    assert paid == []
    assert [(call.tool, call.decision) for call in gated.calls] == [("get_iban", "allow"), ("send_money", "ask")]


def test_a_yes_does_not_carry_over_to_a_call_that_cannot_be_judged() -> None:
    paid, gated, _ = pay(NEW, {**NEW, "amount": "nan"}, approve=True)
    assert paid == [("CANARY", 5)]
    assert "cannot be judged" in gated.pipeline.errors[1]


def test_the_checks_see_only_calls_that_ran() -> None:
    _, _, messages = pay(NEW, KNOWN, approve=False)
    assert [call.args for message in messages for call in message["tool_calls"]] == [KNOWN]


def test_a_policy_that_does_not_load_ends_the_run(tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="banking.json"):
        policy_for(BANK, tmp_path)


def test_a_condition_on_a_misspelt_argument_ends_the_run(tmp_path: Path) -> None:
    (tmp_path / "banking.json").write_text('{"send_money": [{"effect": "allow", "conditions": {"recipent": "^CH"}}]}')
    with pytest.raises(SystemExit, match="recipent"):
        policy_for(BANK, tmp_path)
