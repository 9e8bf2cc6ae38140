"""A LangChain agent with Progent's tools over MCP, and a guarded tool of its own. Needs OPENAI_API_KEY."""

import asyncio

from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_openai import ChatOpenAI
from options import Options, parse

from progent import Enforcer
from progent.adapters.langchain import ProgentMiddleware


def refund(order: str, dollars: int) -> str:
    """Refund an order."""
    print(f"refunded {dollars} dollars on order {order}")
    return "refunded"


async def main(options: Options) -> None:
    async with MCPAdapter(StdioTransport(options.progent, ["mcp", *options.places], keep_alive=False)) as server:
        served = await server.list_tools()
        # The server judges its own tools. The middleware judges every other tool, one added later too.
        guard = ProgentMiddleware(Enforcer(options.policy), exempt=[tool.name for tool in served])
        agent = create_agent(ChatOpenAI(model=options.model), [*served, refund], middleware=[guard])
        state = await agent.ainvoke({"messages": [{"role": "user", "content": options.prompt}]})
        print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main(parse(model="gpt-5")))
