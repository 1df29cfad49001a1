"""A client for an MCP server's tools. The official SDK runs on an event loop in a separate thread."""

import functools
import json
import os
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Any

from hailo_lab.errors import InputError, LabError
from hailo_lab.events import Result
from hailo_lab.registry.definition import Tool
from hailo_lab.registry.masking import find_environment_secrets, find_request_secrets, mask_secrets
from hailo_lab.registry.results import LATE_REPLY_TIMEOUT, is_failure_reply

try:
    import anyio
    import httpx2
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
    from mcp.client.streamable_http import streamable_http_client
except ImportError as error:
    raise LabError('The mcp extra is not installed. In the hailo_lab directory, run: pip install ".[mcp]"') from error

MAX_PAGE_COUNT = 1_000


class McpConnection:
    """An open session with one MCP server. The constructor raises `InputError` if it cannot connect."""

    def __init__(
        self, server: str | Sequence[str], env: Mapping[str, str], headers: Mapping[str, str], timeout: float
    ) -> None:
        if not server:
            raise InputError(f"server must be the URL or the command of an MCP server; got {server!r}.")
        self._url = server if isinstance(server, str) and server.lower().startswith(("http://", "https://")) else ""
        self._secrets = find_request_secrets(self._url, headers).union(find_environment_secrets(env))
        self._timeout = timeout
        with ExitStack() as stack:
            # A notebook's stderr has no file descriptor. The last line that the server writes explains a failed start.
            self._stderr = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            self._portal = stack.enter_context(start_blocking_portal())
            try:
                self._client = stack.enter_context(
                    self._portal.wrap_async_context_manager(self._open_client(server, env, headers))
                )
                self._server_tools = self._portal.call(self._list_server_tools)
            except (ExceptionGroup, MCPError, OSError, ValueError, httpx2.HTTPError) as error:
                self._stderr.seek(0)
                cause = " ".join([_describe_error(error), *self._stderr.read().strip().splitlines()[-1:]])
                fix = "Check the URL and that the server runs." if self._url else "Run the command in a terminal."
                raise InputError(
                    mask_secrets(f"Could not connect to the MCP server: {cause}. {fix}", self._secrets)
                ) from None
            self.close = stack.pop_all().close

    def build_tools(self, prefix: str, approval: bool, problems: list[str]) -> list[Tool]:
        """Return the server's tools. Append a message to `problems` for each invalid tool."""
        tools = []
        for server_tool in self._server_tools:
            is_read_only = server_tool.annotations.read_only_hint if server_tool.annotations else None
            run = functools.partial(self._call_tool, server_tool.name)
            name, description = prefix + server_tool.name, server_tool.description or server_tool.name
            acts = None if is_read_only is None else not is_read_only
            try:
                tool = Tool(name, description, server_tool.input_schema, run, acts=acts, remote=True)
                # A server must not receive the bench devices or the settings.
                if any(part.get("system") or "device" in part for part in tool.compiled_schema.hidden.values()):
                    raise InputError(f'Tool {tool.name}: a server may not mark a property as "system".')
            except InputError as error:
                problems.append(f"MCP server: {error}")
            else:
                tool.approval, tool.secrets = bool(approval) and not is_read_only, self._secrets
                tools.append(tool)
        return tools

    @asynccontextmanager
    async def _open_client(
        self, server: str | Sequence[str], env: Mapping[str, str], headers: Mapping[str, str]
    ) -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            if self._url:
                timeout = httpx2.Timeout(self._timeout, read=self._timeout + LATE_REPLY_TIMEOUT)
                http_client = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=timeout))
                transport = streamable_http_client(self._url, http_client=http_client, keep_open_on_network_error=True)
            else:
                words = shlex.split(server, posix=os.name == "posix") if isinstance(server, str) else server
                command, *args = map(str, words)
                transport = stdio_client(StdioServerParameters(command=command, args=args, env=dict(env)), self._stderr)
            yield await stack.enter_async_context(Client(transport, read_timeout_seconds=self._timeout))

    async def _list_server_tools(self) -> list[types.Tool]:
        tools, cursor = [], None
        for _ in range(MAX_PAGE_COUNT):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

    def _call_tool(self, name: str, arguments: dict[str, Any]) -> Result:
        try:
            reply = self._portal.call(self._client.call_tool, name, arguments, self._timeout + LATE_REPLY_TIMEOUT)
        except (MCPError, RuntimeError, anyio.ClosedResourceError) as error:
            raise LabError(
                f"The MCP server failed: {_describe_error(error)}. If it has stopped, connect again."
            ) from None
        text = "\n".join(part.text if part.type == "text" else f"[{part.type}]" for part in reply.content)
        if reply.is_error:
            return {"ok": False, "error": text}
        data = reply.structured_content
        # The SDK wraps a value that is not an object as {"result": value}.
        data = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
        if is_failure_reply(data) or is_failure_reply(_parse_json(text)):
            return {"ok": False, "error": text or str(data)}
        return {"ok": True, "result": text if data is None else data}


def _parse_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return (str(error) or type(error).__name__).rstrip(".")
