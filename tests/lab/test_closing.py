"""Closing Labs that share a model and the real bench."""

import gc
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import fake_hailo_platform
import pytest
from fake_models import ScriptedTokenModel
from fake_pi import FakePi, encode_frame

from hailo_lab import Lab
from hailo_lab.backends import Model, Request, embedded
from hailo_lab.errors import ModelError
from hailo_lab.events import Message
from hailo_lab.testing import ScriptedModel

HELLO = Request((Message("user", "Hi"),))


@pytest.fixture
def board(monkeypatch, tmp_path):
    yield fake_hailo_platform.install_fake_platform(
        monkeypatch, tmp_path, model=ScriptedTokenModel(lambda message: "Hello.")
    )
    Lab.close_all()


def test_a_closed_lab_raises_model_error(board):
    with Lab() as lab:
        lab.model.count("counted before")
    operations = [
        lambda: lab.ask("Make the light orange"),
        lambda: lab.ask("Tell me a joke"),
        lambda: lab.model.count("counted before"),
        lambda: next(lab.model.stream(HELLO, threading.Event())),
        lab.context,
    ]
    for operation in operations:
        with pytest.raises(ModelError, match="was closed"):
            operation()


def test_close_waits_for_a_running_token_count():
    backend, is_counting, events = ScriptedModel(""), threading.Event(), []
    is_freed = threading.Event()

    def count_tokens(text):
        is_counting.set()
        events.append(is_freed.wait(0.3))
        return 1

    backend.count, backend.close = count_tokens, is_freed.set
    model = Model(backend)
    threading.Thread(target=model.count, args=["text"]).start()
    assert is_counting.wait(20)
    model.close()
    assert events == [False] and is_freed.is_set()


def test_close_during_generation_raises_model_error():
    model = Model(ScriptedModel("word " * 200, delay=0.05))
    answer = model.stream(HELLO, threading.Event())
    next(answer)
    model.close()
    with pytest.raises(ModelError, match="was closed"):
        list(answer)


def test_the_token_count_cache_does_not_retain_the_text():
    class Text(str):
        pass

    backend, text = ScriptedModel(""), Text("long " * 1000)
    model, text_reference = Model(backend), weakref.ref(text)
    token_count = model.count(text)
    del text
    backend.count = None
    assert (text_reference(), model.count("long " * 1000)) == (None, token_count)


def test_a_rerun_updates_the_thread_count_of_the_shared_model(monkeypatch):
    class Backend(ScriptedModel):
        apply_settings = embedded.EmbeddedBackend.apply_settings

        def __init__(self, target, settings):
            super().__init__("")
            self._engine = SimpleNamespace(threads=settings.threads)

    monkeypatch.setattr(embedded, "EmbeddedBackend", Backend)
    with Lab("embedded:x", config={"threads": 1}) as first, Lab("embedded:x", config={"threads": 3}) as second:
        assert first.model is second.model and second.model.backend._engine.threads == 3


def test_a_rerun_reuses_the_model_and_bench_and_close_frees_them(board, monkeypatch, tmp_path):
    pi = FakePi(tmp_path / "header").install(monkeypatch)
    lab = Lab(hardware="real")
    lab.ask("Good morning")
    led, llms = lab.led, list(board.llms)
    del lab
    gc.collect()
    led.set(on=True, color="red")
    lab = Lab(hardware="real")
    lab.servo.move_to(30)
    assert (board.llms, pi.frames[-1]) == (llms, encode_frame(255, 0, 0))
    lab.close()
    assert (board.devices, pi.frames[-1], pi.pulse_ns) == ([], encode_frame(0, 0, 0), 0)


def test_closing_a_later_lab_keeps_the_model_and_bench_of_an_earlier_one(board, monkeypatch, tmp_path):
    pi = FakePi(tmp_path / "header").install(monkeypatch)
    with Lab(hardware="real") as lab:
        lab.led.set(on=True, color="red")
        Lab(hardware="real").close()
        assert (len(board.devices), pi.frames[-1]) == (1, encode_frame(255, 0, 0))
    assert (board.devices, pi.frames[-1]) == ([], encode_frame(0, 0, 0))


def test_a_fork_keeps_the_model_loaded_until_close_all(board):
    fork = Lab().agent.fork_conversation()
    Lab().close()
    assert fork.ask("Good morning").text
    Lab.close_all()
    assert not board.devices
    with pytest.raises(ModelError, match="was closed"):
        fork.ask("Good morning")


NOTEBOOK = """
import pathlib, sys, pytest, fake_hailo_platform
from IPython import InteractiveShell
board = fake_hailo_platform.install_fake_platform(pytest.MonkeyPatch(), pathlib.Path(sys.argv[1]))
for cell in ["from hailo_lab import Lab", *sys.argv[2:]]:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    print("devices", len(board.devices))
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_chat", [False, True])
def test_close_in_a_notebook_frees_the_device_or_warns(tmp_path, monkeypatch, has_chat):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        "lab = Lab(); lab",
        "lab.chat()" if has_chat else "lab",
        "lab = Lab(); lab",
        "lab.close()",
        "Lab.close_all()",
    ]
    command, test_directory = (
        [sys.executable, "-c", NOTEBOOK, tmp_path, *cells],
        Path(fake_hailo_platform.__file__).parent,
    )
    process = subprocess.run(command, cwd=test_directory, capture_output=True, text=True, check=True)
    devices = [int(line[-1]) for line in process.stdout.splitlines() if line.startswith("devices")]
    assert devices == [0, 1, 1, 1, has_chat, 0]
    assert process.stderr.count("Lab.close_all() frees it") == has_chat
