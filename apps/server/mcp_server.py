"""An MCP server for the registry's tools, over stdio."""

import json
from importlib.metadata import version
from typing import Any

import anyio

from hailo_lab.apps.server.tool_threads import ToolThreads
from hailo_lab.errors import LabError
from hailo_lab.registry import Registry

try:
    from mcp import stdio_server, types
    from mcp.server import Server
except ImportError as error:
    raise LabError('MCP is not installed. In the hailo_lab directory, run: pip install ".[mcp]"') from error


def serve_tools(registry: Registry) -> None:
    """Serve until the client disconnects. Tools that need approval are omitted, because no user can give it."""
    tools = registry.copy(only=[tool.name for tool in registry if not tool.approval])
    tool_threads = ToolThreads()

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        definitions = []
        for tool in tools:
            hints = types.ToolAnnotations(read_only_hint=tool.acts is False, open_world_hint=tool.remote)
            definitions.append(
                types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints)
            )
        return types.ListToolsResult(tools=definitions)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await tool_threads.run_call(params.name, lambda: tools.call(params.name, params.arguments))
        value = result["result" if result["ok"] else "error"]
        texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        if result["ok"] and params.name in tools:
            texts += [f"{label}: {link}" for label, link in tools[params.name].credit.items()]
        return types.CallToolResult(
            content=[types.TextContent(text=text) for text in texts],
            structured_content={"result": value} if result["ok"] else None,
            is_error=not result["ok"],
        )

    async def run_server() -> None:
        server: Server[Any] = Server(
            "hailo-lab", version=version("hailo-lab"), on_list_tools=list_tools, on_call_tool=call_tool
        )
        async with stdio_server() as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    anyio.run(run_server)
