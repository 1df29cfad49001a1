"""Choosing, refusing and converting hub models. Only the `model` test downloads one."""

import json
from types import SimpleNamespace

import huggingface_hub
import psutil
import pytest
from tokenizers import Tokenizer

from hailo_lab import Lab
from hailo_lab.backends import convert
from hailo_lab.errors import ModelError
from hailo_lab.runtime.hub import fetch_hub_file
from hailo_lab.settings import load_settings

GRANITE = "ibm-granite/granite-4.0-350m"
LLAMA_CONFIG = {"model_type": "llama", "num_attention_heads": 2}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A fake hub. `repos` maps each repository to its files, whose values are JSON data or a size in bytes."""
    hub = SimpleNamespace(repos={}, downloads=[], settings=load_settings(cache_dir=tmp_path))

    def list_files(repo, recursive):
        files = hub.repos[repo].items()
        return [SimpleNamespace(path=name, size=value if type(value) is int else 1) for name, value in files]

    def fetch_file(repo, filename, directory):
        hub.downloads.append(filename)
        directory.mkdir(exist_ok=True)
        (directory / filename).write_text(json.dumps(hub.repos[repo][filename]))
        return directory / filename

    monkeypatch.setattr(huggingface_hub, "list_repo_tree", list_files)
    monkeypatch.setattr(convert, "fetch_hub_file", fetch_file)
    return hub


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "is bert"),
        ({"model_type": "granitemoehybrid", "layer_types": ["attention", "mamba"]}, "with Mamba layers"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 8}, "with experts"),
        ({"model_type": "llama", "rope_scaling": {"factor": 8}}, "with RoPE scaling"),
        ({"model_type": "llama", "rope_parameters": {"rope_type": "yarn"}}, "with RoPE scaling"),
    ],
)
def test_an_unsupported_architecture_is_refused_from_its_config(hub, config, cause):
    hub.repos["maker/model"] = {"config.json": config, "model.safetensors": 10**10}
    with pytest.raises(ModelError, match=f"{cause}.*llama, smollm3, granite"):
        convert.find_gguf("maker/model", hub.settings)
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("tokenizer_config", "message"),
    [({}, "no chat template"), ({"chat_template": "{{ messages }}"}, "Cannot convert the tokenizer")],
)
def test_a_base_model_or_an_unsupported_tokenizer_is_refused_before_the_weights(hub, tokenizer_config, message):
    hub.repos["maker/model"] = {
        "config.json": LLAMA_CONFIG,
        "tokenizer_config.json": tokenizer_config,
        "tokenizer.json": {"model": {"type": "Unigram"}},
        "model.safetensors": 10**10,
    }
    with pytest.raises(ModelError, match=message):
        convert.find_gguf("maker/model", hub.settings)
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize("gguf_repo", ["maker/model", "maker/model-GGUF"])
@pytest.mark.parametrize(("q8_size", "quantization"), [(4 * 10**8, "Q8_0"), (2 * 10**9, "Q4_K_M")])
def test_the_published_quantization_depends_on_the_model_size(hub, gguf_repo, q8_size, quantization):
    hub.repos = {"maker/model": {}, gguf_repo: {"mmproj-Q8_0.gguf": 1, "m-Q8_0.gguf": q8_size, "m-Q4_K_M.gguf": 1}}
    path = convert.find_gguf("maker/model", hub.settings)
    assert (hub.downloads, path.name) == ([f"m-{quantization}.gguf"], f"maker--model-{quantization}.gguf")
    hub.repos.clear()
    assert convert.find_gguf("maker/model", hub.settings) == path


def test_an_unknown_repository_is_named_in_the_error(hub):
    with pytest.raises(ModelError, match=r"maker/typo.*Check the name"):
        convert.find_gguf("maker/typo", hub.settings)


@pytest.mark.model
def test_converted_granite_tokenizes_calls_answers_and_is_freed():
    def set_vent(percent: int) -> str:
        """Open the roof vent by a percentage."""
        return f"The vent is {percent}% open."

    text = '<tool_call>\n{"naïve": 1234567}\n</tool_call>  They\'RE 3.50€\t💡'
    tokenizer = Tokenizer.from_file(str(fetch_hub_file(GRANITE, "tokenizer.json"))).compile()
    with Lab(f"embedded:{GRANITE}", [set_vent], config={"model_only": True}) as lab:
        assert lab.model.backend._engine.tokenize(text) == list(tokenizer.encode(text, add_special_tokens=False).ids)
        reply = lab.ask("Open the roof vent to 35 percent")
        assert ([call.arguments for call in reply.calls], reply.trace.ending) == ([{"percent": 35}], "answered")
        assert "<tools>" in reply.trace.prompt and "\u200b" not in reply.trace.prompt
        lab.reset()
        lab.prompt.model_only = False
        assert "Paris" in lab.ask("What is the capital of France?").text
        loaded_bytes = psutil.Process().memory_info().rss
    assert loaded_bytes - psutil.Process().memory_info().rss > 350 * 10**6
