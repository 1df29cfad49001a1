"""The `hailo-ollama` backend against a fake of each server version."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
from fake_models import ScriptedTokenModel
from fake_servers import FakeHailoOllama, run_server

from hailo_lab.backends import Request
from hailo_lab.backends.hailo_ollama import HailoOllamaBackend
from hailo_lab.backends.ollama import OllamaBackend
from hailo_lab.errors import ModelError
from hailo_lab.events import Message
from hailo_lab.settings import load_settings

SYSTEM = Message("system", 'Tools:\n\tf("x")')


@pytest.fixture(params=["5.1.1", "5.3.0", "5.5.0"])
def pi(request, tmp_path):
    server = FakeHailoOllama(request.param, tmp_path, model=ScriptedTokenModel(lambda user_text: user_text.upper()))
    with run_server(server) as http:
        yield SimpleNamespace(server=server, board=server.board, http=http, settings=load_settings(base_url=http.url))
    assert not server.board.has_overflowed


@pytest.fixture
def backend(pi):
    with closing(HailoOllamaBackend("", pi.settings)) as backend:
        yield backend


def generate_reply(backend, *texts, **options):
    chat = (Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts))
    *chunks, usage = backend.generate(Request((SYSTEM, *chat), **options))
    return "".join(chunks), usage


@pytest.mark.parametrize("user_text", ['say "hi"', "two\nlines\tand a tab\n", 'c:\\new \\" \\u0041', "grün\u2028💡"])
def test_text_arrives_unchanged_and_history_is_not_prefilled_again(pi, backend, user_text):
    first, _ = generate_reply(backend, user_text)
    assert first == user_text.upper() and SYSTEM.content in pi.board.prompts[-1] and user_text in pi.board.prompts[-1]
    second, _ = generate_reply(backend, user_text, first, "b")
    third, usage = generate_reply(backend, user_text, first, "b", second, "c")
    assert (second, third) == ("B", "C") and usage.cached_tokens
    assert all("Tools" not in prompt for prompt in pi.board.prompts[-2:])
    sent = pi.http.requests[-1].body["messages"]
    assert [json.loads(line) for line in usage.prompt.split("\n")[:-1]] == sent


def test_history_is_resent_after_a_request_from_another_client(pi, backend):
    first, _ = generate_reply(backend, "a\nb")
    with closing(HailoOllamaBackend("", pi.settings)) as other:
        generate_reply(other, "x")
    assert generate_reply(backend, "a\nb", first, "c")[0] == "C"
    assert "A\nB" in pi.server.llm.context


def test_text_after_a_stop_sequence_is_removed_from_the_context(pi, backend):
    user_text = "a\n" + "junk " * 300
    text, usage = generate_reply(backend, user_text, stop=("\n",), max_tokens=400)
    assert (text, usage.finish) == ("A", "stop")
    assert generate_reply(backend, user_text, text, "b")[0] == "B"
    assert "JUNK" not in pi.server.llm.context


def test_missing_model_error_gives_the_pull_command(pi, backend):
    """The model is missing at startup, or is deleted later. Version 5.1.1 reports the latter with status 200."""
    assert backend.name == f"hailo-ollama:{pi.server.name}"
    with pytest.raises(ModelError, match=r"not have the model qwen2:1.5b.*It has: llama3.2:3b.*/api/pull.*qwen2:1.5b"):
        HailoOllamaBackend("qwen2:1.5b", pi.settings)
    name, pi.server.name = pi.server.name, "other"
    with pytest.raises(ModelError, match=f"model '{name}' not found"):
        generate_reply(backend, "a")
    assert not any("tools" in sent.body for sent in pi.http.requests)


def test_busy_device_error_gives_the_cause(pi):
    with pi.server.genai.VDevice(), pytest.raises(ModelError, match=r"returned 500.*device is busy") as error:
        HailoOllamaBackend("", pi.settings)
    assert "stacktrace" not in str(error.value)


def test_ollama_backend_detects_a_hailo_ollama_server(pi):
    with pytest.raises(ModelError, match=r"Use the model hailo-ollama:llama3\.2:3b"):
        OllamaBackend("llama3.2:3b", pi.settings)


def test_the_server_survives_a_busy_device_at_start(pi):
    with pi.server.genai.VDevice(), pytest.raises(ModelError, match="device is busy"):
        HailoOllamaBackend("", pi.settings)
    with closing(HailoOllamaBackend("", pi.settings)) as backend:
        assert generate_reply(backend, "a")[0] == "A"


def test_the_server_survives_a_busy_device_after_keep_alive_expires(pi, backend):
    generate_reply(backend, "a")
    pi.server("/api/chat", {"model": pi.server.name, "keep_alive": 0})
    with pi.server.genai.VDevice():
        for _ in range(2):
            with pytest.raises(ModelError, match="returned 500"):
                generate_reply(backend, "a", "A", "b")
    assert generate_reply(backend, "a", "A", "b")[0] == "B"


@pytest.mark.parametrize(("name", "minimum_capacity"), [("", 2048), ("llama3.2:3b", 512)])
def test_a_prompt_that_fills_the_capacity_is_prefilled_before_the_read_timeout(pi, name, minimum_capacity):
    with closing(HailoOllamaBackend(name, pi.settings)) as backend:
        assert backend.capacity >= minimum_capacity
        assert generate_reply(backend, "go " * (backend.capacity - 50) + "go", max_tokens=2)[0].startswith("GO")
        with pytest.raises(ModelError, match=f"context holds {backend.capacity}"):
            generate_reply(backend, "go " * backend.capacity)
