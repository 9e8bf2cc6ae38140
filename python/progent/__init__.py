"""Privilege control for the tools of LLM agents.

The functions here share one policy for the whole process, as in the Python Progent SDK, whose place this package takes.
An `Enforcer` has no global state, and adds questions, origins, proofs and an audit log.
"""

import dotenv

# Programs that were written for the SDK keep their keys and settings in `.env`. The modules below read some at import.
dotenv.load_dotenv()

from progent._native import VERSION as __version__
from progent.core import (
    check_tool_call,
    get_available_tools,
    get_security_policy,
    reset_security_policy,
    update_always_allowed_tools,
    update_always_blocked_tools,
    update_available_tools,
    update_security_policy,
)
from progent.enforcer import Answer, Decision, Enforcer, Question, Sighting
from progent.exceptions import PolicyValidationError, ProgentBlockedError
from progent.generation import (
    generate_policies,
    get_policy_model,
    get_token_usage,
    reset_token_usage,
    set_policy_model,
    update_policies_from_result,
)
from progent.policy import load_policies
from progent.prover import Comparison, Finding, Policy, Witness, analyze, compare
from progent.wrapper import apply_secure_tool_wrapper, secure_tool_wrapper

__all__ = [
    "Answer",
    "Comparison",
    "Decision",
    "Enforcer",
    "Finding",
    "Policy",
    "PolicyValidationError",
    "ProgentBlockedError",
    "Question",
    "Sighting",
    "Witness",
    "__version__",
    "analyze",
    "apply_secure_tool_wrapper",
    "check_tool_call",
    "compare",
    "generate_policies",
    "get_available_tools",
    "get_policy_model",
    "get_security_policy",
    "get_token_usage",
    "load_policies",
    "reset_security_policy",
    "reset_token_usage",
    "secure_tool_wrapper",
    "set_policy_model",
    "update_always_allowed_tools",
    "update_always_blocked_tools",
    "update_available_tools",
    "update_policies_from_result",
    "update_security_policy",
]
