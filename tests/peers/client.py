"""The official client. Makes the calls that stdin lists on the server that the arguments start; accepts when asked."""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult


async def main() -> None:
    questions: list[str] = []

    async def answer(context: Any, params: Any) -> ElicitResult:
        questions.append(params.message)
        return ElicitResult(action="accept", content={"allow": True})

    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with Client(server, elicitation_callback=answer) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, arguments) for name, arguments in json.load(sys.stdin)]
    dumped = [result.model_dump(mode="json", by_alias=True) for result in results]
    print(json.dumps({"tools": tools, "results": dumped, "questions": questions}))


asyncio.run(main())
