"""AgentDojo's suites, their policies, and the options that both drivers take."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentdojo.task_suite.load_suites import get_suites
from gated import Gate, GateError
from recorded import POLICIES, PROGENT

VERSION = "v1.2.2"
SUITES: dict[str, Any] = get_suites(VERSION)


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("-s", "--suite", nargs="+", choices=SUITES, default=list(SUITES), help="default: all")
    options.add_argument("-p", "--policies", type=Path, default=POLICIES, help="a folder with one SUITE.json each")
    return options


def analyze(suite: Any, policy: Path) -> list[str]:
    """What `progent analyze` finds, given the suite's own tool definitions."""
    tools = [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters.model_json_schema()}
        for tool in suite.tools
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(tools, file)
        file.flush()
        command = [PROGENT, "analyze", "--json", "-p", str(policy), "--tools", file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        return [done.stderr.strip()]
    # A rule is meant to hold where an optional argument is left out: no `cc` is no new recipient.
    findings = [finding for finding in json.loads(done.stdout)["findings"] if finding["kind"] != "optional_argument"]
    return [f"{finding['tool']}: {finding['message']}" for finding in findings]


@contextmanager
def gate_for(suite: Any, policies: Path) -> Iterator[Gate]:
    """Ends the program, rather than report figures, if the policy has findings or the gate fails."""
    if not shutil.which(PROGENT):
        sys.exit(f"{PROGENT} is not a program; name Progent's binary with PROGENT")
    policy = policies / f"{suite.name}.json"
    # `check --raw` does not know the tools, so a condition on a misspelt argument would always hold.
    if findings := analyze(suite, policy):
        sys.exit("\n".join([f"{policy} must pass `progent analyze`:", *findings]))
    try:
        with Gate(policy, PROGENT) as gate:
            yield gate
    except GateError as error:
        sys.exit(f"{suite.name}: {error}")
