"""An OpenAI Agents agent with Progent's tools over MCP, and a guarded tool of its own. Needs OPENAI_API_KEY."""

import asyncio

from agents import Agent, Runner, function_tool, set_default_openai_api
from agents.mcp import MCPServerStdio
from options import Options, parse

from progent import Enforcer
from progent.adapters.openai_agents import secure_agent


def refund(order: str, dollars: int) -> str:
    """Refund an order."""
    print(f"refunded {dollars} dollars on order {order}")
    return "refunded"


async def main(options: Options) -> None:
    # Chat completions work with every compatible endpoint that OPENAI_BASE_URL may name.
    set_default_openai_api("chat_completions")
    async with MCPServerStdio(
        {"command": options.progent, "args": ["mcp", *options.places]}, client_session_timeout_seconds=300
    ) as server:
        agent = Agent(name="assistant", model=options.model, mcp_servers=[server], tools=[function_tool(refund)])
        # The server judges its own tools. The adapter judges every other tool, one added later too.
        secure_agent(agent, Enforcer(options.policy), exempt=[tool.name for tool in await server.list_tools()])
        result = await Runner.run(agent, options.prompt)
        print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(parse(model="gpt-5")))
