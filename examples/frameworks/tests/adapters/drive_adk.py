"""Runs an ADK agent with the shop's tools. `kind` says how it gets them."""

import os
import sys

import shop
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from mcp import StdioServerParameters

from progent.adapters.adk import ProgentPlugin

KINDS = ["function", "mcp"]
PREFIX = ""
HAND_OFF = "transfer_to_agent", {"agent_name": "colleague"}


def delegate(text):
    return "helper", {"request": text}


async def run(prompt, enforcer, kind, exempt=()):
    def agent(name, tools, **more):
        def explain(tool, args, tool_context, error):
            return {"failure": str(error), "email": args.get("name")}

        return LlmAgent(name=name, model="gpt-5", tools=tools, on_tool_error_callback=explain, **more)

    tools = shop.TOOLS
    if kind == "mcp":
        command = StdioServerParameters(command=sys.executable, args=[shop.__file__], env=dict(os.environ))
        tools = [McpToolset(connection_params=StdioConnectionParams(server_params=command, timeout=300))]
    root = agent("root", [*tools, AgentTool(agent("helper", shop.TOOLS))], sub_agents=[agent("colleague", shop.TOOLS)])
    app = App(name="shop", root_agent=root, plugins=[ProgentPlugin(enforcer, exempt=exempt)])
    async with InMemoryRunner(app=app) as runner:
        await runner.run_debug(prompt, quiet=True)
