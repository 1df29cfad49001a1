"""The MCP client and server, each tested against the official SDK."""

import os
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from hailo_lab.errors import InputError
from hailo_lab.registry import Registry

mcp = pytest.importorskip("mcp")
anyio = pytest.importorskip("anyio")

SERVER_SOURCE = '''
import os, socket, sys, uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("demo")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b

@server.tool()
def leak() -> str:
    return "it is " + os.environ["API_TOKEN"]

@server.tool()
def fail() -> str:
    raise ValueError("no")

@server.tool(annotations=ToolAnnotations(read_only_hint=False))
def erase() -> str:
    return '{"success": false, "message": "write-protected"}'

@server.tool()
def die() -> str:
    os._exit(1)

if sys.argv[1:]:
    app = server.streamable_http_app()
    async def guarded(scope, receive, send):
        assert scope["type"] != "http" or (b"authorization", b"Bearer t0k3n-value") in scope["headers"]
        await app(scope, receive, send)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
'''


def assert_server_tools_work(registry, tools):
    assert [(tool.name, tool.acts, tool.approval) for tool in tools[:2]] == [
        ("x_add", False, False),
        ("x_leak", None, True),
    ]
    assert (tools[0].description, tools[0].remote) == ("Add two numbers.", True)
    assert registry.call("x_add", {"a": "2"}) == {"ok": True, "result": 3}
    assert registry.call("x_leak") == {"ok": True, "result": "it is [hidden]"}
    assert registry.call("x_fail")["ok"] is False
    assert (registry["x_erase"].acts, registry["x_erase"].approval) == (True, True)
    assert "write-protected" in registry.call("x_erase")["error"]
    assert "connect again" in registry.call("x_die")["error"]
    assert "connect again" in registry.call("x_add", {"a": 1})["error"]


@pytest.mark.slow
def test_tools_of_a_stdio_server_can_be_called():
    with closing(Registry()) as registry:
        env = {"API_TOKEN": "t0k3n-value"}
        assert_server_tools_work(
            registry, registry.connect([sys.executable, "-c", SERVER_SOURCE], env=env, prefix="x_", approval=True)
        )


@pytest.mark.slow
def test_connecting_again_replaces_the_server_process():
    initial_children = set(psutil.Process().children())
    first, second = Registry(), Registry()
    with closing(first), closing(second):
        for registry in (first, second):
            registry.connect([sys.executable, "-c", SERVER_SOURCE])
        assert len(set(psutil.Process().children()) - initial_children) == 1
        assert first.call("add", {"a": 4})["result"] == 5
    assert set(psutil.Process().children()) <= initial_children


@pytest.mark.slow
def test_variables_are_masked_whatever_their_names(tmp_path):
    secret = {"DATABASE_URL": "postgres://bob:S3cretPw99@db/x", "GITHUB_PAT": "ghp_abcDEF123456"}
    plain = {"LOG_LEVEL": "CRITICAL", "MODE": "production", "TZ": "Europe/Paris", "NOTES": str(tmp_path)}
    with closing(Registry()) as registry:
        registry.connect([sys.executable, "-c", SERVER_SOURCE], env=secret | plain)
        assert {registry.mask_secrets(value) for value in [*secret.values(), "S3cretPw99"]} == {"[hidden]"}
        assert registry.mask_secrets(str(plain)) == str(plain)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="The server inherits a socket")
def test_tools_of_an_http_server_can_be_called():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        env = os.environ | {"API_TOKEN": "t0k3n-value"}
        process = subprocess.Popen(
            [sys.executable, "-c", SERVER_SOURCE, str(descriptor)], pass_fds=[descriptor], env=env
        )
    with process, closing(Registry()) as registry:
        try:
            headers = {"Authorization": "Bearer t0k3n-value"}
            assert_server_tools_work(registry, registry.connect(url, headers=headers, prefix="x_", approval=True))
        finally:
            process.kill()
    with pytest.raises(InputError, match="Check the URL"):
        Registry().connect(url)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program --flag", "No such file|cannot find"),
        ([sys.executable, "-c", "exit('bad set-up')"], "bad set-up"),
    ],
)
def test_a_failed_server_start_reports_the_cause(command, message):
    with pytest.raises(InputError, match=message):
        Registry().connect(command)


@pytest.mark.slow
def test_the_mcp_command_serves_tools_that_need_no_approval(tmp_path):
    (tmp_path / "tool_mine.py").write_text(
        "from hailo_lab import tool\nprint('noise')\n"
        "@tool\ndef loud(): print('noise'); return 'heard'\n"
        "@tool(approval=True)\ndef unlock(): return 'open'\n"
    )
    arguments = ["-c", "from hailo_lab.apps.cli import main; main()", "mcp", "--tools", str(tmp_path)]

    async def run_client():
        async with mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=arguments)) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == ["rgb_led", "servo", "math", "weather", "loud"]
            assert "servo" not in tools["servo"].input_schema["properties"]
            assert (tools["math"].annotations.read_only_hint, tools["servo"].annotations.read_only_hint) == (
                True,
                False,
            )
            await client.call_tool("servo", {"mode": "absolute", "angle": 40})
            assert "40" in (await client.call_tool("servo", {"mode": "status"})).content[0].text
            assert (await client.call_tool("math", {"expression": "6*7"})).structured_content == {"result": 42}
            assert (await client.call_tool("loud")).content[0].text == "heard"
            assert (await client.call_tool("servo", {"mode": "spin"})).is_error
            assert (await client.call_tool("unlock")).is_error

    anyio.run(run_client)
