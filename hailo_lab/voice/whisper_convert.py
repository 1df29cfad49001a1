"""Converts a safetensors Whisper checkpoint to CTranslate2 format. CTranslate2's own converter needs PyTorch."""

import json
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from safetensors.numpy import load_file


def convert_checkpoint(get_file: Callable[[str], Path], target: Path) -> None:
    """Write the int8 model and its tokenizer to the zip file `target`. `get_file(name)` locates a checkpoint file."""
    config, generation, tokenizer = (
        json.loads(get_file(f"{name}.json").read_bytes()) for name in ("config", "generation_config", "tokenizer")
    )
    spec = WhisperSpec(
        *(config[f"{side}_{size}"] for side in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    )
    _set_weights(spec, load_file(get_file("model.safetensors")))

    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.__getitem__)
    spec.register_vocabulary(tokens + [f"<|{step * 0.02:.2f}|>" for step in range(config["vocab_size"] - len(tokens))])
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.validate()
    spec.optimize(quantization="int8")

    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(target, "w") as archive:
        spec.save(directory)
        for file in [*Path(directory).iterdir(), get_file("tokenizer.json"), get_file("preprocessor_config.json")]:
            archive.write(file, file.name)


def _set_weights(spec: Any, tensors: dict[str, Any]) -> None:
    def set_layer(layer: Any, *names: str) -> None:
        """Concatenate the tensors `names` into `layer`. A missing bias, as in the key projections, is zero."""
        weights = [tensors[f"model.{name}.weight"] for name in names]
        biases = [tensors.get(f"model.{name}.bias", np.zeros(len(weights[0]), weights[0].dtype)) for name in names]
        layer.weight, layer.bias = np.concatenate(weights), np.concatenate(biases)

    def set_norm(norm: Any, name: str) -> None:
        norm.gamma, norm.beta = tensors[f"model.{name}.weight"], tensors[f"model.{name}.bias"]

    def set_attention(attention: Any, name: str, groups: list[str]) -> None:
        for linear, group in zip(attention.linear, [*(list(group) for group in groups), ["out"]], strict=True):
            set_layer(linear, *(f"{name}.{part}_proj" for part in group))
        set_norm(attention.layer_norm, f"{name}_layer_norm")

    set_layer(spec.encoder.conv1, "encoder.conv1")
    set_layer(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = tensors["model.decoder.embed_tokens.weight"]
    for side, module in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        module.position_encodings.encodings = tensors[f"model.{side}.embed_positions.weight"]
        set_norm(module.layer_norm, f"{side}.layer_norm")
        for index, layer in enumerate(module.layer):
            name = f"{side}.layers.{index}"
            set_attention(layer.self_attention, f"{name}.self_attn", ["qkv"])
            if side == "decoder":
                set_attention(layer.attention, f"{name}.encoder_attn", ["q", "kv"])
            set_layer(layer.ffn.linear_0, f"{name}.fc1")
            set_layer(layer.ffn.linear_1, f"{name}.fc2")
            set_norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
