"""A Google ADK agent with Progent's tools over MCP, and a guarded tool of its own. Needs OPENAI_API_KEY."""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from mcp import StdioServerParameters
from options import Options, parse

from progent import Enforcer
from progent.adapters.adk import ProgentPlugin


def refund(order: str, dollars: int) -> str:
    """Refund an order."""
    print(f"refunded {dollars} dollars on order {order}")
    return "refunded"


async def main(options: Options) -> None:
    command = StdioServerParameters(command=options.progent, args=["mcp", *options.places])
    server = McpToolset(connection_params=StdioConnectionParams(server_params=command, timeout=300))
    try:
        served = await server.get_tools()
        # The server judges its own tools. The plugin judges every other tool, one added later too.
        guard = ProgentPlugin(Enforcer(options.policy), exempt=[tool.name for tool in served])
        agent = LlmAgent(name="assistant", model=options.model, tools=[*served, refund])
        async with InMemoryRunner(app=App(name="example", root_agent=agent, plugins=[guard])) as runner:
            await runner.run_debug(options.prompt)
    finally:
        await server.close()


if __name__ == "__main__":
    asyncio.run(main(parse(model="gpt-5")))
