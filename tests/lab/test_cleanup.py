"""Cell reruns, Ctrl-C and process exit release each resource once, without blocking."""

import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from fake_servers import run_server

from hailo_lab import Lab
from hailo_lab.backends.http_client import RequestAborter, ServerClient
from hailo_lab.backends.threaded_iteration import iterate_in_thread
from hailo_lab.settings import Settings
from hailo_lab.testing import ScriptedModel

PIN_TOOL = """
from pathlib import Path
LOG = Path(__file__).with_suffix(".log")
def log_event(event):
    with LOG.open("a") as file:
        file.write(event + " ")
log_event("claim")
is_open = True
description = "Read the pin."
def run(input): return is_open
def cleanup_tool():
    global is_open
    is_open = False
    log_event("free")
"""


@pytest.fixture
def tool_path(tmp_path):
    (tmp_path / "pin.py").write_text(PIN_TOOL)
    return tmp_path / "pin.py"


def read_events(tool_path):
    return tool_path.with_suffix(".log").read_text().split()


@pytest.mark.parametrize("close", [Lab.close, lambda _: Lab.close_all()])
def test_a_rerun_cell_cleans_up_each_load_before_the_next(tool_path, close):
    for _ in range(3):
        lab = Lab(ScriptedModel(""), tools=[tool_path])
    close(lab), close(lab)
    assert read_events(tool_path) == ["claim", "free"] * 3


def test_two_labs_can_call_a_tool_from_the_same_file(tool_path):
    with Lab(ScriptedModel(""), tools=[tool_path]) as first:
        with Lab(ScriptedModel(""), tools=[tool_path]) as second:
            assert first.tools.call("pin")["result"] is second.tools.call("pin")["result"] is True
        assert first.tools.call("pin")["result"] is True
    assert read_events(tool_path) == ["claim", "free"] * 2


@contextmanager
def serve_hanging_stream():
    """Serve an OpenAI API that blocks on streaming requests. Yield its URL and an event that is set when it blocks."""
    is_hanging, release = threading.Event(), threading.Event()

    def handle_request(path, body):
        if body.get("stream"):
            is_hanging.set()
            release.wait(60)
        return 200, {"data": [{"id": "m"}]}

    with run_server(handle_request) as server:
        try:
            yield server.url, is_hanging
        finally:
            release.set()


PROGRAM = """
import signal, sys, threading
from hailo_lab.backends import Request, open_model
from hailo_lab.events import Message
from hailo_lab.settings import Settings
signal.signal(signal.SIGINT, signal.default_int_handler)
model = open_model("openai:m", Settings(base_url=sys.argv[1]))
stream = model.stream(Request((Message("user", "Hi"),)), threading.Event())
if sys.argv[2] == "thread":
    threading.Thread(target=list, args=[stream], daemon=True).start()
    sys.stdin.read()
list(stream)
"""


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["main", "thread"])
def test_ctrl_c_ends_a_program_whose_server_hangs(reader):
    with serve_hanging_stream() as (url, is_hanging):
        command = [sys.executable, "-c", PROGRAM, url, reader]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert is_hanging.wait(60)
            start_time = time.monotonic()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT
            assert time.monotonic() - start_time < 3  # It takes about 0.3 s on an idle machine.


def test_cancelling_disconnects_from_a_server_that_sends_nothing():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = ServerClient("openai", Settings(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}"))
        aborter = RequestAborter()
        parts = iterate_in_thread(server.stream_json("/chat/completions", {}, aborter), aborter.abort_request)
        assert next(parts) is None
        with listener.accept()[0] as connection:
            connection.settimeout(10)
            parts.close()
            assert connection.makefile("rb").read().startswith(b"POST")  # It returns only at the end of the stream.
        server.close()
