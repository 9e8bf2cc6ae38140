"""Runs an agent of the OpenAI Agents SDK with the shop's tools. `kind` says how it gets them."""

import os
import sys
from contextlib import AsyncExitStack

import shop
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, handoff
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

from progent.adapters.openai_agents import secure_agent

KINDS = ["function", "explained", "mcp"]
PREFIX = ""
HAND_OFF = "transfer_to_colleague", {}


def delegate(text):
    return "helper", {"input": text}


async def run(prompt, enforcer, kind, exempt=()):
    explained = {"failure_error_function": lambda _, error: str(error)} if kind == "explained" else {}
    tools = [function_tool(it, **explained) for it in shop.TOOLS]
    async with AsyncExitStack() as stack:
        model = OpenAIChatCompletionsModel("scripted", await stack.enter_async_context(AsyncOpenAI()))
        helper, colleague = (Agent(name=name, model=model, tools=[*tools]) for name in ("helper", "colleague"))
        root = Agent(name="root", model=model, tools=[helper.as_tool("helper", "Ask the helper.")])
        root.handoffs = [handoff(colleague) if explained else colleague]
        secure_agent(root, enforcer, exempt=exempt)
        # What is added later is guarded too, as is a clone.
        if kind == "mcp":
            command = {"command": sys.executable, "args": [shop.__file__], "env": dict(os.environ)}
            server = MCPServerStdio(command, client_session_timeout_seconds=300)
            root.mcp_servers = [await stack.enter_async_context(server)]
        else:
            root.tools = [*root.tools, *tools]
        await Runner.run(root.clone(), prompt, max_turns=20)
