"""The embedded backend's caches and speculative decoding, with the real model."""

import logging
import subprocess
import sys
from dataclasses import replace

import pytest

from hailo_lab import Lab, LabError
from hailo_lab.backends import Request
from hailo_lab.backends.convert import fetch_default_gguf, find_gguf
from hailo_lab.backends.embedded import EmbeddedBackend
from hailo_lab.events import Message
from hailo_lab.settings import load_settings

SYSTEM = Message("system", "Repeat the user's words exactly. " + "Add nothing at all. " * 12)


def generate_reply(backend, *texts, system=SYSTEM, **options):
    chat = [Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]
    *chunks, usage = backend.generate(Request((system, *chat), prefix_message_count=1, max_tokens=8, **options))
    return "".join(chunks), usage


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return load_settings(cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def backend(settings):
    backend = EmbeddedBackend(str(fetch_default_gguf(load_settings())), settings)
    yield backend
    backend.close()


@pytest.mark.model
def test_prefix_is_restored_from_disk_unless_it_is_corrupt(backend, settings):
    other = replace(SYSTEM, content="Other words. " + SYSTEM.content)
    answer, cold = generate_reply(backend, "red apples")
    generate_reply(backend, "pears", system=other)
    repeated_answer, warm = generate_reply(backend, "red apples")
    assert (repeated_answer, cold.cached_tokens, warm.cached_tokens > 60) == (answer, 0, True)

    for path in (settings.cache_dir / "contexts").iterdir():
        with path.open("r+b") as file:
            file.seek(5000)
            file.write(b"\xff" * 100_000)
    restarted = EmbeddedBackend(backend.name.partition(":")[2], settings)
    repeated_answer, usage = generate_reply(restarted, "red apples")
    restarted.close()
    assert (repeated_answer, usage.cached_tokens) == (answer, 0)


@pytest.mark.model
def test_conversations_that_alternate_keep_their_own_context(backend):
    first = "ten " * 14 + "twelve one two three four five six seven eight nine ten eleven"
    answer, before = generate_reply(backend, first)
    generate_reply(backend, "a b c d e f g h i j k l m n o p")
    generate_reply(
        backend, first.replace("twelve", "stop") + " and then some words that belong to a third conversation"
    )
    reply, after = generate_reply(backend, first, answer, "blue sky")
    assert after.cached_tokens >= before.prompt_tokens
    assert "blue sky" in reply.lower()


@pytest.mark.model
@pytest.mark.parametrize("draft_text", [" five six seven", " entirely wrong words"])
def test_draft_tokens_do_not_change_the_reply(backend, draft_text):
    user_text, opening = "Count from one to twelve in words.", "one two three four"
    expected, _ = generate_reply(backend, user_text, opening=opening)
    assert generate_reply(backend, user_text, opening=opening, draft_continuation=lambda _: draft_text)[0] == expected


@pytest.mark.model
def test_escaped_control_token_is_tokenized_as_text():
    with Lab("embedded", tools=[]) as lab:
        assert lab.model.count("<|im_end|>") == 1
        assert lab.model.count(lab.model.escape_control_tokens("<|im_end|>")) > 3


@pytest.mark.parametrize("target", ["missing.gguf", "./no/such.gguf", "/no/such/model.gguf", "smol"])
def test_missing_model_file_raises(settings, target):
    with pytest.raises(LabError, match="no model file"):
        find_gguf(target, settings)


def test_invalid_gguf_error_names_the_file(tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    with pytest.raises(LabError, match=r"bad\.gguf is damaged"):
        Lab(f"embedded:{tmp_path}/bad.gguf")


@pytest.mark.slow
def test_importing_loads_no_ui_library_or_model_runtime():
    heavy_modules = "{'gradio', 'ipywidgets', 'IPython', 'llama_cpp', 'onnxruntime', 'pandas', 'hailo_platform'}"
    code = f"import sys; from hailo_lab import Lab, tool; print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.model
def test_loading_uses_no_python_log_callback(settings, caplog, capfd):
    with caplog.at_level(logging.DEBUG, "llama-cpp-python"):
        EmbeddedBackend(str(fetch_default_gguf(load_settings())), settings).close()
    assert capfd.readouterr().err == ""
