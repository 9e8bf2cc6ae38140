"""An awkward stdio server. Its folder has its tools in tools.json, and gets all that it receives in got.jsonl."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

FOLDER = Path(sys.argv[1])
Json = dict[str, Any]


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words: str) -> Json:
    return {"content": [{"type": "text", "text": words}], "extra": "kept"}


def call(request: Json) -> Json | None:
    """The argument `do` picks a misbehaviour. Otherwise the arguments are echoed."""
    params = request["params"]
    match params["arguments"].get("do"):
        case "hang":
            return None
        case "die":
            subprocess.Popen(["sleep", "600"])  # It keeps stdout open.
            os._exit(1)
        case "spawn":
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", f"{FOLDER}/left"])
        case "progress":
            for step in (1, 2, 3):
                report = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                send(method="notifications/progress", params=report)
        case "change":
            (FOLDER / "next.json").replace(FOLDER / "tools.json")
            send(method="notifications/tools/list_changed")
        case "ask":
            question = {"message": "Allow?", "requestedSchema": {"type": "object", "properties": {}}}
            send(id="mine", method="elicitation/create", params=question)
        case "twice":
            print(f'{{"jsonrpc": "2.0", "id": {request["id"]}, "result": {{"a": 1, "a": 2}}}}', flush=True)
            return None
        case "half":
            return text("\ud83d")
        case "env":
            return text(json.dumps({**os.environ, "cwd": os.getcwd()}))
        case "content":
            return {"content": params["arguments"]["content"]}
        case "flood":
            return text("x" * 1_000_000)
    return text(json.dumps(params["arguments"]))


def answer(request: Json) -> Json | None:
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            offers: Json = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
            about = {"name": "awkward", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": offers, "serverInfo": about}
        case "tools/list":
            tools, start = json.loads((FOLDER / "tools.json").read_text()), int(params.get("cursor", 0))
            return {"tools": tools[start : start + 2]} | ({"nextCursor": str(start + 2)} if tools[start + 2 :] else {})
        case "tools/call":
            return call(request)
        case "resources/list":
            uris = ["note://open/2"] if "cursor" in params else ["note://open/1", "note://closed/1"]
            return {"resources": [{"uri": uri, "name": uri} for uri in uris], "nextCursor": "more"}
        case "prompts/list":
            return {"prompts": [{"name": "open"}, {"name": "closed"}]}
    return {"echo": params}


print("a log line where none belongs", flush=True)
with (FOLDER / "got.jsonl").open("a", buffering=1) as log:
    for line in sys.stdin:
        log.write(line)
        message = json.loads(line)
        if "id" in message and "method" in message and (result := answer(message)) is not None:
            send(id=message["id"], result=result)
