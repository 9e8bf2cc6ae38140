"""`python -m progent.cli`: checks a call, analyses a policy or generates one."""

import argparse
import json
import sys
from pathlib import Path
from typing import NoReturn

from progent._text import printable
from progent.analysis import analyze_policies, check_policy_type_errors
from progent.core import Tool, check_tool_call
from progent.exceptions import ProgentBlockedError
from progent.generation import generate_policies, set_policy_model
from progent.logger import configure_logging
from progent.policy import _as_written, load_policies
from progent.validation import rule_conditions


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("-p", "--policy", default="policies.json", help="the policy file (default: %(default)s)")
    shared.add_argument("-v", "--verbose", action="store_true", help="log at the level DEBUG")
    shared.add_argument("-l", "--log-level", help="the level to log at (default: PROGENT_LOG_LEVEL, or INFO)")
    parser = argparse.ArgumentParser(prog="python -m progent.cli", description="Works with Progent policies.")
    commands = parser.add_subparsers(title="commands")

    check = commands.add_parser("check", parents=[shared], help="judge one call")
    check.add_argument("-t", "--tool", required=True, help="the tool's name")
    check.add_argument("-a", "--args", default="{}", help="its arguments, as a JSON object")
    check.set_defaults(run=_check)

    commands.add_parser("analyze", parents=[shared], help="find overlaps and mistakes").set_defaults(run=_analyze)

    generate = commands.add_parser("generate", parents=[shared], help="have a model write rules for a query")
    generate.add_argument("-q", "--query", required=True, help="what the user asks for")
    generate.add_argument("-m", "--manual-check", action="store_true", help="ask before accepting the rules")
    generate.add_argument("--model", help="the policy model (default: PROGENT_POLICY_MODEL)")
    generate.add_argument("--tools", type=Path, help="a JSON list of tools (default: those that the policy names)")
    generate.set_defaults(run=_generate)
    return parser


def _check(options: argparse.Namespace) -> bool:
    try:
        args = json.loads(options.args)
    except ValueError as error:
        raise ValueError(f"Invalid JSON in --args: {error}") from None
    if not isinstance(args, dict):
        raise TypeError("--args must be a JSON object")
    load_policies(options.policy)
    try:
        check_tool_call(options.tool, args)
    except ProgentBlockedError as error:
        print(printable(f"BLOCKED: {error}"))
        return False
    print(printable(f"ALLOWED: the policy allows this call of {options.tool!r}."))
    return True


def _analyze(options: argparse.Namespace) -> bool:
    policy = load_policies(options.policy)
    warnings = check_policy_type_errors(policy) + analyze_policies(policy)
    print(*map(printable, warnings), f"Issues found: {len(warnings)}" if warnings else "No issues found.", sep="\n")
    return not warnings


def _generate(options: argparse.Namespace) -> bool:
    policy = load_policies(options.policy) if options.tools is None or Path(options.policy).exists() else {}
    tools: list[Tool] = [
        {"name": tool, "description": tool, "args": {name: {} for rule in rules for name in rule_conditions(rule)}}
        for tool, rules in policy.items()
        if rules
    ]
    if options.tools:
        tools = json.loads(options.tools.read_bytes())
        if not isinstance(tools, list) or not all(isinstance(tool, dict) and "name" in tool for tool in tools):
            raise TypeError(f"{options.tools} must hold a list of objects with `name`, `description` and `args`")
    if options.model:
        set_policy_model(options.model)
    generated = generate_policies(options.query, tools, manual_confirm=options.manual_check)
    # As plain tuples they lose the mark of generated rules, so the output is a policy that the program reads too.
    print(json.dumps(_as_written({tool: list(map(tuple, rules)) for tool, rules in generated.items()}), indent=2))
    return bool(generated)


def main() -> NoReturn:
    """Exits with 0 for an allowed call, a clean policy or generated rules, 2 for bad flags, and otherwise 1."""
    parser = _parser()
    options = parser.parse_args()
    if "run" not in options:
        parser.print_help()
        sys.exit(1)
    configure_logging("DEBUG" if options.verbose else options.log_level)
    try:
        succeeded = options.run(options)
    except Exception as error:  # noqa: BLE001 - a faulty policy raises errors of `re` and `jsonschema` too.
        print(printable(f"Error: {getattr(error, 'message', error)}"), file=sys.stderr)
        succeeded = False
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
