"""The official Agent Client Protocol client. Takes one turn, with the image on stdin, then loads it in a new process.

The arguments are a folder that holds `project`, and the agent's command. Both sides' messages are kept in that folder.
"""

import asyncio
import json
import os
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, cast

import acp
from acp.schema import AllowedOutcome, ImageContentBlock, PermissionOption, TextContentBlock

FOLDER = Path(sys.argv[1])
PROJECT = str(FOLDER / "project")


class Editor:
    def __init__(self) -> None:
        self.updates: set[str] = set()
        self.questions = 0

    async def session_update(self, update: Any, **_: Any) -> None:
        self.updates.add(update.session_update)

    async def request_permission(self, options: list[PermissionOption], **_: Any) -> acp.RequestPermissionResponse:
        self.questions += 1
        once = next(option for option in options if option.kind == "allow_once")
        return acp.RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=once.option_id))

    def start(self, name: str) -> AbstractAsyncContextManager[Any]:
        recorded = ["-c", 'tee "$0.in" | "$@" | tee "$0.out"', str(FOLDER / name), *sys.argv[2:]]
        return acp.spawn_agent_process(cast(acp.Client, self), "sh", *recorded, env=os.environ)


async def main() -> None:
    live, loaded = Editor(), Editor()
    async with live.start("live") as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = (await agent.new_session(cwd=PROJECT, mcp_servers=[])).session_id
        image = ImageContentBlock(type="image", data=sys.stdin.read(), mime_type="image/png")
        prompt = [TextContentBlock(type="text", text="Fix the test"), image]
        stop = (await agent.prompt(session_id=session, prompt=prompt)).stop_reason
    async with loaded.start("loaded") as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        listed = [found.title for found in (await agent.list_sessions(cwd=PROJECT)).sessions]
        await agent.load_session(session_id=session, cwd=PROJECT, mcp_servers=[])
        await agent.set_session_mode(session_id=session, mode_id="plan")
    updates = {"live": sorted(live.updates), "loaded": sorted(loaded.updates)}
    print(json.dumps({"stop": stop, "questions": live.questions, "listed": listed, **updates}))


asyncio.run(main())
