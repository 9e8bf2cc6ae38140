"""A model on loopback that makes the calls it was given, one a turn, and keeps their results.

It speaks OpenAI chat completions (whole answers) and Anthropic messages (streamed).
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ANSWER = "The script is over."
# These turn off the frameworks' tracing and telemetry.
QUIET = {
    "LANGSMITH_TRACING": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DO_NOT_TRACK": "1",
}
Json = dict[str, Any]
Call = tuple[str, Json]


@dataclass
class Script:
    calls: list[Call]
    results: list[str] = field(default_factory=list)
    # It answers a conversation that starts with the word SUBTASK.
    sub_agent: "Script | None" = None

    def speaker(self, request: Json) -> "Script":
        first = next(turn for turn in request["messages"] if turn["role"] == "user")
        return self.sub_agent if self.sub_agent and "SUBTASK" in json.dumps(first) else self

    def next_call(self, request: Json, results: list[object]) -> Call | None:
        # A request with no tools is a side job of the host's, such as finding a title.
        if not request.get("tools"):
            return None
        self.results = [json.dumps(result) for result in results]
        return self.calls[len(results)] if len(results) < len(self.calls) else None

    def chat_completion(self, request: Json) -> str:
        call = self.next_call(request, [turn["content"] for turn in request["messages"] if turn["role"] == "tool"])
        message: Json = {"role": "assistant", "content": None if call else ANSWER}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message["tool_calls"] = [{"id": f"call_{len(self.results)}", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        head = {"id": f"chat_{len(self.results)}", "object": "chat.completion", "created": 0, "model": request["model"]}
        return json.dumps({**head, "choices": [choice], "usage": usage})

    def message_stream(self, request: Json) -> str:
        blocks = [b for turn in request["messages"] if isinstance(turn["content"], list) for b in turn["content"]]
        call = self.next_call(request, [block.get("content") for block in blocks if block["type"] == "tool_result"])
        block: Json = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": ANSWER}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{len(self.results)}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        head = {"id": f"msg_{len(self.results)}", "type": "message", "role": "assistant", "model": request["model"]}
        events: list[Json] = [
            {"type": "message_start", "message": {**head, "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


@contextmanager
def serve(script: Script) -> Iterator[str]:
    """Yields the server's URL."""
    routes = {
        "/v1/chat/completions": ("application/json", "chat_completion"),
        "/v1/messages": ("text/event-stream", "message_stream"),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            if not (route := routes.get(self.path.partition("?")[0])):
                return self.send_error(404)
            (kind, method), parsed = route, json.loads(request)
            body = getattr(script.speaker(parsed), method)(parsed).encode()
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
