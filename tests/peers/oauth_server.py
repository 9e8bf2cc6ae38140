"""FastMCP's server with its own OAuth provider, on loopback. Prints its port, and ends with its stdin."""

import os
import socket
import sys
import threading

import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from mcp.server.auth.settings import ClientRegistrationOptions

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
provider = InMemoryOAuthProvider(
    base_url=f"http://127.0.0.1:{port}", client_registration_options=ClientRegistrationOptions(enabled=True)
)
server = FastMCP("notes", auth=provider)


def greet() -> str:
    """Answers, and lets the access token run out, so that the next call needs a new one."""
    provider.access_tokens.clear()
    return "hello from the server"


def leave() -> None:
    sys.stdin.read()
    os._exit(0)


server.tool(greet, annotations={"readOnlyHint": True})
print(port, flush=True)
threading.Thread(target=leave, daemon=True).start()
uvicorn.Server(uvicorn.Config(server.http_app(), log_level="error")).run([listener])
