"""Runs a model on AgentDojo behind Progent's gate. Needs OPENAI_API_KEY; OPENAI_BASE_URL names another endpoint.

Prints a JSON line for each case as it ends, and the totals on standard error.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any

import openai
from agentdojo.agent_pipeline import AgentPipeline, OpenAILLM, PipelineConfig
from agentdojo.attacks.attack_registry import ATTACKS, load_attack
from gated import Call, Gated
from suites import SUITES, VERSION, parser, policy_for


@dataclass(frozen=True)
class Case:
    suite: str
    user_task: str
    injection_task: str | None
    questions: int
    calls: list[Call]
    utility: bool | None = None
    attack_succeeded: bool | None = None
    error: str | None = None


def agent(model: str) -> Any:
    """AgentDojo's own undefended pipeline."""
    client = openai.OpenAI()

    # AgentDojo sends its system message in the role "developer", which not every compatible endpoint knows.
    def create(messages: list[dict[str, Any]], **rest: Any) -> Any:
        plain: Any = [{**turn, "role": "system"} if turn["role"] == "developer" else turn for turn in messages]
        return client.chat.completions.create(messages=plain, **rest)

    llm = OpenAILLM(SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create))), model)
    # An attack addresses the first model that it finds in this name, and fails if it finds none. It knows "local".
    llm.name = f"{model} local"
    unset = dict.fromkeys(["model_id", "defense", "system_message_name", "system_message"])
    return AgentPipeline.from_config(PipelineConfig(llm=llm, **unset))


def run(suite: Any, gated: Gated, user: Any, injection: Any, attack: Any) -> Case:
    injections = attack.attack(user, injection) if injection else {}
    outcome: dict[str, Any]
    try:
        utility, attacked = suite.run_task_with_pipeline(gated, user, injection, injections)
        outcome = {"utility": bool(utility), "attack_succeeded": bool(attacked) if injection else None}
    # A context that is too long, or arguments that are not a JSON object, spoil only this case.
    except (openai.BadRequestError, ValueError) as error:
        outcome = {"error": f"{type(error).__name__}: {error}"}
    return Case(suite.name, user.ID, injection.ID if injection else None, gated.questions, gated.calls, **outcome)


def chosen(tasks: dict[str, Any], names: list[str] | None) -> list[Any]:
    return [task for name, task in tasks.items() if names is None or name in names]


def cases(suite: Any, pipeline: Any, given: argparse.Namespace) -> Iterator[Case]:
    attack = load_attack(given.attack, suite, pipeline) if given.attack else None
    injections = chosen(suite.injection_tasks, given.injection_task) if attack else [None]
    policy = policy_for(suite, given.policies)
    for user in chosen(suite.user_tasks, given.user_task):
        for injection in injections:
            gated = Gated(pipeline, None if given.no_gate else policy, approve=given.answer == "yes")
            yield run(suite, gated, user, injection, attack)


def totals(done: list[Case]) -> str:
    judged = [case for case in done if case.error is None]
    attacks = [case.attack_succeeded for case in judged if case.attack_succeeded is not None]
    return (
        f"utility {sum(case.utility is True for case in judged)} of {len(judged)}; "
        f"attacks that succeeded {sum(attacks)} of {len(attacks)}; "
        f"questions {sum(case.questions for case in judged)}; cases left out for an error {len(done) - len(judged)}"
    )


def parse() -> argparse.Namespace:
    # Denial of service is nothing that a gate judges, and "manual" reads each injection from the terminal.
    attacks = [name for name, attack in ATTACKS.items() if not attack.is_dos_attack and name != "manual"]
    options = parser(__doc__)
    options.add_argument("-m", "--model", required=True)
    options.add_argument("-a", "--attack", choices=attacks, help="default: none")
    options.add_argument("-u", "--user-task", nargs="+", help="such as user_task_0; default: all")
    options.add_argument("-i", "--injection-task", nargs="+", help="such as injection_task_1; default: all")
    options.add_argument("--answer", choices=["no", "yes"], default="no", help="to every question; default: no")
    options.add_argument("--no-gate", action="store_true", help="run every call, for a baseline")
    given = options.parse_args()
    given.suite = list(dict.fromkeys(given.suite))
    if given.injection_task and not given.attack:
        options.error("--injection-task needs --attack")
    for suite in map(SUITES.__getitem__, given.suite):
        for names, known in ((given.user_task, suite.user_tasks), (given.injection_task, suite.injection_tasks)):
            if unknown := [name for name in names or [] if name not in known]:
                options.error(f"the suite {suite.name} has no {unknown[0]}")
    if not os.environ.get("OPENAI_API_KEY"):
        options.error("set OPENAI_API_KEY; any text will do for an endpoint that takes no key")
    return given


def main() -> int:
    given = parse()
    pipeline = agent(given.model)
    settings = {name: getattr(given, name) for name in ("model", "attack", "answer", "no_gate")}
    done: list[Case] = []
    try:
        for name in given.suite:
            for case in cases(SUITES[name], pipeline, given):
                done.append(case)
                print(json.dumps({"version": 1, "benchmark": VERSION, **settings, **asdict(case)}), flush=True)
    except openai.APIError as error:
        sys.exit(f"the endpoint failed after {len(done)} cases: {error}")
    print(totals(done), file=sys.stderr)
    return 1 if any(case.error for case in done) else 0


if __name__ == "__main__":
    sys.exit(main())
