"""Runs an agent of the Claude Agent SDK with the shop's tools, from an MCP server."""

import sys

import pydantic
import shop
from claude_agent_sdk import ClaudeAgentOptions, query

import progent
from progent.adapters.claude_sdk import secure_options

KINDS = ["mcp"]
PREFIX = "mcp__shop__"
HAND_OFF = None


def delegate(text, background=False):
    return "Agent", {
        "description": "help",
        "prompt": text,
        "subagent_type": "general-purpose",
        "run_in_background": background,
    }


async def run(prompt, enforcer, kind, exempt=()):
    # The host shows no schemas to its hooks, so the program registers them.
    schemas = {PREFIX + it.__name__: pydantic.TypeAdapter(it).json_schema() for it in shop.TOOLS}
    if enforcer:
        enforcer = enforcer.with_tools(*({"name": name, "parameters": it} for name, it in schemas.items()))
    else:
        args = {name: it["properties"] for name, it in schemas.items()}
        args[PREFIX + "ship"] = {"parcel": shop.Parcel.model_json_schema()}
        progent.update_available_tools([{"name": name, "description": "", "args": it} for name, it in args.items()])
    options = ClaudeAgentOptions(
        model="sonnet",
        tools=["Agent", "Write"],
        allowed_tools=["Agent", "Write", "mcp__shop"],
        mcp_servers={"shop": {"command": sys.executable, "args": [shop.__file__], "alwaysLoad": True}},
        setting_sources=["project"],
    )
    async for _ in query(prompt=prompt, options=secure_options(options, enforcer, exempt=exempt)):
        pass
