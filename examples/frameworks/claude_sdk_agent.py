"""A Claude Agent SDK agent with Progent's tools over MCP, and guarded tools of its own. Needs ANTHROPIC_API_KEY."""

import asyncio
import json
import shlex
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, query, tool
from options import Options, parse

from progent import Enforcer
from progent.adapters.claude_sdk import secure_options

# Bash is left out: the hook can judge a command but not confine it, as the server's run_command does.
BUILT_IN = ["Read", "Write", "Edit"]


async def refund(args: dict[str, Any]) -> dict[str, Any]:
    print(f"refunded {args['dollars']} dollars on order {args['order']}")
    return {"content": [{"type": "text", "text": "refunded"}]}


async def main(options: Options) -> None:
    # The host lets a call through when its hook cannot start or times out, unless it is told to block.
    hook = {"type": "command", "command": shlex.join([options.progent, "hook", *options.places]), "onFailure": "block"}
    # `progent hook` resolves the paths of the built-in tools, and judges them as read_file, write_file and edit_file.
    settings = {"hooks": {"PreToolUse": [{"matcher": "|".join(BUILT_IN), "hooks": [hook]}]}}
    shop = create_sdk_mcp_server(
        "shop", tools=[tool("refund", "Refund an order.", {"order": str, "dollars": int})(refund)]
    )
    agent = ClaudeAgentOptions(
        model=options.model,
        cwd=options.workspace,
        tools=BUILT_IN,
        mcp_servers={"progent": {"command": options.progent, "args": ["mcp", *options.places]}, "shop": shop},
        allowed_tools=[*BUILT_IN, "mcp__progent", "mcp__shop"],
        settings=json.dumps(settings),
        # A workspace's own settings could turn hooks off, or start servers.
        setting_sources=[],
        strict_mcp_config=True,
    )
    # The server judges its own tools. The adapter judges every other tool, one added later too.
    agent = secure_options(agent, Enforcer(options.policy), exempt=[*BUILT_IN, "mcp__progent__*"])
    async for message in query(prompt=options.prompt, options=agent):
        if isinstance(message, ResultMessage):
            print(message.result)


if __name__ == "__main__":
    asyncio.run(main(parse(model="sonnet")))
