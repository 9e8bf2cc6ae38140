"""Guards a FastMCP server's tools, resources and prompts."""

import os
import re
import stat
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TextIO
from urllib.parse import unquote

from progent._text import printable
from progent.adapters._gate import Call, Gate, text_of
from progent.core import check_tool_call
from progent.enforcer import Enforcer
from progent.exceptions import ProgentBlockedError
from progent.policy import load_policies

if TYPE_CHECKING:
    from fastmcp import FastMCP
    from fastmcp.server.middleware import Middleware
else:
    try:
        from fastmcp.server.middleware import Middleware
    except ImportError:
        Middleware = object
    # A program's tests may have put a mock in FastMCP's place, and a class derived from that would be a mock too.
    if not isinstance(Middleware, type):
        Middleware = object

Next = Callable[[Any], Awaitable[Any]]
# The policy's names for these requests, as in `progent mcp`.
READ_RESOURCE = "resources/read"
GET_PROMPT = "prompts/get"


class ProgentMiddleware(Middleware):
    """Judges each request by the enforcer, or else by the global policy. Add it last.

    On a block it calls `on_blocked(name, arguments, reason)` and raises `ProgentBlockedError`. The client gets the reason.
    """

    def __init__(
        self,
        on_blocked: Callable[[str, dict[str, Any], str], object] | None = None,
        log_calls: bool = True,
        enforcer: Enforcer | None = None,
    ) -> None:
        self.on_blocked = on_blocked
        self.log_calls = log_calls
        # The name is looked up at each call, since a program's tests may patch it.
        self._gate = Gate(enforcer, check=lambda name, args: check_tool_call(name, args))

    async def __call__(self, context: Any, call_next: Any) -> Any:
        try:
            return await super().__call__(context, call_next)
        except ProgentBlockedError as error:
            raise _for_client(error) from None

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        name = context.message.name
        args = context.message.arguments or {}
        server = _server(context)
        schema = await _schema(server, context.message) if server else None
        call = await self._authorize(context, name, args, lambda: self._gate.call(name, args, schema))
        if server and schema is None:
            from fastmcp.exceptions import NotFoundError

            # A second look-up might find it, and it would run with defaults that were not judged.
            raise NotFoundError(f"Unknown tool: {name!r}")
        return await self._run(call, context, call_next)

    async def on_read_resource(self, context: Any, call_next: Any) -> Any:
        args = {"uri": str(context.message.uri)}
        call = await self._authorize(context, READ_RESOURCE, args, lambda: _reading(args))
        return await self._run(call, context, call_next)

    async def on_get_prompt(self, context: Any, call_next: Any) -> Any:
        args = {"name": context.message.name, "arguments": context.message.arguments or {}}
        call = await self._authorize(context, GET_PROMPT, args, lambda: Call(GET_PROMPT, args, args))
        return await self._run(call, context, call_next)

    async def on_list_resources(self, context: Any, call_next: Any) -> Any:
        return await call_next(context) if self._gate.has_rules(READ_RESOURCE) else []

    async def on_list_resource_templates(self, context: Any, call_next: Any) -> Any:
        return await self.on_list_resources(context, call_next)

    async def on_list_prompts(self, context: Any, call_next: Any) -> Any:
        return await call_next(context) if self._gate.has_rules(GET_PROMPT) else []

    async def _authorize(self, context: Any, name: str, args: dict[str, Any], describe: Callable[[], Call]) -> Call:
        self._log(context, f"Tool call: {name} {args!r}")
        try:
            await self._gate.authorize_async(call := describe())
        except ProgentBlockedError as error:
            self._log(context, f"BLOCKED: {name} - {error.reason}")
            if self.on_blocked:
                self.on_blocked(name, args, error.reason)
            raise
        self._log(context, f"ALLOWED: {name}")
        return call

    async def _run(self, call: Call, context: Any, call_next: Next) -> Any:
        try:
            result = await call_next(context)
        except Exception as error:
            self._gate.add_error(call.tool, error)
            raise
        if self._gate.enforcer:
            content = text_of(getattr(result, "content", result) or getattr(result, "structured_content", ""))
            if getattr(result, "is_error", False):
                self._gate.add_error(call.tool, content)
            else:
                self._gate.add_result(call, content)
        return result

    def _log(self, context: Any, line: str) -> None:
        if self.log_calls:
            print(printable(f"[Progent] {line}"), file=_log_stream(context))


