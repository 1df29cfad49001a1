"""Tools are cleaned up once, however a Lab or its process ends."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from fake_servers import run_server

from hailo_lab import Lab
from hailo_lab.testing import ScriptedModel

TOOL = """
description = "Run the mixer."
def log(word):
    with open(__file__ + ".log", "a") as file: print(word, file=file)
def initialize_tool(): log("claim")
def cleanup_tool(): log("release")
def run(input): log("run")
"""


@pytest.fixture
def tool_path(tmp_path):
    (tmp_path / "tool_mixer.py").write_text(TOOL)
    return tmp_path / "tool_mixer.py"


def read_log(tool_path):
    return Path(f"{tool_path}.log").read_text().split()


@pytest.mark.parametrize(
    "exit_statement", ["pass", "lab.close()", "raise_signal(SIGTERM)", "lab.close(); raise_signal(SIGTERM)"]
)
@pytest.mark.slow
def test_a_tool_is_cleaned_up_once_when_the_process_ends(tool_path, exit_statement):
    script = "from signal import *; from hailo_lab.testing import ScriptedModel; from hailo_lab import Lab\n"
    script += f"lab = Lab(ScriptedModel(''), {str(tool_path)!r}); {exit_statement}"
    process = subprocess.run([sys.executable, "-c", script])
    assert (process.returncode, read_log(tool_path)) == (
        -signal.SIGTERM * ("SIGTERM" in exit_statement),
        ["claim", "release"],
    )


def test_a_rerun_cleans_up_the_earlier_copy_of_a_tool_first(tool_path):
    for _ in range(3):
        lab = Lab(ScriptedModel(""), tool_path)
    lab.close()
    Lab.close_all()
    assert read_log(tool_path) == ["claim", "release"] * 3


@pytest.mark.slow
def test_ctrl_c_stops_an_eval_while_its_server_hangs():
    is_hanging, release = threading.Event(), threading.Event()

    def handle_request(path, body):
        if path.endswith("/models"):
            return 200, {"data": [{"id": "tiny"}]}
        if "riddle" in str(body["messages"]):
            is_hanging.set()
            release.wait()
        return 200, {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}

    script = """
import signal, sys
from hailo_lab import Lab
signal.signal(signal.SIGINT, signal.default_int_handler)
lab = Lab("openai:tiny", [], config={"base_url": sys.argv[1], "model_timeout": "1h", "model_only": True})
print(lab.evaluate([{"say": f"Tell me riddle {n}", "calls": []} for n in range(9)], progress=False).stopped)
"""
    with run_server(handle_request) as server:
        process = subprocess.Popen([sys.executable, "-c", script, server.url], stdout=subprocess.PIPE, text=True)
        try:
            assert is_hanging.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted\n"
        finally:
            release.set()
            process.kill()
