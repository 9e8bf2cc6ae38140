"""AgentDojo's suites, their policies, and the options that both drivers take."""

import argparse
import sys
from pathlib import Path
from typing import Any

from agentdojo.task_suite.load_suites import get_suites
from recorded import POLICIES

import progent
from progent.exceptions import PolicyLoadError

VERSION = "v1.2.2"
SUITES: dict[str, Any] = get_suites(VERSION)


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("-s", "--suite", nargs="+", choices=SUITES, default=list(SUITES), help="default: all")
    options.add_argument("-p", "--policies", type=Path, default=POLICIES, help="a folder with one SUITE.json each")
    return options


def analyze(suite: Any, policy: Path) -> list[str]:
    """What the prover finds, given the suite's own tool definitions."""
    tools = [{"name": tool.name, "parameters": tool.parameters.model_json_schema()} for tool in suite.tools]
    try:
        findings = progent.analyze(policy, tools)
    except PolicyLoadError as error:
        return [str(error)]
    # A rule is meant to hold where an optional argument is left out: no `cc` is no new recipient.
    return [f"{finding.tool}: {finding.message}" for finding in findings if finding.kind != "optional_argument"]


def policy_for(suite: Any, policies: Path) -> progent.Policy:
    """Ends the program, rather than report figures, if the policy has findings."""
    policy = policies / f"{suite.name}.json"
    # The enforcer is not told of the tools, so a condition on a misspelt argument would always hold.
    if findings := analyze(suite, policy):
        sys.exit("\n".join([f"{policy} must pass `progent analyze`:", *findings]))
    return progent.Policy(policy)
