import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import progent
from progent import core


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    progent.reset_security_policy(include_manual=True)
    progent.update_available_tools([])
    progent.set_policy_model("gpt-4o")
    progent.reset_token_usage()
    core.set_user_query(None)
    logger = logging.getLogger("progent")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def answers(monkeypatch):
    """The lines that the person types."""
    lines = []

    def typed(_prompt=""):
        if not lines:
            raise EOFError
        return lines.pop(0)

    monkeypatch.setattr("builtins.input", typed)
    return lines


class Model(BaseHTTPRequestHandler):
    """Speaks as much of OpenAI's and Anthropic's protocols as their own clients need."""

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        reply = self.server.replies.pop(0) if self.server.replies else None
        text = reply if isinstance(reply, str) else json.dumps(reply)
        if self.path.endswith("/messages"):
            body = {"content": [{"type": "text", "text": text}], "usage": {"input_tokens": 10, "output_tokens": 2}}
        else:
            body = {"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
        self.send_response(400 if reply is None else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model(monkeypatch):
    """A policy model on loopback. It gives its `replies` in order, keeps its `requests`, and then fails."""
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.replies, server.requests = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for vendor in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", f"http://127.0.0.1:{server.server_port}")
            monkeypatch.setenv(f"{vendor}_API_KEY", "canary")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()
