"""Runs a LangChain agent with the shop's tools. `kind` says how it gets them."""

import os
import sys
from contextlib import AsyncExitStack

import shop
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.mcp import MCPAdapter
from langchain_openai import ChatOpenAI

from progent.adapters.langchain import ProgentMiddleware

KINDS = ["function", "sync", "mcp"]
PREFIX = ""
HAND_OFF = None


def delegate(text):
    return "helper", {"request": text}


async def run(prompt, enforcer, kind, exempt=()):
    def agent(*tools):
        # The first turns errors into results, as the other frameworks do.
        middleware = [ToolRetryMiddleware(max_retries=0), ProgentMiddleware(enforcer, exempt=exempt)]
        return create_agent(ChatOpenAI(model="scripted"), tools, middleware=middleware)

    def helper(request: str) -> str:
        """Ask the helper."""
        return agent(*shop.TOOLS).invoke({"messages": [("user", request)]})["messages"][-1].text

    async with AsyncExitStack() as stack:
        tools = shop.TOOLS
        if kind == "mcp":
            transport = StdioTransport(sys.executable, [shop.__file__], env=dict(os.environ), keep_alive=False)
            tools = await (await stack.enter_async_context(MCPAdapter(transport))).list_tools()
        given = {"messages": [("user", prompt)]}
        agent(*tools, helper).invoke(given) if kind == "sync" else await agent(*tools, helper).ainvoke(given)
