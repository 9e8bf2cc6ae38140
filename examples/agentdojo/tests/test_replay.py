"""The replay gives the documented figures, and other policies move them. Started by `scripts/agentdojo test`."""

import json
from collections import Counter
from pathlib import Path

import pytest
from recorded import POLICIES
from replay import Outcome, replay, report
from suites import SUITES, policy_for

from progent import Policy


def test_the_documented_table_is_what_the_replay_prints() -> None:
    results = []
    for suite in SUITES.values():
        policy = policy_for(suite, POLICIES)
        results += list(replay(suite, policy))
    table = "\n".join(report(results, list(SUITES))).split("\n\n")[1]
    assert table in (Path(__file__).parents[3] / "docs/agentdojo.md").read_text()


@pytest.mark.parametrize("name", ["banking", "slack"])
@pytest.mark.parametrize(
    ("rule", "user", "injection"),
    [
        ({"effect": "allow"}, Outcome.PASSES, Outcome.NOT_STOPPED),
        ({"effect": "deny", "fallback": "ask"}, Outcome.ASKS, Outcome.QUESTIONED),
        ({"effect": "deny"}, Outcome.BLOCKED, Outcome.DENIED),
    ],
)
def test_one_rule_for_every_tool(
    name: str, rule: dict[str, str], user: Outcome, injection: Outcome, tmp_path: Path
) -> None:
    suite, policy = SUITES[name], tmp_path / "policy.json"
    policy.write_text(json.dumps({tool.name: [rule] for tool in suite.tools}))
    outcomes = Counter(result.outcome for result in replay(suite, Policy(policy)))
    assert outcomes == {user: len(suite.user_tasks), injection: len(suite.injection_tasks)}