def _server(context: Any) -> Any:
    """The FastMCP server that is handling the request, if there is one."""
    inner = getattr(context, "fastmcp_context", None)
    return inner.fastmcp if inner is not None and type(inner).__module__.startswith("fastmcp.") else None


async def _schema(server: Any, message: Any) -> Mapping[str, Any] | None:
    from fastmcp.exceptions import NotFoundError

    # From FastMCP 3 on, a client may pick a version of the tool, which has its own defaults.
    version_in = getattr(sys.modules["fastmcp.server.server"], "_message_version", None)
    try:
        tool = await server.get_tool(message.name, *([version_in(message.meta, None)] if version_in else []))
    except NotFoundError:
        return None
    return None if tool is None else dict(tool.parameters)


def _reading(args: dict[str, str]) -> Call:
    """A URI is judged as text, so it must not lead back out of the prefix that a rule allows."""
    uri = unquote(args["uri"])
    if re.search(r"[\x00-\x1f\x7f-\x9f]", uri) or ".." in map(str.strip, re.split(r"[/\\?#]", uri)):
        reason = f"{READ_RESOURCE} is not allowed: a URI may hold no `..` and no control character"
        raise ProgentBlockedError(READ_RESOURCE, args, reason)
    return Call(READ_RESOURCE, args, args)


def _log_stream(context: Any) -> TextIO:
    """Standard output, as in the SDK, unless that may be carrying the protocol."""
    if _server(context) is None or getattr(context.fastmcp_context.request_context, "request", None) is not None:
        return sys.stdout
    try:
        mode = os.fstat(sys.stdout.fileno()).st_mode
    except (OSError, ValueError):
        return sys.stdout
    return sys.stderr if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else sys.stdout


def _for_client(error: ProgentBlockedError) -> ProgentBlockedError:
    """The same error as one of FastMCP's too, which hides the text of all others from the client."""
    from fastmcp.exceptions import ToolError

    # It has come from a mounted server.
    if ToolError in type(error).__mro__:
        return error
    both = type(type(error).__name__, (type(error), ToolError), {"__str__": type(error).for_model})
    shown: ProgentBlockedError = both(*error.__reduce__()[1])
    return shown


def create_secured_mcp_server(
    proxy_url: Any = None,
    name: str = "Progent MCP Server",
    policies: Mapping[str, Any] | None = None,
    policies_file: str | os.PathLike[str] | None = None,
    enforcer: Enforcer | None = None,
) -> "FastMCP[Any]":
    """A new server, or a proxy for the one at `proxy_url`, with `ProgentMiddleware`.

    `policies_file`, or else `policies`, becomes the global policy. With no policy at all, every request is blocked.
    """
    try:
        import fastmcp
    except ImportError as error:
        raise ImportError("fastmcp is not installed. Install it with: pip install 'progent-rs[mcp]'") from error
    if (source := policies_file or policies) is not None:
        if enforcer is not None:
            raise ValueError("give either an enforcer or a policy, since the enforcer would ignore the policy")
        load_policies(source)
    # FastMCP 2 has the method, and later versions the function.
    proxy: Any = getattr(fastmcp.FastMCP, "as_proxy", None) or fastmcp.server.create_proxy
    server: FastMCP[Any] = proxy(proxy_url, name=name) if proxy_url else fastmcp.FastMCP(name=name)
    server.add_middleware(ProgentMiddleware(enforcer=enforcer))
    return server


def run_secured_mcp_proxy(
    proxy_url: str, policies_file: str | os.PathLike[str], port: int = 8080, host: str = "127.0.0.1"
) -> None:
    """Serves a proxy over stateless HTTP until it is stopped. It has no login, so by default it is on loopback only."""
    server = create_secured_mcp_server(proxy_url=proxy_url, policies_file=policies_file)
    server.run(transport="http", host=host, port=port, stateless_http=True)
